"""Calls functions in a worker, and turns its death, hang or greed into a Failure."""

import logging
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

import psutil

from opdiff import packages
from opdiff.core import entry_points
from opdiff.core.result import Stage, Verdict
from opdiff.engine import builds, deferred, forkserver, messages, timing
from opdiff.engine.failure import Failure, read_log, with_log
from opdiff.engine.progress import Activity, Progress, Status
from opdiff.engine.settings import Settings
from opdiff.engine.timing import OURSELVES, Pace, Part, Spent, profile
from opdiff.engine.worker import ProcessState
from opdiff.frameworks import THREAD_VARIABLES, WORKER_ENVIRONMENT

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_log = logging.getLogger(__name__)

_WATCH_EVERY_MS = 100
_SLOW_STAGE_SECONDS = 600
_REPLACE_ABOVE = 1500 << 20


class Cancelled(BaseException):
    """The run is over, so whatever the worker did is no verdict."""


class Overdue(Failure):
    """A stage was stopped for taking far longer than its like. That is no verdict: it must run again."""


class _CutShort(Exception):
    """The worker is gone through no fault of its step."""


class _Worker:
    def __init__(self, threads: int, caches: bool) -> None:
        self._server = forkserver.shared()
        self.deferred = self._server.deferred
        self._folder = Path(tempfile.mkdtemp(dir=self._server.folder))
        self.log = self._folder / "log"
        self.log.touch()
        progress_file = self._folder / "progress"
        self.progress = Progress(progress_file)
        self.last_reports: list[Any] = []
        self.in_children, self._measured = 0, 0.0
        self._resident, self._resident_at = 0, 0.0
        ours, theirs = socket.socketpair()
        with theirs, profile.measuring(timing.IMPORT, timing.FRAMEWORKS):
            self.process = psutil.Process(self._server.start(theirs.fileno()))
        self.connection: Connection[Any, Any] = Connection(ours.detach())
        self.poller = select.poll()
        self.poller.register(self.connection, select.POLLIN)
        environment = {
            **os.environ,
            **WORKER_ENVIRONMENT,
            **dict.fromkeys(THREAD_VARIABLES, str(threads)),
            "TMPDIR": str(self._folder),
        }
        self.connection.send(
            ProcessState(
                str(Path.cwd()),
                environment,
                sys.path,
                entry_points.table(),
                logging.getLogger("opdiff").getEffectiveLevel(),
                self.log,
                progress_file,
                builds.known.copy(),
                packages.known_versions.copy(),
                list(map(deferred.name_of, self.deferred)),
                caches,
            )
        )

    def resident(self) -> int:
        """Reading it costs as much as a small call, so a figure stands for 10 ms."""
        if time.monotonic() > self._resident_at + 0.01:
            self._resident_at = time.monotonic()
            with suppress(psutil.Error):
                self._resident = int(self.process.memory_info().rss)
        return self._resident

    def measure_children(self) -> int:
        """Finding them means reading every process's status, so a figure stands for a second."""
        if time.monotonic() > self._measured + 1:
            self._measured = time.monotonic()
            with suppress(psutil.Error):
                children = self.process.children(recursive=True)
                self.in_children = sum(child.memory_info().rss for child in children)
        return self.in_children

    def stop(self) -> int:
        try:
            return self._server.reap(self.process.pid)
        finally:
            self.connection.close()
            self.last_reports = list(self.progress.reported())
            self.progress.close()
            shutil.rmtree(self._folder, ignore_errors=True)


