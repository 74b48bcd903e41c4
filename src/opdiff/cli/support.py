"""`opdiff support`."""

import argparse
from collections.abc import Iterator, Mapping

from opdiff.catalog import support
from opdiff.catalog.support import Support
from opdiff.cli import terminal
from opdiff.core.errors import unknown
from opdiff.core.result import Severity
from opdiff.packages import installed_version
from opdiff.report.faults_pages import SAME
from opdiff.report.messages import count
from opdiff.report.subjects import plain_name


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ops", nargs="*", metavar="OPERATOR", help="such as Gather, GatherV2 or aten.gather")
    parser.add_argument("-t", "--targets", action="append", help="comma-separated runtimes (default: all)")
    parser.epilog = "Without an operator, it lists those that are wrong on ordinary values, or crash."


def run(args: argparse.Namespace) -> int:
    table = support.load()
    known = sorted({target for ops in table.operators.values() for cells in ops.values() for target in cells})
    asked = [name.strip().lower() for each in args.targets or () for name in each.split(",") if name.strip()]
    if absent := [name for name in asked if name not in known]:
        raise unknown("target", absent[0], known)
    names = [name.strip() for each in args.ops for name in each.split(",") if name.strip()]
    meant = [pair for name in names for pair in _operators(table, name)]
    lines = [
        line
        for target in asked or known
        for line in (_answers(table, meant, target) if names else _overview(table, target))
    ]
    screen = terminal.console()
    for line in [*lines, "", *_provenance(table)]:
        screen.print(terminal.plain(line), soft_wrap=True)
    return 0


def _operators(table: Support, name: str) -> list[tuple[str, str]]:
    """Each with its framework. A name without a prefix stands for its namesakes in the others too."""
    every = [(framework, op) for framework, ops in table.operators.items() for op in ops]
    fold = str.casefold if "." in name else plain_name
    if found := [(framework, op) for framework, op in every if fold(op) == fold(name)]:
        return found
    raise unknown("operator of the catalog", name, [op for _, op in every])


def _answers(table: Support, meant: list[tuple[str, str]], target: str) -> Iterator[str]:
    for framework, op in meant:
        counts = table.operators[framework][op].get(target)
        yield f"{op} from {framework} on {target}: {_answer(counts) if counts else 'not tested'}"
        found = [
            (severity, each)
            for each in table.findings
            if each.target == target and (severity := each.ops.get(framework, {}).get(op))
        ]
        for severity, each in sorted(found, key=lambda pair: pair[0].rank):
            is_pattern = " + " in each.subject and op in each.subject
            yield f"  [{severity}] {f'{each.subject}: ' * is_pattern}{each.words}"
            yield from (f"    {SAME}: {text}" for text in each.faults.values())


def _answer(counts: Mapping[str, int]) -> str:
    passed = f"{counts.get('pass', 0)} of {count(sum(counts.values()), 'case')} pass"
    return ", ".join([passed, *(f"{counts[each]} {each}" for each in Severity if each in counts)])


def _overview(table: Support, target: str) -> Iterator[str]:
    for framework, ops in table.operators.items():
        for severity in (Severity.WRONG, Severity.CRASH):
            if names := [op for op, cells in ops.items() if severity in cells.get(target, {})]:
                yield f"[{severity}] on {target}, from {framework}: {', '.join(names)}"


def _provenance(table: Support) -> Iterator[str]:
    yield (
        f"These are the catalog's cases, which are chosen to be hard, on {table.processor}. "
        "`opdiff run --op OPERATOR -t TARGET` runs them here."
    )
    ours = (
        (name, then, installed_version(name)) for name, then in table.versions.items() if name != "opdiff"
    )
    if other := [f"{name} {now} (tested: {then})" for name, then, now in ours if now not in (None, then)]:
        yield f"You have other releases: {', '.join(other)}"
