"""Writes the support table, operator by target, from the results of running the whole catalog.

python benchmarks/support_table.py results.json [more.json ...] -o docs/support.md
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opdiff import catalog
from opdiff.core.errors import UsageError
from opdiff.core.files import replacing
from opdiff.core.result import Result, Verdict
from opdiff.report.merging import merged
from opdiff.report.results_file import Results, read_results

TITLES = {"tf": "TensorFlow", "onnx": "ONNX", "torch": "PyTorch", "jax": "JAX"}
# What a cell calls each verdict other than a pass.
WORDS = {
    Verdict.MISMATCH: "wrong",
    Verdict.CRASH: "crash",
    Verdict.TIMEOUT: "timeout",
    Verdict.ERROR: "error",
    Verdict.UNSUPPORTED: "unsupported",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.INVALID: "invalid",
    Verdict.INTERNAL: "internal",
}

INTRODUCTION = """\
# Operator support

How each operator of the catalog fares on each target, on 2 cores of an AMD EPYC with AVX-512. Kernel faults
can differ on another processor. This page is generated from the results of `opdiff run --json results.json`
by `python benchmarks/support_table.py results.json -o docs/support.md`.

A cell gives the cases that pass out of those that ran, then what became of the rest; "no" means that the
target declined them all. The cases are chosen to be hard, so a low share does not mean that ordinary use
fails. A row counts the cases that test that operator alone or, if it has none, those that test it with
others. To see them, run `opdiff run --op NAME -t TARGET`. The causes are in
the pages on faults from [TensorFlow](faults-tensorflow.md), [ONNX](faults-onnx.md),
[PyTorch](faults-pytorch.md) and [JAX](faults-jax.md).
"""


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([row(*header), "|---" * len(header) + "|", *(row(*each) for each in rows)]) + "\n"


def cell(results: Sequence[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    if not counts:
        return "not run"
    if counts.keys() == {Verdict.UNSUPPORTED}:
        return "no"
    rest = [f"{counts[verdict]} {word}" for verdict, word in WORDS.items() if counts[verdict]]
    return ", ".join([f"{counts[Verdict.PASS]}/{len(results)}", *rest])


def by_operator(results: Iterable[Result]) -> dict[str, list[Result]]:
    alone, together = defaultdict(list), defaultdict(list)
    for result in results:
        for op in result.ops:
            (alone if len(result.ops) == 1 else together)[op].append(result)
    return dict(sorted((together | alone).items()))


def builtins_in(results: Iterable[Result]) -> set[str]:
    return {name for result in results for name in result.ran.get("builtins", "").replace(",", " ").split()}


def section(framework: str, results: Sequence[Result]) -> Iterator[str]:
    targets = sorted({result.target for result in results})
    operators = by_operator(results)

    def cells(among: Sequence[Result]) -> list[str]:
        return [cell([result for result in among if result.target == target]) for target in targets]

    yield f"## {TITLES[framework]}\n"
    yield f"{len({result.case for result in results}):,} cases test {len(operators)} operator types.\n"
    if reached := builtins_in(results):
        right = builtins_in(result for result in results if result.verdict is Verdict.PASS)
        yield (
            f"Converted for LiteRT, they reach {len(reached)} of its builtin operators, "
            f"{len(right)} of them in a case that passes.\n"
        )
    rows = [["**All cases**", *cells(results)], *([op, *cells(each)] for op, each in operators.items())]
    yield table(["Operator", *(f"`{target}`" for target in targets)], rows)


def page(run: Results) -> str:
    parts = [INTRODUCTION, table(["Package", "Version"], sorted(run.versions.items()))]
    for framework in catalog.FRAMEWORKS:
        suites = set(catalog.names()[framework])
        if results := [result for result in run.results if result.suite in suites]:
            parts.extend(section(framework, results))
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "results", nargs="+", type=Path, help="a later file's results replace an earlier one's"
    )
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    try:
        run = merged(map(read_results, arguments.results))
        if not run.complete:
            raise UsageError("one of these runs was cut short; finish it with opdiff run --resume")
        if not any(result.suite in catalog.suites() for result in run.results):
            raise UsageError("these files hold no result of the catalog")
        with replacing(arguments.output) as partial:
            partial.write_text(page(run), encoding="utf-8")
    except UsageError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
