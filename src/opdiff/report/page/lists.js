// The lists of findings, models and results.

function listItem(kind, result, title, content) {
  const line = result.line && html("span", { class: "line" }, result.line);
  const summary = [badge(result.state), html("span", { class: "title" }, title, line), html("span", { class: "where" }, result.target)];
  return disclosure({ class: `item ${kind}` }, summary, content);
}

const resultItem = (result) => listItem("result", result, html("code", {}, result.name), () => resultView(result));

// `results` are those of the finding that the filters let through, the clearest first.
function findingItem({ finding, results: [example, ...others] }) {
  const title = [html("b", {}, finding.subject), `: ${finding.headline}`];
  return listItem("finding", example, title, () => resultView(example, {
    before: html("p", {}, html("span", { class: "soft" }, others.length ? "For example " : "Case "), html("code", {}, example.name)),
    after: others.length > 0 && disclosure({}, counted(others.length, "more case"), () =>
      paged(html("div", { class: "card" }), others, 20, resultItem)),
  }));
}

function showList(name, items, size, render, emptyText) {
  byId(`${name}-count`).textContent = whole(items.length);
  byId(name).replaceChildren(items.length ? "" : html("p", { class: "empty" }, emptyText));
  paged(byId(name), items, size, render);
}

function showLists(results, filtered) {
  const hits = new Map();
  for (const result of results) {
    if (!result.finding) continue;
    if (!hits.has(result.finding)) hits.set(result.finding, { finding: result.finding, results: [] });
    hits.get(result.finding).results.push(result);
  }
  const findings = [...hits.values()].sort((a, b) => a.finding.order - b.finding.order);
  for (const each of findings) each.results.sort((a, b) => a.turn - b.turn);
  const models = results.filter(({ detail }) => detail?.layers || detail?.quantization);
  showList("findings", findings, 40, findingItem, filtered ? "No finding matches." : "No findings.");
  showList("models", models, 20, resultItem, "");
  showList("results", results.toSorted((a, b) => a.rank - b.rank), 15, resultItem, "No result matches.");
  const known = findings.filter((each) => each.results[0].state === "known").length;
  if (known) byId("findings-count").textContent = `${whole(findings.length - known)}, and ${whole(known)} known`;
  byId("models-section").hidden = !models.length;
  // With one thing to look at, a reader should not have to open it.
  const only = findings.length ? findings.length === 1 && byId("findings") : models.length > 0 && byId("models");
  if (only) only.querySelector("details").open = true;
}
