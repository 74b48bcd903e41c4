// The lists of findings, models and results. One item is open at a time, and the address names it.

const CHANGES = ["new", "fixed", "changed", "gone"];

function listItem(kind, key, result, title, content, page) {
  const line = result.line && html("span", { class: "line" }, result.line);
  const where = html("span", { class: "where" }, result.target, result.framework && html("small", {}, `from ${result.framework}`));
  const change = result.change && html("span", { class: "change", "data-change": result.change }, result.change);
  const summary = [html("span", { class: "kind" }, change, badge(result.state)), html("span", { class: "title" }, title, line), where];
  const node = disclosure({ class: `item ${kind}` }, summary, content);
  if (!page) return node;
  node.dataset.key = key;
  node.open = key === page.view().open;
  node.firstChild.addEventListener("click", () => {
    const top = node.getBoundingClientRect().top;
    for (const other of document.querySelectorAll(".item[data-key][open]")) if (other !== node) other.open = false;
    // Closing one above it must not move what was pressed.
    scrollBy(0, node.getBoundingClientRect().top - top);
    page.onOpen(node.open ? "" : key);
  });
  return node;
}

const resultKey = (kind, result) => `${kind} ${result.name} on ${result.target}`;

function resultItem(kind, result, page) {
  const content = () => resultView(result);
  return listItem("result", resultKey(kind, result), result, html("code", {}, result.name), content, page);
}

// `results` are those of the finding that the filters let through, the gravest and clearest first.
function findingItem({ finding, results }, page) {
  const [example, ...others] = results;
  const hidden = results.length < finding.rows.length && html("span", { class: "soft" }, ` (${whole(results.length)} shown)`);
  const listed = finding.isListed && html("span", { class: "tag" }, "on the faults pages");
  const title = [html("b", {}, finding.subject), `: ${finding.headline}`, hidden, " ", listed];
  const link = () => addressOf({ ...page.view(), open: finding.key });
  return listItem("finding", finding.key, example, title, () => resultView(example, {
    before: [
      ...finding.listed.map((text) => html("p", { class: "listed" }, text)),
      finding.ops.length > 0 && html("p", {}, html("span", { class: "soft" }, "Operators "), finding.ops.join(", ")),
      html("p", {}, html("span", { class: "soft" }, others.length ? "For example " : "Case "), html("code", {}, example.name)),
    ],
    after: [
      html("p", {}, html("a", { href: link() }, "Link to this finding")),
      others.length > 0 && disclosure({}, counted(others.length, "more case"), () =>
        paged(html("div", { class: "card" }), others, 20, (each) => resultItem("case", each))),
    ],
  }), page);
}

// The open item is shown however far down it is.
function showList(name, items, { size, keyOf, render, emptyText, page }) {
  byId(`${name}-count`).textContent = whole(items.length);
  byId(name).replaceChildren(items.length ? "" : html("p", { class: "empty" }, emptyText));
  const { open } = page.view();
  const at = open ? items.findIndex((item) => keyOf(item) === open) : -1;
  paged(byId(name), at > 500 ? [items[at], ...items.filter((item) => item !== items[at])] : items, at > 500 ? size : Math.max(size, at + 1), render);
}

function revealOpen() {
  const node = document.querySelector(".item[data-key][open]");
  if (node?.dataset.key === readAddress().open) node.scrollIntoView({ block: "start" });
}

function findingsAmong(results, distance) {
  const hits = new Map();
  for (const result of results) {
    if (!result.finding) continue;
    if (!hits.has(result.finding)) hits.set(result.finding, { finding: result.finding, results: [] });
    hits.get(result.finding).results.push(result);
  }
  for (const each of hits.values()) {
    each.results.sort((a, b) => a.turn - b.turn);
    each.distance = Math.min(distance(each.finding.subject), ...each.finding.ops.map((op) => Math.max(distance(op), 2)));
  }
  // A filter may hide a finding's gravest cases, and it then stands by those that are left.
  const change = ({ results: [first] }) => CHANGES.indexOf(first.change);
  return [...hits.values()].sort((a, b) => a.distance - b.distance || change(a) - change(b)
    || a.results[0].rank - b.results[0].rank || a.finding.order - b.finding.order);
}

function showLists(results, page) {
  const findings = findingsAmong(results, page.distance);
  const filtered = isFiltered(page.view());
  const ofResults = (kind) => ({ keyOf: (each) => resultKey(kind, each), render: (each) => resultItem(kind, each, page), page });
  showList("findings", findings, {
    size: 20, keyOf: (each) => each.finding.key, render: (each) => findingItem(each, page), page,
    emptyText: filtered ? "No finding matches." : page.ofChanges ? "No finding is new, fixed or changed." : "No findings.",
  });
  // A model that fails shows its layers in its finding.
  const models = results.filter(({ detail, finding }) => !finding && (detail?.layers || detail?.quantization));
  showList("models", models, { size: 20, emptyText: "", ...ofResults("model") });
  const ordered = [...results].sort((a, b) => page.distance(a.subject) - page.distance(b.subject) || a.rank - b.rank);
  showList("results", ordered, { size: 15, emptyText: "No result matches.", ...ofResults("result") });
  const tally = (kinds, kindOf) => kinds.map((kind) => [findings.filter((each) => kindOf(each.results[0]) === kind).length, kind]);
  const [[known]] = tally(["known"], (first) => first.state);
  if (known) byId("findings-count").textContent = `${whole(findings.length - known)}, and ${whole(known)} known`;
  if (page.ofChanges && findings.length) {
    const counts = tally(CHANGES, (first) => first.change).filter(([number]) => number);
    byId("findings-count").textContent = counts.map(([number, kind]) => `${whole(number)} ${kind}`).join(", ");
  }
  byId("models-section").hidden = !models.length;
  // With one thing to look at, a reader should not have to open it.
  const only = findings.length ? findings.length === 1 && byId("findings") : models.length > 0 && byId("models");
  if (only && !page.view().open) only.querySelector("details").open = true;
}
