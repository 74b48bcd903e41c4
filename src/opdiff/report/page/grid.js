// The grid of operators by targets. It is one tab stop, and the arrow keys move inside it.

// Rows with the gravest verdict come first. A cell's counts are indexed by the rank of their state.
function gridRows(results, states) {
  const rows = new Map();
  for (const { subject, target, rank } of results) {
    if (!rows.has(subject)) rows.set(subject, { subject, rank, cells: new Map() });
    const row = rows.get(subject);
    if (!row.cells.has(target)) row.cells.set(target, states.map(() => 0));
    row.cells.get(target)[rank] += 1;
    row.rank = Math.min(row.rank, rank);
  }
  const rejected = states.indexOf("rejected");
  const { compare } = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => Math.min(a.rank, rejected) - Math.min(b.rank, rejected) || compare(a.subject, b.subject);
  return [...rows.values()].sort(order);
}

function gridCell(counts, states, name, onclick) {
  const present = states.map((state, rank) => [state, counts[rank]]).filter(([, number]) => number);
  // Cases that the reference must reject say nothing of a target.
  const telling = present.length > 1 ? present.filter(([state]) => state !== "rejected") : present;
  const total = telling.reduce((sum, [, number]) => sum + number, 0);
  const [state, number] = telling[0];
  const label = `${name}: ${present.map(([each, size]) => `${whole(size)} ${each}`).join(", ")}`;
  const bar = html("span", { class: "bar" },
    telling.map(([each, size]) => html("i", { "data-state": each, style: `flex: ${size}` })));
  return html("button", {
    class: "cell", type: "button", tabindex: -1, "data-state": state, title: label, "aria-label": label,
    "aria-pressed": false, onclick,
  }, sign(state), ` ${whole(number)}`, number < total && html("small", {}, ` / ${whole(total)}`), bar);
}

function moveInGrid(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from) return;
  event.preventDefault();
  const { rows } = event.currentTarget;
  let [row, column] = [from.parentNode.sectionRowIndex, from.cellIndex];
  let cell;
  do cell = rows[row += step[0]]?.cells[column += step[1]];
  while (cell && !cell.querySelector("button"));
  cell?.querySelector("button").focus();
}

// `choose` is told the cell that was pressed, or null when it was pressed again.
function showGrid(results, allTargets, states, choose) {
  const seen = new Set(results.map((result) => result.target));
  const targets = allTargets.filter((target) => seen.has(target));
  const rows = gridRows(results, states);
  byId("grid-count").textContent = whole(rows.length);
  if (!rows.length) return byId("grid").replaceChildren(html("p", { class: "empty" }, "Nothing matches."));
  const body = html("tbody", {
    onkeydown: moveInGrid,
    onfocusin: ({ target }) => {
      body.querySelector('[tabindex="0"]').tabIndex = -1;
      target.tabIndex = 0;
    },
  });
  const press = (subject, target) => ({ currentTarget: cell }) => {
    const pressed = body.querySelector('[aria-pressed="true"]');
    pressed?.setAttribute("aria-pressed", false);
    if (pressed !== cell) cell.setAttribute("aria-pressed", true);
    choose(pressed === cell ? null : { subject, target });
  };
  const render = ({ subject, cells }) => html("tr", {},
    html("th", { scope: "row", title: subject }, subject),
    targets.map((target) => html("td", {}, cells.has(target)
      ? gridCell(cells.get(target), states, `${subject} on ${target}`, press(subject, target))
      : html("span", { title: "not run" }, "·"))));
  const head = html("thead", {}, html("tr", {}, ["Operator", ...targets].map((name) => html("th", { scope: "col" }, name))));
  byId("grid").replaceChildren(html("table", {}, head, body));
  paged(body, rows, 200, render, byId("grid"));
  body.querySelector("button").tabIndex = 0;
}
