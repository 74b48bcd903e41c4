// Which results the filters let through, and how well a name fits the search.

// "Conv + Relu", "conv+relu" and "Conv Relu" are the same search.
const termsOf = (text) => text.toLowerCase().split(/[\s+]+/).filter(Boolean);

function wordsOf({ name, target, state, verdict, subject, framework, context, line, finding, detail }) {
  const nodes = detail?.culprits?.flatMap((culprit) => culprit.nodes);
  const own = [name, target, state, verdict, subject, framework, context, detail?.known, nodes];
  // Every mismatch says "expected", which must not be found for Exp.
  if (verdict !== "mismatch") own.push(line);
  return [...own, finding?.headline, finding?.listed].join("\n").toLowerCase();
}

// The severities are left to the caller, since their own counts must not follow them.
function matching(results, { q, target, from, verdict, change }) {
  const terms = termsOf(q);
  return results.filter((result) =>
    (!target || result.target === target)
    && (!from || result.framework === from)
    && (!verdict || result.verdict === verdict)
    && (!change || result.change === change)
    && terms.every((term) => (result.words ??= wordsOf(result)).includes(term)));
}

// Gives 0 for the very name, and more the less a name is what was sought.
function distanceFrom(text) {
  const [terms, seen] = [termsOf(text), new Map()];
  const distance = (name) => {
    const own = termsOf(name.replaceAll(",", " "));
    const has = (term) => own.some((each) => each === term || each.endsWith(`.${term}`));
    if (own.join() === terms.join()) return 0;
    if (terms.every(has)) return own.length === terms.length ? 1 : 2;
    return terms.every((term) => own.some((each) => each.includes(term))) ? 3 : 4;
  };
  return (name) => {
    if (!seen.has(name)) seen.set(name, terms.length ? distance(name) : 0);
    return seen.get(name);
  };
}
