"""`opdiff report`."""

import argparse
from dataclasses import replace
from pathlib import Path

from opdiff.cli.outputs import add_output_options, check_outputs, exit_status, finish
from opdiff.report.merging import merged, missing_parts
from opdiff.report.results_file import read_results


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="RESULTS", help="files that --json wrote")
    add_output_options(parser)
    parser.epilog = (
        "The exit status is 1 if a result is a finding, or if a shard or any other part is missing."
    )


def run(args: argparse.Namespace) -> int:
    check_outputs(args, args.files)
    results = merged([read_results(path) for path in args.files])
    if not results.results:
        results = replace(results, complete=False)
    notes = [] if results.complete else missing_parts(results.parts) or ["Cases are missing"]
    return exit_status(args, finish(args, results, whole=False, notes=notes))
