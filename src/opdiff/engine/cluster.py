"""Runs a plan's batches on a Dask cluster. Each Dask thread has an executor, for the same isolation."""

import functools
import hashlib
import importlib.util
import itertools
import logging
import os
import platform
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.core.case import Source
from opdiff.core.errors import UsageError, one_line
from opdiff.core.files import write_atomically
from opdiff.core.model_format import all_formats
from opdiff.core.result import Result
from opdiff.engine import builds, forkserver, registry
from opdiff.engine.batch import Hook, Job, run_batch
from opdiff.engine.executor import Executor, preload, tools_of
from opdiff.engine.plan import Plan
from opdiff.engine.pool import Done, Item, Output, Pool
from opdiff.engine.registry import Route
from opdiff.engine.run import batches
from opdiff.engine.settings import Settings, default_jobs
from opdiff.frameworks import lazy
from opdiff.packages import installed_version

distributed = lazy("distributed")

_PATIENCE_SECONDS = 20
_LARGEST_SUITE = 512 << 20
_NEIGHBOURS = (".py", ".npy", ".npz")


def run_on_cluster(
    address: str, plan: Plan, settings: Settings, after: Hook | None = None
) -> Generator[Result, None, None]:
    """Yields each batch's results when it is done. Dask runs the batches of a lost worker again."""
    wanted = _versions(plan.routes)
    with _connect(address, plan.routes) as client:
        sources = dict.fromkeys(job.case.source for job in plan.jobs if not job.case.source.plain)
        # As tasks, not scattered data, so that the scheduler can make them again if their worker is lost.
        sent = {source: client.submit(_held, _SourceFiles(source), pure=False) for source in sources}

        def submit(jobs: Sequence[Job]) -> Any:
            bundled = [sent[source] for source in _own_sources(jobs)]
            task = functools.partial(_run_there, client.id, jobs, settings, after, plan.routes, wanted)
            return client.submit(task, *bundled, key=f"opdiff-{os.urandom(8).hex()}")

        workers = sum(client.nthreads().values())
        waiting = iter(batches(plan.jobs, workers))
        running = distributed.as_completed(
            map(submit, itertools.islice(waiting, 4 * workers)), loop=client.loop
        )
        for future in running:
            yield from _outputs(future, address)
            running.update(map(submit, itertools.islice(waiting, 1)))


class ClusterPool(Pool[Item, Output]):
    """An item's outputs arrive together. `work` must pickle."""

    def __init__(
        self,
        work: Callable[[Executor, Item], Iterable[Output]],
        settings: Settings,
        address: str,
        routes: Collection[Route],
    ) -> None:
        super().__init__(work, settings)
        self._address, self._client = address, _connect(address, routes)
        self._setup = self._client.id, settings, routes, _versions(routes)
        self._running: set[Any] = set()
        self.workers = sum(self._client.nthreads().values())

    def submit(self, item: Item) -> None:
        task = functools.partial(_work_there, self._work, item, *self._setup)
        self._running.add(future := self._client.submit(task, key=f"opdiff-{os.urandom(8).hex()}"))
        future.add_done_callback(self._collect)

    def _collect(self, future: Any) -> None:
        self._running.discard(future)
        try:
            for output in [*_outputs(future, self._address), Done()]:
                self._arrived.put(output)
        except BaseException as error:
            self._arrived.put(Done(error))

    def __exit__(self, *exception: object) -> None:
        self._client.close()


def _outputs(future: Any, address: str) -> list[Any]:
    try:
        return list(future.result())
    except (distributed.KilledWorker, distributed.CancelledError) as error:
        raise UsageError(f"the cluster at {address} failed: {one_line(str(error))}") from error


def _connect(address: str, routes: Collection[Route]) -> Any:
    if not installed_version("distributed"):
        raise UsageError('--cluster needs Dask; run pip install "opdiff[cluster]"')
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {one_line(str(error))}") from error
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        for worker, present in client.run(importlib.util.find_spec, "opdiff").items():
            if not present:
                raise UsageError(f"the Dask worker at {worker} does not have opdiff installed")
        for worker, found in client.run(_versions, routes).items():
            _require_same(worker, _versions(routes), found)
    except BaseException as error:
        client.close()
        if isinstance(error, TimeoutError):
            raise UsageError(f"the Dask scheduler at {address} has no worker") from error
        raise
    return client


