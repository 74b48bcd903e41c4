"""Runs a plan: cuts it into batches."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Generator, Sequence

from opdiff.core.model_format import model_format
from opdiff.core.result import Result
from opdiff.engine import executor
from opdiff.engine.batch import Hook, Job, run_batch
from opdiff.engine.plan import Plan
from opdiff.engine.pool import in_parallel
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
    for (slow, _, _), members in sorted(alike.items(), reverse=True, key=lambda item: item[0][0]):
        count = -(-len(members) // (_SLOW_BATCH if slow else min(_BATCH, -(-len(jobs) // workers))))
        edges = [len(members) * part // count for part in range(count + 1)]
        cut.extend(members[start:end] for start, end in itertools.pairwise(edges))
    return cut


def preload(plan: Plan) -> None:
    sources = dict.fromkeys(job.case.source for job in plan.jobs)
    executor.preload(plan.routes, [source for source in sources if source.plain])


def run_plan(plan: Plan, settings: Settings, after: Hook | None = None) -> Generator[Result, None, None]:
    """Yields results as they arrive, once the plan is preloaded. Closing the generator stops the run."""
    return in_parallel(functools.partial(run_batch, after=after), batches(plan.jobs, settings.jobs), settings)
