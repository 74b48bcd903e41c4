"""What `run`, `check` and `report` do with their results. A format's code is imported only if it is used."""

import argparse
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from opdiff.core.errors import UsageError, unknown
from opdiff.core.files import require_writable, write_atomically
from opdiff.core.result import Severity
from opdiff.engine import cache
from opdiff.report.gate import Gate
from opdiff.report.results_file import Results, write_results
from opdiff.report.subjects import is_model

_FILES = {
    "json": "write every result",
    "html": "write a page to browse, which works offline",
    "junit": "write JUnit XML for a CI server",
    "markdown": "write a summary for a CI job's page",
}


def _severity(text: str) -> Severity:
    try:
        return Severity(text.strip().lower())
    except ValueError:
        raise argparse.ArgumentTypeError(str(unknown("severity", text, map(str, Severity)))) from None


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(summary=True)
    add = parser.add_argument_group("results").add_argument
    for name, does in _FILES.items():
        add(f"--{name}", type=Path, metavar="FILE", help=does)
    add("--known", type=Path, metavar="FILE", help="the known failures, which are no findings")
    add("--update-known", action="store_true", help="bring the --known file up to date with these results")
    add(
        "--fail-on",
        type=_severity,
        default=Severity.REFUSED,
        metavar="SEVERITY",
        help=f"exit with status 1 only for this and worse: {', '.join(Severity)} (default: refused)",
    )
    add("--all", action="store_true", help="print every finding in full, not only the gravest")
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


def finish(args: argparse.Namespace, results: Results, *, whole: bool, notes: Sequence[str] = ()) -> Results:
    """Writes the files, prints the summary with `notes` under it, and returns the results as written.

    `whole` says that no case of the suites was filtered out. Raises UsageError, after doing all else, if a
    file cannot be written.
    """
    remarks: list[str] = []
    try:
        if args.known:
            from opdiff.cli import known

            # A bundle, or a file that was given flags, may hold only a part of its suites.
            bundled = any(result.source.lower().endswith(".zip") for result in results.results)
            whole = whole and not bundled and not getattr(args, "file_flags", ())
            results, remarks, said = known.apply(args, results, whole)
            notes = [*notes, *remarks, *said]
    finally:
        try:
            write_files(args, results, remarks)
        finally:
            if args.summary:
                from opdiff.cli import summary

                notes = [*notes, *Gate(args.fail_on).remarks(results)]
                summary.show(results.results, notes, None if args.all else lambda: _way_back(args, results))
    return results


def _way_back(args: argparse.Namespace, results: Results) -> str:
    """The command that shows these results again, so that nobody runs for an hour to see the rest."""
    files = getattr(args, "files", None) or ([args.json] if args.json and args.json.is_file() else [])
    # Nothing of a model that is checked goes into the cache.
    if not files and not getattr(args, "no_cache", None) and not any(map(is_model, results.results)):
        with suppress(OSError):
            write_results(path := cache.private_folder("runs") / cache.LAST_RUN, results)
            files = [path]
    known = ["--known", args.known] if args.known else []
    return shlex.join(map(str, ["opdiff", "report", *files, *known])) if files else ""


def exit_status(args: argparse.Namespace, results: Results) -> int:
    return 0 if args.exit_zero or Gate(args.fail_on).passes(results) else 1


def write_files(args: argparse.Namespace, results: Results, remarks: Sequence[str] = ()) -> None:
    """Tries each, since they may lie on different disks."""
    problems = []
    for name in _FILES:
        if path := getattr(args, name):
            try:
                _write(name, path, results, remarks)
            except OSError as error:
                problems.append(f"cannot write {path}: {error.strerror}")
    if problems:
        raise UsageError("; ".join(problems))


def _write(name: str, path: Path, results: Results, remarks: Sequence[str]) -> None:
    if name == "json":
        write_results(path, results)
    elif name == "html":
        from opdiff.report.page.build import html_report

        write_atomically(path, html_report(results, remarks))
    elif name == "junit":
        from opdiff.report.junit import junit_report

        write_atomically(path, junit_report(results))
    else:
        from opdiff.report.markdown import markdown_report

        write_atomically(path, markdown_report(results, remarks))