def _versions(routes: Iterable[Route]) -> dict[str, str]:
    return {"Python": ".".join(platform.python_version_tuple()[:2]), **registry.versions(routes)}


def _require_same(worker: str, wanted: Mapping[str, str], found: Mapping[str, str]) -> None:
    for name, version in wanted.items():
        if found.get(name) != version:
            has = f"{name} {found[name]}" if name in found else f"no {name}"
            raise UsageError(f"the Dask worker at {worker} has {has}, but this run needs {version}")


def _own_sources(jobs: Sequence[Job]) -> list[Source]:
    return list(dict.fromkeys(job.case.source for job in jobs if not job.case.source.plain))


class _SourceFiles:
    """A source's files: a folder whole, or a file with the code, arrays and models beside it."""

    def __init__(self, source: Source) -> None:
        path = Path(source.location).resolve()
        paths = {each for each in path.rglob("*") if each.is_file()} if path.is_dir() else {path}
        if path.suffix == ".py":
            models = (each.suffix for _, each in all_formats([]) if each.reads and not each.is_folder)
            paths.update(
                each for suffix in (*_NEIGHBOURS, *models) for each in path.parent.glob(f"*{suffix}")
            )
        if sum(each.stat().st_size for each in paths) > _LARGEST_SUITE:
            raise UsageError(
                f"{source.location} has more than {_LARGEST_SUITE >> 20} MiB to send to the cluster"
            )
        # The name of the folder around it may be the name of its suite.
        base = path.parent.parent
        self.entry = path.relative_to(base)
        self.files = {each.relative_to(base): each.read_bytes() for each in sorted(paths)}
        self.digest = hashlib.sha256(
            repr(list(self.files)).encode() + b"".join(self.files.values())
        ).hexdigest()

    def unpack(self, source: Source) -> Source:
        root = forkserver.shared().folder / self.digest
        for name, content in self.files.items():
            if not (root / name).exists():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(root / name, content)
        return replace(source, location=str(root / self.entry))


def _held(files: _SourceFiles) -> _SourceFiles:
    return files


_own = threading.local()
_preloading = threading.Lock()
_runs: dict[str, str] = {}


def _run_there(
    run: str,
    jobs: Sequence[Job],
    settings: Settings,
    after: Hook | None,
    routes: Collection[Route],
    wanted: Mapping[str, str],
    *bundled: _SourceFiles,
) -> list[Result]:
    executor = _executor_there(run, settings, routes, wanted)
    moved = {source: files.unpack(source) for source, files in zip(_own_sources(jobs), bundled, strict=True)}
    jobs = [
        replace(job, case=replace(job.case, source=moved.get(job.case.source, job.case.source)))
        for job in jobs
    ]
    preload([], [job.case.source for job in jobs if job.case.source.plain])
    return list(run_batch(executor, jobs, after))


def _work_there(work: Callable[[Executor, Item], Iterable[Output]], item: Item, *setup: Any) -> list[Output]:
    return list(work(_executor_there(*setup), item))


def _executor_there(
    run: str, settings: Settings, routes: Collection[Route], wanted: Mapping[str, str]
) -> Executor:
    # It may have joined since the run began.
    _require_same(distributed.get_worker().address, wanted, _versions(routes))
    with _preloading:
        if _runs.get("latest") != run:
            _runs["latest"] = run
            builds.forget()
            preload(tools_of(routes))
    # Other workers may share the machine, so each executor takes one thread.
    settings = replace(settings, jobs=default_jobs())
    if getattr(_own, "settings", None) != settings:
        if hasattr(_own, "executor"):
            _own.executor.sandbox.close()
        _own.settings, _own.executor = settings, Executor(settings)
    executor: Executor = _own.executor
    return executor
