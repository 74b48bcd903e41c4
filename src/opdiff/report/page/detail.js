// All that is known of one result.

// What the judge records for an error where none is allowed.
const NO_BUDGET = 1e9;
const MOST_CULPRITS = 3;

function differenceView(difference, title) {
  if (!difference?.elements.length) return null;
  const operands = Object.keys(difference.elements[0].operands);
  const rows = difference.elements.map((element) => [
    `[${element.index.join(", ")}]`, ...operands.map((name) => element.operands[name]),
    element.expected, element.actual, element.allowed,
  ]);
  const columns = [
    ...["index", ...operands].map((name) => ({ title: name })),
    { title: "expected", kind: "expected" }, { title: "actual", kind: "actual" }, { title: "allowed" },
  ];
  const tensor = html("code", {}, `${difference.output}: ${typeOf(difference)}`);
  return html("div", { class: "beside" },
    titled(title, valueTable(title, columns, rows)),
    difference.picture.length > 0 && titled("Where the error lies", html("p", {}, tensor), errorPicture(difference)));
}

// A culprit's own values are shown where it has them, since the model's inputs are not its operands.
function culpritViews({ culprits = [], difference, graph }) {
  const shown = culprits.slice(0, MOST_CULPRITS);
  return [
    ...shown.flatMap((culprit) => [
      graphView("The culprit", culprit.graph),
      culprit.code?.length > 0 && titled("The shrunk case", html("pre", { tabindex: 0 }, culprit.code.join("\n"))),
      differenceView(culprit.difference, "Its worst elements"),
    ]),
    graphView("The model", graph),
    !shown.some((culprit) => culprit.difference?.elements.length) && differenceView(difference, "Worst elements"),
  ];
}

function factsView(result, detail) {
  const used = result.budget !== null && result.budget < NO_BUDGET && `the worst error is ${figureText(result.budget)} × what is allowed`;
  const joined = (parts) => parts.filter(Boolean).join("; ");
  const facts = [
    ["Change", result.since],
    ["Verdict", `${result.verdict}${detail.stage && detail.stage !== "compare" ? ` at ${detail.stage}` : ""}`],
    ["Known", detail.known],
    ["Suspect", detail.suspect && [html("b", {}, detail.suspect), detail.evidence && `: ${detail.evidence}`]],
    ["Evidence", !detail.suspect && detail.evidence],
    ["Advice", detail.advice],
    ...(detail.culprits ?? []).map(({ nodes, ops, message, modules = [], lines = [] }) => {
      const origin = [...modules, ...lines].join(", ");
      const words = [` (${ops.join(", ")})`, origin && ` in ${origin}`, message && `: ${message}`];
      return ["Culprit", [html("code", {}, nodes.join(", ")), ...words]];
    }),
    ["Judged by", joined([detail.rule, used, detail.sensitivity && `sensitivity ${figureText(detail.sensitivity * 100)} %`])],
    ["Ran with", joined(Object.entries(detail.ran ?? {}).map(([name, value]) => value && `${name}: ${value}`))],
    ...(detail.notes ?? []).map((note) => ["Note", note]),
    ["Reproducer", detail.reproducer && html("code", {}, detail.reproducer)],
  ].filter(([, value]) => value);
  return definitions(facts);
}

const FIGURES = { budget_used: "budget used", sensitivity: "sensitivity", steps: "steps", sqnr: "SQNR", cosine: "cosine", top1: "top-1" };

function modelViews({ layers = [], quantization = [], losses = [], focus }) {
  const figures = (record, fields) => fields.map((field) => (record[field] === null ? null : Number(record[field])));
  const columns = (texts, fields) => [
    ...texts.map((title) => ({ title, kind: "name" })),
    ...fields.map((field) => ({ title: field === "sqnr" ? "SQNR, dB" : FIGURES[field] })),
  ];
  const costs = ["sqnr", "cosine", "top1"];
  const fields = Object.keys(FIGURES).filter((field) => layers.some((layer) => layer[field] !== null));
  const terms = new Set([...fields, ...(quantization.length ? costs : [])].map((field) => FIGURES[field]));
  const rows = layers.map((layer, at) => [at + 1, layer.node, layer.op, layer.verdict, ...figures(layer, fields)]);
  const table = (title, ...content) => titled(title, valueTable(title, ...content));
  return [
    focus && layerCharts(layers, focus.at),
    quantization.length > 0 && table("What quantization costs", columns(["output"], costs),
      quantization.map((cost) => [cost.output, ...figures(cost, costs)])),
    losses.length > 0 && table("Layers that lose most by themselves", columns(["node", "operator"], ["sqnr"]),
      losses.slice(0, 10).map((loss) => [loss.node, loss.op, ...figures(loss, ["sqnr"])])),
    layers.length > 0 && disclosure({ class: "layers" }, `Table of ${counted(layers.length, "layer")}`, () =>
      valueTable("Layers", columns(["layer", "node", "operator", "verdict"], fields), rows, { sortable: true, marked: rows[focus?.at] })),
    terms.size > 0 && titled("Terms", explained([...terms])),
  ];
}

function commandView(command) {
  const text = html("pre", { tabindex: 0 }, command);
  const copy = async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      // A page served without TLS has no clipboard.
      button.textContent = "Selected";
    }
  };
  const button = html("button", { type: "button", onclick: copy }, "Copy");
  return titled("Run it again", html("div", { class: "command" }, text, button));
}

function resultView(result, { before, after } = {}) {
  const detail = result.detail ?? { message: result.line, command: result.command };
  const abridged = !result.detail && result.finding;
  return html("div", { class: "detail" },
    before,
    detail.focus && html("p", { class: "lead" }, detail.focus.sentence),
    detail.message && html("pre", { tabindex: 0 }, detail.message),
    culpritViews(detail),
    factsView(result, detail),
    modelViews(detail),
    detail.log && titled("Log", html("pre", { tabindex: 0 }, detail.log)),
    detail.command && commandView(detail.command),
    abridged && html("p", { class: "soft" }, "To keep this page small, the rest of this result is only in the JSON file."),
    after);
}
