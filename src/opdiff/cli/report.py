"""`opdiff report`."""

import argparse
from pathlib import Path

from opdiff.cli.outputs import add_output_options, check_outputs, finish
from opdiff.report.merging import merged
from opdiff.report.results_file import read_results


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="RESULTS",
        help="files that --json wrote; where two have the same case and target, the later one counts",
    )
    add_output_options(parser, exit_zero=False)


def run(args: argparse.Namespace) -> int:
    check_outputs(args, args.files)
    results = merged(map(read_results, args.files))
    notes = [] if results.complete else ["The run was cut short, so cases are missing"]
    finish(args, results, whole=False, notes=notes)
    return 0
