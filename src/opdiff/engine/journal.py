"""The results of a run, on disk as they arrive, so that it can be resumed after a kill."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from opdiff.core import fingerprint
from opdiff.core.result import Result, Stage
from opdiff.engine import builds, cache, steps
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.plan import Plan
from opdiff.engine.pool import in_parallel
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef

_log = logging.getLogger(__name__)


class Journal:
    """Named after all that its results depend on, so that only the very same run finds it."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self._plan, self._settings = plan, settings
        decisive = replace(settings, jobs=1, cache=True, pack=True)
        tools = builds.of_routes(plan.routes), fingerprint.of_code(["numpy"]), fingerprint.of_processor()
        digest = hashlib.sha256(repr((decisive, tools)).encode())
        for source in dict.fromkeys(job.case.source for job in plan.jobs):
            digest.update(repr(source).encode())
            if not source.plain:
                digest.update(fingerprint.of_path(Path(source.location)).encode())
        targets = {each: repr(each) for job in plan.jobs for each in job.targets}
        for job in plan.jobs:
            # A format's name comes back from the cache as plain text.
            info = job.case.info
            described = (
                repr(replace(info, formats=tuple(map(str, info.formats))))
                if job.case.source.is_code
                else info.id
            )
            digest.update("\0".join([described, *(targets[each] for each in job.targets)]).encode())
        self._path = cache.folder() / "runs" / f"{digest.hexdigest()}.jsonl"
        self._file: BinaryIO | None = None

    def read(self) -> list[Result]:
        """The results that still hold.

        A user's suite may depend on any helper or data file, so its cases are built again and compared.
        """
        results = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                # A kill may have cut the last line short.
                with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    result = msgspec.json.decode(line, type=Result)
                    results[result.case, result.target] = result
        planned = {(job.case.info.id, str(each)): job.case for job in self._plan.jobs for each in job.targets}
        kept = [(planned[key], result) for key, result in results.items() if key in planned]
        # A test's own assertions are not in the digest, so such a case runs again.
        built = {case.info.id: case for case, result in kept if result.digest and not case.inspects}
        digests = dict(in_parallel(_digest, list(built.values()), self._settings)) if built else {}
        return [
            result
            for case, result in kept
            if not case.source.is_code or digests.get(case.info.id) == result.digest
        ]

    @contextmanager
    def recording(self, *, resume: bool) -> Iterator[None]:
        """A cache folder that cannot be written costs only the chance to resume."""
        try:
            cache.private_folder("runs")
            flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if resume else os.O_TRUNC)
            self._file = os.fdopen(os.open(self._path, flags, 0o600), "wb", buffering=0)
        except OSError as error:
            _log.info("this run cannot be resumed: %s", error)
        try:
            yield
        finally:
            if self._file is not None:
                self._file.close()
                self._file = None

    def add(self, result: Result) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.write(b"\n" + msgspec.json.encode(result))

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _digest(executor: Executor, case: CaseRef) -> Iterator[tuple[str, str]]:
    executor.sandbox.replace_if_grown()
    with suppress(Failure):
        yield case.info.id, executor.call(steps.build, case.source, case.info.id, stage=Stage.BUILD).digest()
