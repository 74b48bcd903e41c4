// The grid of operators by targets. It is one tab stop, and the arrow keys move inside it.

const cellKey = ({ subject, framework, target }) => [subject, framework, target].join("|");

// Exact names come first, and then the gravest. A cell's counts are indexed by the rank of their state.
function gridRows(results, states, distance) {
  const rows = new Map();
  for (const { topic, subject, framework, target, rank } of results) {
    if (!rows.has(topic)) rows.set(topic, { topic, subject, framework, rank, cells: new Map() });
    const row = rows.get(topic);
    if (!row.cells.has(target)) row.cells.set(target, states.map(() => 0));
    row.cells.get(target)[rank] += 1;
    row.rank = Math.min(row.rank, rank);
  }
  const rejected = states.indexOf("rejected");
  return [...rows.values()].sort((a, b) => distance(a.subject) - distance(b.subject)
    || Math.min(a.rank, rejected) - Math.min(b.rank, rejected) || compareTexts(a.subject, b.subject));
}

function gridCell(counts, states, name, key, choose) {
  const present = states.map((state, rank) => [state, counts[rank]]).filter(([, number]) => number);
  // Cases that the reference must reject say nothing of a target.
  const telling = present.length > 1 ? present.filter(([state]) => state !== "rejected") : present;
  const total = telling.reduce((sum, [, number]) => sum + number, 0);
  const [state, number] = telling[0];
  const label = `${name}: ${present.map(([each, size]) => `${whole(size)} ${each}`).join(", ")}`;
  const bar = html("span", { class: "bar" },
    telling.map(([each, size]) => html("i", { "data-state": each, style: `flex: ${size}` })));
  return html("button", {
    class: "cell", type: "button", tabindex: -1, "data-state": state, "data-key": key, title: label, "aria-label": label,
    "aria-pressed": false, onclick: () => choose(key),
  }, sign(state), ` ${whole(number)}`, number < total && html("small", {}, `/${whole(total)}`), bar);
}

function emptyCell(state, name) {
  const label = `${name}: ${state === "absent" ? "not run" : "hidden by the filters"}`;
  return html("span", { class: "blank", role: "img", tabindex: -1, title: label, "aria-label": label }, sign(state));
}

function moveInGrid(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from) return;
  event.preventDefault();
  const row = event.currentTarget.rows[from.parentNode.sectionRowIndex + step[0]];
  row?.cells[from.cellIndex + step[1]]?.querySelector("[tabindex]")?.focus();
}

function markCell(key) {
  for (const cell of byId("grid").querySelectorAll(".cell")) cell.setAttribute("aria-pressed", cell.dataset.key === key);
}

// `ran` holds each pair of a row and a target that has results, whatever the filters are.
function showGrid(results, { targets, states, ran, distance, choose }) {
  const rows = gridRows(results, states, distance);
  byId("grid-count").textContent = whole(rows.length);
  if (!rows.length) return byId("grid").replaceChildren(html("p", { class: "empty" }, "Nothing matches."));
  const body = html("tbody", {
    onkeydown: moveInGrid,
    onfocusin: ({ target }) => {
      body.querySelector('[tabindex="0"]').tabIndex = -1;
      target.tabIndex = 0;
    },
  });
  const render = ({ topic, subject, framework, cells }) => html("tr", {},
    html("th", { scope: "row" }, html("span", {}, subject), " ", html("small", {}, framework)),
    targets.map((target) => {
      const name = `${subject} on ${target}`;
      return html("td", {}, cells.has(target)
        ? gridCell(cells.get(target), states, name, cellKey({ subject, framework, target }), choose)
        : emptyCell(ran.has(`${topic} ${target}`) ? "filtered" : "absent", name));
    }));
  const head = html("thead", {}, html("tr", {}, ["Operator", ...targets].map((name) => html("th", { scope: "col" }, name))));
  byId("grid").replaceChildren(html("table", { style: `--targets: ${targets.length}` }, head, body));
  paged(body, rows, 100, render, byId("grid"));
  body.querySelector("[tabindex]").tabIndex = 0;
}
