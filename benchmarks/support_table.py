"""Writes the support table and the data of `opdiff support`, from the results of running the whole catalog.

python benchmarks/support_table.py results.json [more.json ...] --processor "an AMD EPYC with AVX2"
"""

import argparse
import re
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from opdiff import catalog
from opdiff.catalog import support
from opdiff.catalog.support import KnownFinding, Support
from opdiff.core.errors import UsageError
from opdiff.core.files import write_atomically
from opdiff.core.result import Severity, Verdict
from opdiff.report.diagnosed import Diagnosed
from opdiff.report.faults_pages import manner_of
from opdiff.report.findings import group_findings
from opdiff.report.merging import merged
from opdiff.report.results_file import read_results
from opdiff.report.subjects import framework_of

DOCS = Path(__file__).parents[1] / "docs"
INTRODUCTION = """\
# Operator support

```sh
opdiff support Gather -t openvino     # this table's cell, with the findings behind it
opdiff run --op Gather -t openvino    # the same cases, on your machine
```

A cell gives the cases that pass out of those that ran, and then the [severity](reports.md#severity) of the
rest; "no" means that all were refused. The cases are chosen to be hard, so a low share does not mean that
ordinary use fails. A row counts the cases that test that operator alone or, if it has none, those that test
it with others. The causes are on the pages of faults from [TensorFlow](faults-tensorflow.md),
[ONNX](faults-onnx.md), [PyTorch](faults-pytorch.md), [JAX](faults-jax.md) and [fuzzing](faults-fuzzing.md).

`make catalog` wrote this page on {processor}. Kernel faults can differ on another processor.
"""


def listed_faults():
    """The text of each entry on the faults pages, by its target and case."""
    entry = re.compile(r"(?m)^\| (.*) \| [^|]* \| `opdiff run -t (\S+) --case '(.*)'` \|$")
    pages = sorted(DOCS.glob("faults-*.md"))
    return {(target, case): text for page in pages for text, target, case in entry.findall(page.read_text())}


def counts(results):
    return dict(Counter(str(result.severity or "pass") for result in results if not result.declared))


def operators(results):
    alone, together = (defaultdict(lambda: defaultdict(list)) for _ in range(2))
    for result in results:
        for op in result.ops:
            (alone if len(result.ops) == 1 else together)[op][result.target].append(result)
    # One that a case holds only by the way may still be a culprit.
    for result in results:
        for op in set(Diagnosed(result).ops) - alone.keys() - set(result.ops):
            together[op][result.target].append(result)
    rows = sorted((together | alone).items())
    return {op: {target: counts(own) for target, own in sorted(cells.items())} for op, cells in rows}


def known_finding(finding, faults):
    members = [Diagnosed(result) for result in finding.results]
    ops = defaultdict(dict)
    for each in sorted(members, key=lambda each: -each.result.severity.rank):
        ops[framework_of(each.result)].update(dict.fromkeys(each.ops, each.result.severity))
    cases = [result.case for result in finding.results]
    own = {case: faults[finding.target, case] for case in cases if (finding.target, case) in faults}
    words = finding.summary.removeprefix(f"{finding.subject}: ")
    listed = (tuple(cases), tuple(sorted(set(map(manner_of, members))))) if own else ((), ())
    return KnownFinding(finding.target, finding.subject, words, ops, own, *listed)


def by_framework(results):
    found = defaultdict(list)
    for result in results:
        found[framework_of(result)].append(result)
    return found


def data(run, processor):
    faults = listed_faults()
    found = ((each, known_finding(each, faults)) for each in group_findings(run.results))
    findings = tuple(known for each, known in found if known.faults or each.severity is not Severity.REFUSED)
    shown = {(each.target, case) for each in findings for case in each.faults}
    ran = {(result.target, result.case) for result in run.results}
    for target, case in sorted(faults.keys() & ran - shown):
        print(f"A listed fault did not show: {case} on {target}")
    tables = {framework: operators(own) for framework, own in by_framework(run.results).items()}
    return Support(run.versions, processor, tables, findings)


def table(header, rows):
    lines = (f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))
    return "".join(lines)


def cell(numbers):
    if not numbers or numbers.keys() == {"refused"}:
        return "no" if numbers else "not run"
    rest = [f"{numbers[each]} {each}" for each in Severity if each in numbers]
    return ", ".join([f"{numbers.get('pass', 0)}/{sum(numbers.values())}", *rest])


def builtins_in(results):
    return {name for result in results for name in result.ran.get("builtins", "").replace(",", " ").split()}


def section(framework, results, rows):
    targets = sorted({result.target for result in results})
    yield f"## {framework}\n"
    yield f"{len({result.case for result in results}):,} cases test {len(rows)} operator types.\n"
    if reached := builtins_in(results):
        right = builtins_in(result for result in results if result.verdict is Verdict.PASS)
        yield (
            f"Converted for LiteRT, they reach {len(reached)} of its builtin operators, "
            f"{len(right)} of them in a case that passes.\n"
        )
    every = {target: counts(each for each in results if each.target == target) for target in targets}
    cells = (
        [op, *(cell(own.get(each)) for each in targets)]
        for op, own in {"**All cases**": every, **rows}.items()
    )
    yield table(["Operator", *(f"`{target}`" for target in targets)], cells)


def page(run, found):
    parts = [
        INTRODUCTION.format(processor=found.processor),
        table(["Package", "Version"], sorted(run.versions.items())),
    ]
    for framework, results in by_framework(run.results).items():
        parts.extend(section(framework, results, found.operators[framework]))
    return "\n".join(parts)


def as_lines(found):
    """A line for each operator and finding, so that a new run's changes can be read."""
    text = msgspec.json.encode(found).replace(b'{"target":', b'\n{"target":')
    return re.sub(rb'\}\},"(?=[^"]+":\{"[a-z]+":\{"[a-z]+":\d)', b'}},\n"', text) + b"\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--processor", required=True, help="in words")
    args = parser.parse_args()
    try:
        run = merged([read_results(path) for path in args.results])
        if not run.complete:
            raise UsageError("one of these runs was cut short; finish it with opdiff run --resume")
        if {result.suite for result in run.results} != catalog.suites().keys():
            raise UsageError("these files hold other suites than the catalog's")
        found = data(run, args.processor)
        write_atomically(support.PATH, as_lines(found))
        write_atomically(DOCS / "support.md", page(run, found).encode())
    except UsageError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
