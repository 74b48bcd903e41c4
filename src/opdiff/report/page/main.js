// Unpacks the data, and keeps the page in step with the address.

async function unpack(text) {
  const packed = atob(text);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at += 1) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function readResults(data) {
  const results = data.rows.map(([name, target, topic, context, rank, verdict, budget, line, command], at) => ({
    name, rank, budget, line, command, state: data.states[rank], verdict: data.verdicts[verdict],
    target: data.targets[target], subject: data.topics[topic][0], framework: data.topics[topic][1], topic,
    context: data.contexts[context], detail: data.details[at], change: data.changes?.[at][0], since: data.changes?.[at][1],
    finding: null, turn: 0, words: null,
  }));
  data.findings.forEach((finding, order) => {
    finding.order = order;
    finding.rows.forEach((row, turn) => Object.assign(results[row], { finding, turn }));
  });
  return results;
}

function showHeader({ versions, complete, remarks, changes }) {
  filled(byId("versions"), {}, Object.entries(versions).map(([name, version]) =>
    html("span", {}, `${name} `, html("b", {}, version))));
  if (!complete) byId("notices").append(html("p", { class: "notice" }, "Cases are missing: a run was cut short, or a part of it is absent."));
  if (remarks.length) {
    const title = changes ? "Versions that changed" : "Known failures to review";
    byId("notices").append(disclosure({ class: "notice" }, `${title} (${whole(remarks.length)})`, () =>
      html("ul", {}, remarks.map((remark) => html("li", {}, remark)))));
  }
  byId("legend").append(legend());
}

function start(data) {
  const results = readResults(data);
  const ran = new Set(results.map(({ topic, target }) => `${topic} ${target}`));
  const [search, clear] = ["search", "clear"].map(byId);
  const selects = { target: "target", from: "framework", verdict: "verdict", change: "change" };
  let view = readAddress();
  const severities = () => view.severity.split(",").filter(Boolean);

  const render = ({ keepGrid = false } = {}) => {
    if (search.value !== view.q) search.value = view.q;
    for (const name of Object.keys(selects)) byId(name).value = view[name];
    const [distance, chosen, found] = [distanceFrom(view.q), severities(), matching(results, view)];
    const isChosen = (result) => !chosen.length || chosen.includes(result.state);
    const inCell = view.op ? found.filter((result) => cellKey(result) === view.op) : found;
    const totals = data.states.map(() => 0);
    for (const { rank } of inCell) totals[rank] += 1;
    for (const chip of byId("states").children) {
      chip.setAttribute("aria-pressed", chosen.includes(chip.dataset.state));
      chip.querySelector("b").textContent = whole(totals[data.states.indexOf(chip.dataset.state)]);
    }
    clear.hidden = !isFiltered(view);
    clear.textContent = view.op && inCell.length ? `Only ${inCell[0].subject} on ${inCell[0].target}: show all` : "Show all";
    if (!keepGrid && !data.changes) {
      const targets = data.targets.filter((target) => !view.target || target === view.target);
      showGrid(found.filter(isChosen), { targets, states: data.states, ran, distance, choose });
    }
    markCell(view.op);
    showLists(inCell.filter(isChosen), { view: () => view, distance, onOpen, ofChanges: Boolean(data.changes) });
  };
  const go = (changed, { amend = false, keepGrid = false } = {}) => {
    view = { ...view, op: "", open: "", ...changed };
    writeAddress(view, amend);
    render({ keepGrid });
  };
  const choose = (op) => {
    go({ op: op === view.op ? "" : op }, { keepGrid: true });
    const section = byId(byId("findings").querySelector("details") ? "findings-title" : "results-title");
    section.scrollIntoView({ block: "nearest" });
  };
  const onOpen = (open) => writeAddress(view = { ...view, open });
  const reset = () => {
    go(Object.fromEntries(FILTERS.map((name) => [name, ""])));
    search.focus();
  };
  const follow = () => {
    const before = view;
    view = readAddress();
    render({ keepGrid: FILTERS.every((name) => name === "op" || view[name] === before[name]) });
    revealOpen();
  };

  const present = new Set(results.map((result) => result.state));
  filled(byId("states"), {}, data.states.map((state) => present.has(state) && html("button", {
    class: "chip", type: "button", "data-state": state, title: SIGNS[state][1],
    onclick: () => {
      const others = severities().filter((each) => each !== state);
      go({ op: view.op, severity: (others.length < severities().length ? others : [...others, state]).join() });
    },
  }, sign(state), " ", html("b"), ` ${state}`)));
  for (const [name, field] of Object.entries(selects)) {
    const values = [...new Set(results.map((result) => result[field]))].filter(Boolean);
    const options = (name === "target" ? data.targets : values.sort()).map((value) => html("option", { value }, value));
    filled(byId(name), { onchange: ({ target }) => go({ [name]: target.value }) }, options).hidden = values.length < 2;
  }
  search.addEventListener("input", () => go({ q: search.value }, { amend: Boolean(view.q && search.value) }));
  clear.addEventListener("click", reset);
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !clear.hidden) reset();
    if (event.key !== "/" || event.target === search) return;
    event.preventDefault();
    search.focus();
  });
  addEventListener("popstate", follow);
  showHeader(data);
  const main = document.querySelector("main");
  // A grid of one row says nothing that the findings do not, and a wide one needs the whole page.
  byId("overview").hidden = Boolean(data.changes) || data.topics.length < 2;
  main.classList.toggle("beside-grid", !byId("overview").hidden && data.targets.length <= 5);
  main.hidden = false;
  render();
  revealOpen();
}

start(await unpack(byId("data").textContent));
