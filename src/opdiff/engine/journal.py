"""The results of a run, on disk as they arrive, so that it can be resumed after a kill."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from opdiff.core.result import Result
from opdiff.engine import cache, registry
from opdiff.engine.plan import Plan
from opdiff.engine.settings import Settings


class Journal:
    """Named after all that its results depend on, so that only the very same run finds it."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        decisive = replace(settings, jobs=1, cache=True, pack=True)
        digest = hashlib.sha256(repr((decisive, registry.versions(plan.routes))).encode())
        for source in dict.fromkeys(job.case.source for job in plan.jobs):
            digest.update(repr(source).encode())
            if not source.plain:
                path = Path(source.location).resolve()
                digest.update(repr((path, path.stat().st_mtime_ns, path.stat().st_size)).encode())
        for job in plan.jobs:
            digest.update("\0".join([job.case.info.id, *map(str, job.targets)]).encode())
        self._path = cache.folder() / "runs" / f"{digest.hexdigest()}.jsonl"
        self._file: BinaryIO | None = None

    def read(self) -> list[Result]:
        results = {}
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                # A kill may have cut the last line short.
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    result = msgspec.json.decode(line, type=Result)
                    results[result.case, result.target] = result
        return list(results.values())

    @contextmanager
    def recording(self, *, resume: bool) -> Iterator[None]:
        """A cache folder that cannot be written costs only the chance to resume."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("ab" if resume else "wb", buffering=0)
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
