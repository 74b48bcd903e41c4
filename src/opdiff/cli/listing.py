"""`opdiff list`."""

import argparse
import textwrap
from collections import defaultdict

from opdiff.cli.selecting import add_selection_options, select
from opdiff.core.case import CaseInfo
from opdiff.engine.settings import Settings
from opdiff.report.messages import count


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--cases", action="store_true", help="print the id of each case")
    shown.add_argument(
        "--coverage", action="store_true", help="compute which operators are and are not covered"
    )


def run(args: argparse.Namespace) -> int:
    settings = Settings()
    selection = select(args, settings)
    if not selection.cases:
        return 2
    infos = [case.info for case in selection.cases]
    if args.cases:
        print("\n".join(info.id for info in infos))
    elif args.coverage:
        from opdiff.cli.coverage import print_coverage

        print_coverage(selection.cases, settings)
    else:
        _print_suites(infos)
    if selection.notes and not args.cases:
        print("\n".join(selection.notes))
    return 2 if selection.problems else 0


def _print_suites(infos: list[CaseInfo]) -> None:
    suites: dict[str, list[CaseInfo]] = defaultdict(list)
    for info in infos:
        suites[info.suite].append(info)
    width = max(map(len, ["suite", *suites]))
    print(f"{'suite':{width}}  cases  operators")
    for name, members in suites.items():
        ops = ", ".join(dict.fromkeys(op for info in members for op in info.ops))
        print(f"{name:{width}}  {len(members):5}  {textwrap.shorten(ops, 70, placeholder=' ...')}".rstrip())
    print(f"\n{count(len(infos), 'case')} in {count(len(suites), 'suite')}")
