"""What `run`, `check` and `report` do with their results."""

import argparse
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.cli import terminal
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable, write_atomically
from opdiff.report.junit import junit_report
from opdiff.report.known.file import KnownFile, parse_known, read_known
from opdiff.report.known.review import Review, review_run
from opdiff.report.known.update import updated
from opdiff.report.markdown import markdown_report
from opdiff.report.messages import count, listed
from opdiff.report.page.build import html_report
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
        _known(args)


def _known(args: argparse.Namespace) -> KnownFile:
    if args.known.exists():
        return read_known(args.known)
    if not args.update_known:
        raise UsageError(f"cannot read {args.known}: there is no such file; --update-known writes one")
    return parse_known("", args.known)


def finish(args: argparse.Namespace, results: Results, *, whole: bool, notes: Sequence[str] = ()) -> int:
    """Writes the files, prints the summary with `notes` under it, and returns the exit status.

    `whole` says that no case of the suites was filtered out.
    """
    remarks: list[str] = []
    if args.known:
        # A bundle, or a file that was given flags, may hold only a part of its suites.
        bundled = any(result.source.lower().endswith(".zip") for result in results.results)
        whole = whole and not bundled and not getattr(args, "file_flags", ())
        try:
            results, remarks, said = _apply_known(args, results, whole)
        except (UsageError, OSError):
            # The file was changed while the cases ran, and their results are worth keeping.
            _write_files(args, results, remarks)
            raise
        notes = [*notes, *remarks, *said]
    _write_files(args, results, remarks)
    terminal.summarize(results.results, notes)
    return 0 if getattr(args, "exit_zero", False) or all(result.ok for result in results.results) else 1


def _apply_known(
    args: argparse.Namespace, results: Results, whole: bool
) -> tuple[Results, list[str], list[str]]:
    """The marked results, the remarks on rules that need attention, and further notes."""
    marked, review = review_run(_known(args), results.results, results.versions, whole=whole)
    notes = []
    if args.update_known:
        update = updated(review, marked)
        marked, after = review_run(
            parse_known(update.text, args.known), results.results, results.versions, whole=whole
        )
        _save(review, update.text)
        notes += [*update.removed, f"Updated {args.known}: {update.summary}"]
        review = after
    if unseen := review.unseen_suites():
        notes.append(
            f"{args.known} also has rules for {count(len(unseen), 'suite')} not in this run: {listed(unseen)}"
        )
    return replace(results, results=marked), review.remarks(), notes


def _save(review: Review, text: str) -> None:
    path = review.known.path
    before = path.read_bytes() if path.exists() else None
    if before is None or text != "\n".join(review.known.lines):
        write_atomically(path, text.replace("\n", "\r\n" if before and b"\r\n" in before else "\n").encode())


def _write_files(args: argparse.Namespace, results: Results, remarks: Sequence[str]) -> None:
    if args.json:
        write_results(args.json, results)
    if args.html:
        write_atomically(args.html, html_report(results, remarks))
    if args.junit:
        write_atomically(args.junit, junit_report(results))
    if args.markdown:
        write_atomically(args.markdown, markdown_report(results, remarks))
