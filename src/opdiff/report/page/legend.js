// The signs and the terms, each with what it means.

const SIGNS = {
  wrong: ["≠", "Silently and plainly wrong on ordinary values, or a wrong shape or dtype"],
  crash: ["✕", "It dies or hangs"],
  edge: ["∞", "Wrong only for NaN, infinities, extreme magnitudes or empty tensors"],
  precision: ["≈", "Outside the budget, but right to about three digits"],
  refused: ["–", "An error or a refusal, or no verdict could be reached"],
  known: ["*", "A failure that the file of known failures covers"],
  rejected: ["∘", "The reference rejects the case, as its suite declares"],
  pass: ["✓", "Every output is inside its budget"],
  filtered: ["…", "It ran, but the filters hide it"],
  absent: ["·", "Not run"],
};

const TERMS = {
  finding: "The results that have one cause, as far as opdiff can tell",
  budget: "How far rounding may move an element. It is worked out for each element from the model and its inputs",
  "budget used": "The worst error as a multiple of its budget. Above 1 is a failure",
  sensitivity: "How small a fault would have shown, as a share of the values' size",
  culprit: "An operator that is wrong by itself, or the smallest group that is wrong together",
  suspect: "Whose fault it seems to be: the converter's, the optimizer's, the runtime's or the reference's",
  SQNR: "Signal over quantization noise, in dB, against the float model. Higher is better, and 20 dB is one more right digit",
  cosine: "How nearly a tensor points the way that the float model's does; 1 is the same way",
  "top-1": "The share of rows whose largest element is where the float model's is",
  steps: "The distance from the reference kernel's result, in steps of the quantized type",
};

const sign = (state) => html("span", { class: "sign", "aria-hidden": true }, SIGNS[state][0]);
const badge = (state) => html("span", { class: "badge", "data-state": state }, sign(state), ` ${state}`);
const explained = (terms) => definitions(terms.map((term) => [term, TERMS[term]]), { class: "terms" });

function legend() {
  const signs = Object.entries(SIGNS).map(([state, [, meaning]]) => [badge(state), meaning]);
  const cell = ["3 / 12", "In a cell: the cases of its gravest kind, out of all. The bar under it shows each kind's share"];
  return html("div", { class: "card" }, definitions([...signs, cell]), explained(Object.keys(TERMS)));
}
