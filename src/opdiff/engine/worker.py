"""The process in which frameworks run. It calls the functions that it is sent, and announces each stage."""

import ctypes
import faulthandler
import gc
import logging
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar, TypeVarTuple

from opdiff import packages
from opdiff.core import entry_points
from opdiff.core.errors import UsageError
from opdiff.core.model import Model
from opdiff.core.plugins import Tool
from opdiff.core.result import Stage, Verdict
from opdiff.engine import builds, deferred, dependencies, messages
from opdiff.engine.failure import Failure, blame, raised, with_log
from opdiff.engine.progress import Progress
from opdiff.engine.timing import OURSELVES, Stopwatch
from opdiff.frameworks import disable_telemetry, threads

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# An answer with tensors of so many bytes took several times as many to make.
RELEASE_AFTER = 32 << 20


@dataclass(frozen=True)
class ProcessState:
    """What a worker would have inherited, had its user's process started it."""

    folder: str
    environment: Mapping[str, str]
    path: list[str]
    entry_points: Mapping[str, Mapping[str, str]]
    log_level: int
    log: Path
    progress: Path
    builds: Mapping[tuple[str, ...], str]
    versions: Mapping[str, str | None]
    deferred: list[str]
    caches: bool


_state: ProcessState | None = None
_progress: Progress | None = None
_stopwatch = Stopwatch()
_forced_stage: Stage | None = None


def caches() -> bool:
    """Whether this is a worker of a run that uses the cache."""
    return _state is not None and _state.caches


def announce(stage: Stage, owner: str, *, slow: bool = False) -> None:
    """Also restarts the clock, so a long job of many steps calls it before each."""
    if _progress is not None:
        _progress.post(_forced_stage or stage, owner, slow)
        _stopwatch.switch_to((_forced_stage or stage, owner))


def charge(stage: str) -> None:
    """Counts the time from now on as ours, at a stage that only the profile knows."""
    _stopwatch.switch_to((stage, OURSELVES))


@contextmanager
def throughout(stage: Stage) -> Iterator[None]:
    """Whatever is announced inside belongs to this stage, as the loading of the reference does."""
    global _forced_stage
    before, _forced_stage = _forced_stage, stage if _progress else None
    try:
        yield
    finally:
        _forced_stage = before


def call_here(function: Callable[[*Arguments], T], *arguments: *Arguments, stage: Stage = Stage.COMPARE) -> T:
    """`Sandbox.call` for a worker that takes several steps of its own."""
    assert _state is not None
    if os.lseek(2, 0, os.SEEK_END):
        os.ftruncate(2, 0)
    announce(stage, OURSELVES, slow=True)
    try:
        return attempt(stage, function, *arguments)
    except Failure as failure:
        raise with_log(failure, _state.log) from None
    finally:
        announce(Stage.COMPARE, OURSELVES, slow=True)


@contextmanager
def on_each_import(action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` when a module is first looked for. A slow import is no hang while it moves on."""
    seen = set()

    def find_spec(name: str, *_: Any) -> None:
        if name not in seen:
            seen.add(name)
            action()

    finder: Any = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def report(value: object) -> None:
    """Sends a part of a step's answer ahead, which a later death then does not take with it."""
    assert _progress is not None
    _progress.report(value)


@contextmanager
def using(name: str, tool: Tool, stage: Stage, model: Model) -> Iterator[None]:
    """Whatever goes wrong inside belongs to this converter or runtime."""
    announce(stage, name)
    try:
        yield
    except (Failure, UsageError):
        raise
    except Exception as error:
        raise blame(error, stage, name, tool, model) from error


def serve(descriptor: int) -> None:
    # Otherwise the collector would touch, and so copy, every inherited page.
    gc.freeze()
    gc.enable()
    os.set_inheritable(descriptor, False)
    connection: Connection[Any, Any] = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        _settle(connection.recv())
        while True:
            answer = _answer(*messages.receive(connection))
            messages.send(connection, answer)
            size = sum(each.nbytes for each in answer[1])
            del answer
            if size >= RELEASE_AFTER:
                _release_free_memory()


def _release_free_memory() -> None:
    """glibc would keep all that lies below the last block in use."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def attempt(stage: Stage, function: Callable[..., T], *arguments: Any) -> T:
    """Raises only Failure and UsageError."""
    try:
        return function(*arguments)
    except (Failure, UsageError):
        raise
    except Exception as error:
        raise raised(Verdict.INTERNAL, stage, error) from error


class _Collector(logging.Handler):
    """Keeps opdiff's log records for the parent, whose handlers decide where they go."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[tuple[str, int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append((record.name, record.levelno, self.format(record)))


_collector = _Collector()


def _answer(stage: Stage, function: Callable[..., Any], arguments: tuple[Any, ...]) -> messages.Packed:
    global _stopwatch
    records = _collector.records
    records.clear()
    _stopwatch = Stopwatch()
    _stopwatch.switch_to((stage, OURSELVES))
    # Errors are made anew: a framework may have pickle follow an exception's causes to its own objects.
    try:
        return attempt(
            stage, lambda: messages.packed((function(*arguments), None, records, _stopwatch.stop()))
        )
    except Failure as failure:
        return messages.packed((None, replace(failure), records, _stopwatch.stop()))
    except UsageError as error:
        return messages.packed((None, UsageError(str(error)), records, _stopwatch.stop()))


def _ask_for(name: str) -> NoReturn:
    assert _progress is not None
    _progress.post(Stage.BUILD, name, True)
    os._exit(deferred.NEEDS_IMPORT)


def _settle(state: ProcessState) -> None:
    global _progress, _state
    _progress, _state = Progress(state.progress), state
    builds.known.update(state.builds)
    packages.known_versions.update(state.versions)
    dependencies.begin_with(state.environment, state.path)
    deferred.defer(state.deferred, _ask_for)
    os.register_at_fork(after_in_child=deferred.forget)
    log = os.open(state.log, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.chdir(state.folder)
    os.environ.clear()
    os.environ.update(state.environment)
    tempfile.tempdir = None
    sys.path[:] = state.path
    entry_points.use_table(state.entry_points)
    logger = logging.getLogger("opdiff")
    logger.setLevel(state.log_level)
    logger.handlers, logger.propagate = [_collector], False
    # A crash is an ordinary result here, and a core file of a framework takes a gigabyte.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    disable_telemetry()
    if threads() > 1:
        import threadpoolctl

        # The server has none, so that it can fork.
        threadpoolctl.threadpool_limits(threads(), "blas")