class Sandbox:
    """One worker at a time, started when needed. For use by one thread, except `cancel`."""

    def __init__(self, settings: Settings) -> None:
        self.timeout = settings.timeout
        self.status = Status()
        self._memory = settings.memory_limit
        self._threads, self._caches = settings.threads, settings.cache
        self._worker: _Worker | None = None
        self._cancelled = False
        # If set, a stage that falls far behind it raises Overdue.
        self.pace: Pace | None = None
        # If set, the stage under which the profile counts whatever a worker does.
        self.purpose = ""

    def call(
        self, function: Callable[[*Arguments], T], *arguments: *Arguments, stage: Stage = Stage.COMPARE
    ) -> T:
        """Returns what a module-level function returns in the worker, or raises Failure or UsageError.

        Any other exception is `internal`, at `stage`, and so is a death before any announcement.
        """
        while True:
            with suppress(_CutShort):
                *_, result = self._answers((stage, function, arguments), stage)
                return cast(T, result)

    def stream(self, function: Callable[[*Arguments], Any], *arguments: *Arguments) -> Iterator[Any]:
        """What the function reports as it goes, and then what it returns.

        Until then the worker is busy. It may be cut short without an error, to be called for the rest.
        """
        with suppress(_CutShort):
            yield from self._answers((Stage.COMPARE, function, arguments), Stage.COMPARE, streams=True)

    def _answers(self, request: object, stage: Stage, *, streams: bool = False) -> Iterator[Any]:
        if self._cancelled:
            raise Cancelled
        if self._worker is not None and self._worker.poller.poll(0):
            # It died while idle, which is not this call's doing.
            self.close()
        worker = self._worker = self._worker or _Worker(self._threads, self._caches)
        try:
            value, error = yield from self._exchange(worker, request, stage, streams)
        except (Failure, _CutShort) as loss:
            yield from worker.last_reports
            # What had seemed to hang came to an end after all, and what followed it has had no time.
            if worker.last_reports and isinstance(loss, Failure) and loss.verdict is Verdict.TIMEOUT:
                raise _CutShort from None
            raise
        except BaseException:
            self.close()
            raise
        if isinstance(error, Failure):
            raise with_log(error, worker.log)
        if error is not None:
            raise error
        yield value

    def _exchange(
        self, worker: _Worker, request: object, stage: Stage, streams: bool
    ) -> Generator[Any, None, tuple[Any, Exception | None]]:
        os.truncate(worker.log, 0)
        ceiling = worker.resident() + worker.in_children + self._memory
        worker.progress.clear_reports()
        worker.progress.news()  # What is there belongs to the last call.
        now = Activity(stage, OURSELVES, slow=True)
        since = began = time.monotonic()
        with suppress(EOFError, ConnectionError):
            messages.send(worker.connection, messages.packed(request))
            while not self._cancelled:
                answered = worker.poller.poll(_WATCH_EVERY_MS)
                yield from worker.progress.reported() if streams else ()
                if answered:
                    value, error, records, spent = messages.receive(worker.connection)
                    self._account(spent, time.monotonic() - began)
                    for name, level, text in records:
                        logging.getLogger(name).log(level, "%s", text)
                    return value, error
                if news := worker.progress.news():
                    now, since = news, time.monotonic()
                self.status.activity(now)
                limit = max(self.timeout, _SLOW_STAGE_SECONDS) if now.slow else self.timeout
                if (waited := time.monotonic() - since) > limit:
                    raise self._lost(worker, now, began, Verdict.TIMEOUT, f"did not answer in {limit:g} s")
                if self.pace and not now.slow and self.pace.is_overdue((now.stage, now.owner), waited):
                    late = self._lost(
                        worker, now, began, Verdict.TIMEOUT, f"is still at it after {waited:.0f} s"
                    )
                    raise Overdue(late.verdict, late.stage, late.message)
                if worker.resident() + worker.measure_children() > ceiling:
                    took = f"took more than {self._memory >> 20:,} MiB of memory and was stopped"
                    raise self._lost(worker, now, began, Verdict.CRASH, took)
                # A child of the worker may hold its socket open.
                if worker.process.status() == psutil.STATUS_ZOMBIE:
                    break
        if self._cancelled:
            raise Cancelled
        raise self._lost(worker, now, began, Verdict.CRASH, "")

    def _account(self, spent: Mapping[Part, Spent], seconds: float) -> None:
        if self.pace:
            self.pace.learn(spent)
        for (stage, owner), each in spent.items():
            profile.add((self.purpose or stage, owner), each.seconds)
        profile.add((timing.MESSAGES, OURSELVES), seconds - sum(each.seconds for each in spent.values()))

    def _lost(self, worker: _Worker, now: Activity, began: float, verdict: Verdict, what: str) -> Failure:
        log = read_log(worker.log)
        self._worker = None
        code = worker.stop()
        now = worker.progress.news() or now
        wanted = [item for item in worker.deferred if deferred.is_within(item, now.owner)]
        if code == deferred.NEEDS_IMPORT and wanted:
            _log.debug("a worker needs %s", now.owner)
            profile.add((timing.IMPORT, timing.FRAMEWORKS), time.monotonic() - began)
            forkserver.shared().preload(wanted)
            raise _CutShort
        profile.add((self.purpose or now.stage, now.owner), time.monotonic() - began)
        what = what or (f"died with {_signal_name(-code)}" if code < 0 else f"exited with status {code}")
        _log.info("a worker is replaced, since %s %s", now.owner, what)
        ours = now.owner == OURSELVES
        return Failure(Verdict.INTERNAL if ours else verdict, now.stage, f"{now.owner} {what}", log)

    @property
    def has_worker(self) -> bool:
        return self._worker is not None

    def replace_if_grown(self) -> None:
        if self._worker is not None and self._worker.resident() > _REPLACE_ABOVE:
            self.close()

    def cancel(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            # The server is gone if the whole run was stopped.
            with suppress(OSError, EOFError):
                worker.stop()


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"
