"""What `run`, `check` and `report` do with their results. A format's code is imported only if it is used."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from opdiff.cli import terminal
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable, write_atomically
from opdiff.report.results_file import Results, write_results

_FILES = {
    "json": "write every result",
    "html": "write a page to browse, which works offline",
    "junit": "write JUnit XML for a CI server",
    "markdown": "write a summary for a CI job's page",
}


def add_output_options(parser: argparse.ArgumentParser, *, exit_zero: bool = True) -> None:
    add = parser.add_argument_group("results").add_argument
    for name, summary in _FILES.items():
        add(f"--{name}", type=Path, metavar="FILE", help=summary)
    add("--known", type=Path, metavar="FILE", help="the known failures, which are no findings")
    add("--update-known", action="store_true", help="bring the --known file up to date with these results")
    if exit_zero:
        add("--exit-zero", action="store_true", help="exit with status 0 even if there are findings")


def check_outputs(args: argparse.Namespace, inputs: Iterable[str | Path] = ()) -> None:
    """Raises UsageError before the run, not after it. No output may take the place of one of `inputs`."""
    if args.update_known and not args.known:
        raise UsageError("--update-known needs the file to update: add --known FILE")
    taken = {os.path.realpath(path): "an input" for path in (*inputs, *getattr(args, "suites", ()))}
    if args.known:
        taken[os.path.realpath(args.known)] = "the --known file"
    for name in _FILES:
        if path := getattr(args, name):
            if other := taken.get(os.path.realpath(path)):
                raise UsageError(f"--{name} {path} would overwrite {other}")
            taken[os.path.realpath(path)] = f"the --{name} file"
            require_writable(path)
    if args.update_known:
        require_writable(args.known)
    if args.known:
        from opdiff.cli import known

        known.read(args)


def finish(args: argparse.Namespace, results: Results, *, whole: bool, notes: Sequence[str] = ()) -> int:
    """Writes the files, prints the summary with `notes` under it, and returns the exit status.

    `whole` says that no case of the suites was filtered out.
    """
    remarks: list[str] = []
    if args.known:
        from opdiff.cli import known

        # A bundle, or a file that was given flags, may hold only a part of its suites.
        bundled = any(result.source.lower().endswith(".zip") for result in results.results)
        whole = whole and not bundled and not getattr(args, "file_flags", ())
        try:
            results, remarks, said = known.apply(args, results, whole)
        except (UsageError, OSError):
            # The file was changed while the cases ran, and their results are worth keeping.
            _write_files(args, results, remarks)
            raise
        notes = [*notes, *remarks, *said]
    _write_files(args, results, remarks)
    terminal.summarize(results.results, notes)
    return 0 if getattr(args, "exit_zero", False) or all(result.ok for result in results.results) else 1


def _write_files(args: argparse.Namespace, results: Results, remarks: Sequence[str]) -> None:
    if args.json:
        write_results(args.json, results)
    if args.html:
        from opdiff.report.page.build import html_report

        write_atomically(args.html, html_report(results, remarks))
    if args.junit:
        from opdiff.report.junit import junit_report

        write_atomically(args.junit, junit_report(results))
    if args.markdown:
        from opdiff.report.markdown import markdown_report

        write_atomically(args.markdown, markdown_report(results, remarks))
