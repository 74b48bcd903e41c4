// Every text reaches the page as a text node or an attribute's value, never as markup.

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

function figureText(value, digits = 3) {
  if (value === null) return "";
  const number = Number(value);
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "∞");
  const plain = number === 0 || (Math.abs(number) >= 1e-3 && Math.abs(number) < 1e6);
  return plain ? String(Number(number.toPrecision(digits))) : number.toExponential(1);
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const titled = (title, ...children) => html("div", {}, html("h3", {}, title), ...children);

// What may scroll sideways must be reachable without a pointer.
const scrolling = (label, ...children) =>
  html("div", { class: "scrolling", tabindex: 0, role: "group", "aria-label": label }, ...children);

// A disclosure whose content is built when it is first opened.
function disclosure(attributes, summary, content) {
  const node = html("details", attributes, html("summary", {}, summary));
  node.addEventListener("toggle", () => node.append(content()), { once: true });
  return node;
}

// Adds the first `size` items to `parent`, and to `outer` a button that adds more.
function paged(parent, items, size, render, outer = parent) {
  let shown = 0;
  const button = html("button", { class: "more", type: "button" });
  const extend = () => {
    const nodes = items.slice(shown, shown + size).map(render);
    shown += nodes.length;
    size = Math.min(size * 2, 1000);
    button.remove();
    parent.append(...nodes);
    button.textContent = `Show more (${whole(items.length - shown)} left)`;
    if (shown < items.length) outer.append(button);
    return nodes;
  };
  button.addEventListener("click", () => extend()[0].querySelector("summary, button")?.focus());
  extend();
  return outer;
}

const { compare: compareTexts } = new Intl.Collator("en", { numeric: true });

// A column has a `title`, and may have a `kind` for its style. A cell is a text, a number or null.
function valueTable(label, columns, rows, { sortable = false, marked = null } = {}) {
  const [body, outer] = [html("tbody"), html("div")];
  const text = (cell) => (typeof cell === "string" ? cell : figureText(cell, 4));
  const render = (row) => html("tr", row === marked ? { class: "marked" } : {},
    row.map((cell, at) => html("td", { class: columns[at].kind ?? "" }, text(cell))));
  const show = (ordered) => {
    body.replaceChildren();
    outer.querySelector(".more")?.remove();
    paged(body, ordered, 50, render, outer);
  };
  const sort = (at) => {
    const direction = headings[at].getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[at].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const order = (a, b) => (typeof a === "string" ? compareTexts(a, b) : (a > b) - (a < b));
    // Blanks come last either way.
    show([...rows].sort((a, b) => (a[at] === null) - (b[at] === null) || direction * order(a[at], b[at])));
  };
  const headings = columns.map(({ title, kind = "" }, at) => html("th", { scope: "col", class: kind },
    sortable ? html("button", { type: "button", onclick: () => sort(at) }, title) : title));
  outer.append(scrolling(label, html("table", { class: "values" }, html("thead", {}, html("tr", {}, headings)), body)));
  show(rows);
  return outer;
}

const definitions = (pairs, attributes = {}) =>
  html("dl", attributes, pairs.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
