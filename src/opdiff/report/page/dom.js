// Every text reaches the page as a text node or an attribute's value, never as markup.

const SIGNS = {
  mismatch: "≠", crash: "✕", internal: "‼", timeout: "◷", error: "!", invalid: "∅",
  inconclusive: "?", unsupported: "–", known: "≈", rejected: "∘", pass: "✓",
};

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

const sign = (state) => html("span", { class: "sign", "aria-hidden": true }, SIGNS[state]);
const badge = (state) => html("span", { class: "badge", "data-state": state }, sign(state), ` ${state}`);
const titled = (title, ...children) => html("div", {}, html("h3", {}, title), ...children);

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

function valueTable(headings, rows, classes = []) {
  const body = html("tbody");
  const head = html("thead", {}, html("tr", {}, headings.map((text) => html("th", { scope: "col" }, text))));
  const render = (row) => html("tr", {}, row.map((text, at) => html("td", { class: classes[at] ?? "" }, text)));
  return paged(body, rows, 50, render, html("div", {}, html("table", { class: "values" }, head, body)));
}
