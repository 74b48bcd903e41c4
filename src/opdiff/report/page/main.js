// Unpacks the data, and keeps the page in step with the filters.

async function unpack(text) {
  const packed = atob(text);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at += 1) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function readResults(data) {
  const results = data.rows.map(([name, target, subject, context, rank, budget, line, command], at) => ({
    name, rank, budget, line, command, state: data.states[rank], target: data.targets[target],
    subject: data.subjects[subject], context: data.contexts[context], detail: data.details[at],
    finding: null, turn: 0, words: null,
  }));
  data.findings.forEach((finding, order) => {
    finding.order = order;
    finding.rows.forEach((row, turn) => Object.assign(results[row], { finding, turn }));
  });
  return results;
}

function wordsOf({ name, target, state, context, line, finding, detail }) {
  const nodes = detail?.culprits?.flatMap((culprit) => culprit.nodes);
  return [name, target, state, context, line, finding?.headline, detail?.known, nodes].join("\n").toLowerCase();
}

function showHeader({ versions, complete, remarks }) {
  filled(byId("versions"), {}, Object.entries(versions).map(([name, version]) =>
    html("span", {}, `${name} `, html("b", {}, version))));
  if (!complete) byId("notices").append(html("p", { class: "notice" }, "Cases are missing: a run was cut short, or a part of it is absent."));
  if (remarks.length) {
    byId("notices").append(disclosure({ class: "notice" }, `Known failures to review (${whole(remarks.length)})`, () =>
      html("ul", {}, remarks.map((remark) => html("li", {}, remark)))));
  }
}

function start(data) {
  const results = readResults(data);
  const [search, target, clear] = ["search", "target", "clear"].map(byId);
  const chosenStates = new Set();
  let matching = results;

  const narrow = (cell) => {
    const shown = cell ? matching.filter((each) => each.subject === cell.subject && each.target === cell.target) : matching;
    clear.hidden = !cell && !search.value && !target.value && !chosenStates.size;
    clear.textContent = cell ? `Only ${cell.subject} on ${cell.target}: show all` : "Show all";
    showLists(shown, !clear.hidden);
  };
  const refresh = () => {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    matching = results.filter((result) =>
      (!target.value || result.target === target.value)
      && (!chosenStates.size || chosenStates.has(result.state))
      && terms.every((term) => (result.words ??= wordsOf(result)).includes(term)));
    for (const chip of byId("states").children) chip.setAttribute("aria-pressed", chosenStates.has(chip.dataset.state));
    showGrid(matching, data.targets, data.states, narrow);
    narrow(null);
  };
  const reset = () => {
    search.value = target.value = "";
    chosenStates.clear();
    refresh();
    search.focus();
  };

  const totals = data.states.map(() => 0);
  for (const { rank } of results) totals[rank] += 1;
  filled(byId("states"), {}, data.states.map((state, rank) => totals[rank] && html("button", {
    class: "chip", type: "button", "data-state": state,
    onclick: () => {
      if (!chosenStates.delete(state)) chosenStates.add(state);
      refresh();
    },
  }, sign(state), " ", html("b", {}, whole(totals[rank])), ` ${state}`)));
  filled(target, { onchange: refresh }, data.targets.map((name) => html("option", { value: name }, name)));
  search.addEventListener("input", refresh);
  clear.addEventListener("click", reset);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !clear.hidden) reset();
    if (event.key !== "/" || event.target === search) return;
    event.preventDefault();
    search.focus();
  });
  showHeader(data);
  refresh();
  document.querySelector("main").hidden = false;
}

start(await unpack(byId("data").textContent));
