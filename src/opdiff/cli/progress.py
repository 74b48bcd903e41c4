"""What goes on, on the standard error: a bar on a terminal, and elsewhere a line every so often."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from opdiff.cli.streams import harmless
from opdiff.core.result import Result

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

# CI servers kill a job that is silent for some minutes.
SECONDS_BETWEEN_LINES = 20.0


def _bar(*columns: "ProgressColumn") -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    described = (BarColumn(), MofNCompleteColumn(), *columns, TextColumn("{task.description}", markup=False))
    return Progress(*described, console=Console(stderr=True), transient=True)


@contextmanager
def _lines(state: Callable[[], str]) -> Iterator[None]:
    """By the clock, since no result comes while a compiler hangs."""
    started, ended = time.monotonic(), threading.Event()

    def tell() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            print(
                f"[{timedelta(seconds=round(time.monotonic() - started))}] {harmless(state())}",
                file=sys.stderr,
                flush=True,
            )

    thread = threading.Thread(target=tell, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def of_results(total: int | None, done: int = 0) -> Iterator[Callable[[Result], None]]:
    """Yields the function to call with each result."""
    failing = 0

    def count(result: Result) -> None:
        nonlocal done, failing
        done, failing = done + 1, failing + (not result.ok)

    if not sys.stderr.isatty():
        of_total = f" of {total:,}" if total else ""
        with _lines(lambda: f"{done:,}{of_total} results, {failing:,} not passing"):
            yield count
        return
    from rich.progress import TimeRemainingColumn

    with _bar(TimeRemainingColumn()) as bar:
        task = bar.add_task("", total=total, completed=done)

        def advance(result: Result) -> None:
            count(result)
            bar.update(task, completed=done, description=f"{failing} not passing" if failing else "")

        yield advance


@contextmanager
def of_activity(total: int, done: Sized) -> Iterator[Callable[[str], None]]:
    """For a few long jobs. It yields the function to call with what goes on."""
    if not sys.stderr.isatty():
        latest = {"doing": ""}
        with _lines(lambda: f"{len(done)} of {total} done; {latest['doing']}"):
            yield lambda text: latest.update(doing=text)
        return
    from rich.progress import TimeElapsedColumn

    with _bar(TimeElapsedColumn()) as bar:
        task = bar.add_task("", total=total)
        yield lambda text: bar.update(task, completed=len(done), description=harmless(text))
