"""`--known` and `--update-known`."""

import argparse
from dataclasses import replace

from opdiff.core.errors import UsageError
from opdiff.core.files import write_atomically
from opdiff.report.known.file import KnownFile, parse_known, read_known
from opdiff.report.known.review import Review, review_run
from opdiff.report.known.update import updated
from opdiff.report.messages import count, listed
from opdiff.report.results_file import Results


def read(args: argparse.Namespace) -> KnownFile:
    if args.known.exists():
        return read_known(args.known)
    if not args.update_known:
        raise UsageError(f"cannot read {args.known}: there is no such file; --update-known writes one")
    return parse_known("", args.known)


def apply(args: argparse.Namespace, results: Results, whole: bool) -> tuple[Results, list[str], list[str]]:
    """The marked results, the remarks on rules that need attention, and further notes."""
    marked, review = review_run(read(args), results.results, results.versions, whole=whole)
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
