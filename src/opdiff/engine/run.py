"""Runs a plan: cuts it into batches, and leaves what is slow for last."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from opdiff.core.model_format import model_format
from opdiff.core.result import Result
from opdiff.core.target import Target
from opdiff.engine import builds, executor, forkserver, registry, suite_cache
from opdiff.engine.batch import Hook, Job, Postponing, run_batch
from opdiff.engine.executor import Executor
from opdiff.engine.hangs import Hangs
from opdiff.engine.plan import Plan
from opdiff.engine.pool import Pool
from opdiff.engine.settings import Settings

_BATCH = 64
# These never pack and may each take seconds, so large batches would only leave a worker idle at the end.
_SLOW_BATCH = 4


def batches(jobs: Sequence[Job], workers: int) -> list[Sequence[Job]]:
    """Neighbours that could share a pack stay together. The same jobs give the same packs, for the cache."""
    alike: dict[tuple[bool, tuple[str, ...], tuple[str, ...]], list[Job]] = defaultdict(list)
    for job in jobs:
        info = job.case.info
        slow = job.case.is_script or any(model_format(name).slow_cases for name in info.formats)
        alike[slow, info.formats, info.options].append(job)
    cut: list[Sequence[Job]] = []
    # The costly ones go first, so that no worker is still at one when the others are done.
    for (slow, _, _), members in sorted(alike.items(), key=lambda item: (not item[0][0], not item[0][2])):
        count = -(-len(members) // (_SLOW_BATCH if slow else min(_BATCH, -(-len(jobs) // workers))))
        edges = [len(members) * part // count for part in range(count + 1)]
        cut.extend(members[start:end] for start, end in itertools.pairwise(edges))
    return cut


def start_importing(targets: Iterable[Target]) -> None:
    """Their runtimes, while the cases are being found."""
    forkserver.shared().preload(
        name
        for each in map(registry.runtime, targets)
        for name in (*executor.own_modules(each), *each.preload)
    )


def preload(plan: Plan, settings: Settings) -> None:
    """The cache may hold all that the suites, the references and the converters would do."""
    sources = dict.fromkeys(job.case.source for job in plan.jobs)
    plain, tools = [source for source in sources if source.plain], executor.tools_of(plan.routes)
    if not settings.cache:
        executor.preload(tools, plain)
        return
    formats = {name for job in plan.jobs for name in job.case.info.formats}
    runtimes = list(map(registry.runtime, {target for job in plan.jobs for target in job.targets}))
    own = [module for name in formats for module in executor.own_modules(model_format(name))]
    executor.preload(runtimes, own, later=[*plain, *tools, *map(model_format, formats)])
    suite_cache.work_out_builds(formats)
    for route in plan.routes:
        builds.of_routes([route])
        for name in route.converters:
            builds.of_tool(model_format(registry.converter(name).produces))


def run_plan(plan: Plan, settings: Settings, after: Hook | None = None) -> Generator[Result, None, None]:
    """Yields results as they arrive, once the plan is preloaded. Closing the generator stops the run."""
    hangs = Hangs(settings)
    cut = batches((plan.narrowed(lambda *pair: not hangs.has(*pair)) if hangs else plan).jobs, settings.jobs)
    last = [
        Job(job.case, (each,))
        for job in plan.jobs
        if hangs
        for each in job.targets
        if hangs.has(job.case, each)
    ]

    def work(executor: Executor, item: Sequence[Job] | Job) -> Iterator[Result]:
        if isinstance(item, Job):
            return run_batch(executor, [item], after)
        return run_batch(executor, item, after, slow)

    with Pool(work, replace(settings, jobs=max(min(settings.jobs, len(cut) + len(last)), 1))) as pool:
        slow = Postponing(pool.submit)
        for result in pool.outputs_for([*cut, *last]):
            hangs.learn(result)
            yield result
