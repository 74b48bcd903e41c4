// All that is known of one result.

// What the judge records for an error where none is allowed.
const NO_BUDGET = 1e9;

function differenceView(difference) {
  if (!difference?.elements.length) return null;
  const operands = Object.keys(difference.elements[0].operands);
  const rows = difference.elements.map((element) => [
    `[${element.index.join(", ")}]`, ...operands.map((name) => element.operands[name]),
    element.expected, element.actual, element.allowed,
  ]);
  const classes = ["", ...operands.map(() => ""), "expected", "actual"];
  const tensor = html("code", {}, `${difference.output}: ${difference.dtype}[${difference.shape.join(", ")}]`);
  return html("div", { class: "beside" },
    titled("Worst elements", valueTable(["index", ...operands, "expected", "actual", "allowed"], rows, classes)),
    difference.picture.length > 0 && titled("Where the error lies", html("p", {}, tensor), errorPicture(difference)));
}

function factsView(result, detail) {
  const used = result.budget !== null && result.budget < NO_BUDGET && `the worst error is ${figureText(result.budget)} × what is allowed`;
  const joined = (parts) => parts.filter(Boolean).join("; ");
  const facts = [
    ["Known", detail.known],
    ["Suspect", detail.suspect && [html("b", {}, detail.suspect), detail.evidence && `: ${detail.evidence}`]],
    ["Evidence", !detail.suspect && detail.evidence],
    ["Advice", detail.advice],
    ...(detail.culprits ?? []).map(({ nodes, ops, message, modules = [], lines = [] }) => {
      const origin = [...modules, ...lines].join(", ");
      const words = [` (${ops.join(", ")})`, origin && ` in ${origin}`, message && `: ${message}`];
      return ["Culprit", [html("code", {}, nodes.join(", ")), ...words]];
    }),
    ["Stage", detail.stage !== "compare" && detail.stage],
    ["Judged by", joined([detail.rule, used, detail.sensitivity && `sensitivity ${figureText(detail.sensitivity * 100)} %`])],
    ["Ran with", joined(Object.entries(detail.ran ?? {}).map(([name, value]) => value && `${name}: ${value}`))],
    ...(detail.notes ?? []).map((note) => ["Note", note]),
    ["Reproducer", detail.reproducer && html("code", {}, detail.reproducer)],
  ].filter(([, value]) => value);
  return facts.length > 0 && html("dl", {}, facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function modelViews({ layers = [], quantization = [], losses = [] }) {
  const figures = (record, fields) => fields.map((field) => figureText(record[field], 4));
  const names = { budget_used: "budget used", sensitivity: "sensitivity", steps: "steps", sqnr: "SQNR, dB", cosine: "cosine", top1: "top-1" };
  const costs = ["sqnr", "cosine", "top1"];
  const fields = Object.keys(names).filter((field) => layers.some((layer) => layer[field] !== null));
  return [
    quantization.length > 0 && titled("What quantization costs", valueTable(
      ["output", ...costs.map((field) => names[field])],
      quantization.map((cost) => [cost.output, ...figures(cost, costs)]))),
    losses.length > 0 && titled("Layers that lose most by themselves", valueTable(
      ["node", "operator", names.sqnr],
      losses.slice(0, 10).map((loss) => [loss.node, loss.op, ...figures(loss, ["sqnr"])]))),
    ...layerCharts(layers),
    layers.length > 0 && disclosure({}, `Table of ${counted(layers.length, "layer")}`, () =>
      html("div", { class: "beside" }, valueTable(
        ["node", "operator", "verdict", ...fields.map((field) => names[field])],
        layers.map((layer) => [layer.node, layer.op, layer.verdict, ...figures(layer, fields)])))),
  ];
}

function commandView(command) {
  const text = html("pre", {}, command);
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
  const facts = factsView(result, detail);
  return html("div", { class: "detail" },
    before,
    detail.message && html("pre", {}, detail.message),
    differenceView(detail.difference),
    facts,
    ...(detail.culprits ?? []).map(({ code = [] }) =>
      code.length > 0 && titled("The shrunk case", html("pre", { tabindex: 0 }, code.join("\n")))),
    modelViews(detail),
    detail.log && titled("Log", html("pre", { tabindex: 0 }, detail.log)),
    detail.command && commandView(detail.command),
    abridged && html("p", { class: "soft" }, "To keep this page small, the rest of this result is only in the JSON file."),
    !facts && !detail.message && !abridged && html("p", { class: "soft" }, "Nothing more is recorded."),
    after);
}
