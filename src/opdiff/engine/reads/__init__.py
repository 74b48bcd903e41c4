"""Records what a user's suite reads while it loads and builds, so that the cache sees any edit of that.

Python reports what it opens, and the rest is wrapped. Native code reports nothing, but the kernel counts the
bytes that a process reads: one that we cannot account for makes the suite untraceable.
"""

import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from opdiff.core import entry_points
from opdiff.core.case import Source
from opdiff.core.model_format import model_format
from opdiff.engine import worker
from opdiff.engine.reads.recorder import Reads, Recorder

__all__ = ["Reads", "extent", "give_up", "of", "recording"]

_reads: dict[Source, Reads] = defaultdict(Reads)


def of(source: Source) -> Reads:
    """All that it may have read in this process so far."""
    every = [_reads[source], *(each for each in _reads.values() if each.shares)]
    return Reads(
        {dependency: state for each in every for dependency, state in each.states.items()},
        {name for each in every for name in each.libraries},
        next(filter(None, (each.untraceable for each in every)), ""),
    )


def extent() -> int:
    """Grows with anything that is recorded."""
    return sum(
        len(each.states) + len(each.libraries) + bool(each.untraceable) + each.shares
        for each in _reads.values()
    )


def give_up(source: Source, reason: str) -> None:
    _reads[source].untraceable = _reads[source].untraceable or reason


@contextmanager
def recording(source: Source) -> Iterator[None]:
    if not (source.is_code and worker.caches()) or _reads[source].untraceable:
        yield
        return
    from opdiff.engine.reads import wrappers

    for name in entry_points.names(entry_points.FORMATS, built_in=True):
        module = entry_points.table()[entry_points.FORMATS][name].partition(":")[0]
        if module in sys.modules and sys.modules.keys() >= set(model_format(name).preload):
            _warm_up(name)
    wrappers.prepare()
    recorder = Recorder(_reads[source], source.location)
    try:
        with wrappers.reporting_to(recorder):
            yield
    finally:
        recorder.finish()


@functools.cache
def _warm_up(format_name: str) -> None:
    # A broken framework shows where the suite uses it.
    with suppress(Exception):
        model_format(format_name).warm_up()
