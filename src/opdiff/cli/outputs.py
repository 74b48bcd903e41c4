"""What `run` and `check` do with their results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from opdiff.cli import terminal
from opdiff.core.files import require_writable
from opdiff.report.results_file import Results, write_results


def add_output_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add("--json", type=Path, metavar="FILE", help="write every result")
    add("--exit-zero", action="store_true", help="exit with status 0 even if there are findings")


def check_outputs(args: argparse.Namespace) -> None:
    """Raises UsageError before the run, not after it."""
    if args.json:
        require_writable(args.json)


def finish(args: argparse.Namespace, results: Results, *, whole: bool, notes: Sequence[str] = ()) -> int:
    """Writes the files, prints the summary with `notes` under it, and returns the exit status."""
    if args.json:
        write_results(args.json, results)
    terminal.summarize(results.results, notes)
    return 0 if args.exit_zero or all(result.ok for result in results.results) else 1
