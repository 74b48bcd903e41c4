"""Runs a plan: cuts it into batches, and checks what no single case can."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence

from opdiff.core.case import RejectionCount
from opdiff.core.model import Format
from opdiff.core.result import Result, Stage, Verdict
from opdiff.engine import lab
from opdiff.engine.batch import Hook, Job, run_batch
from opdiff.engine.lanes import in_labs
from opdiff.engine.plan import Plan
from opdiff.engine.settings import Settings

_BATCH = 64
# These never pack and may each take seconds, so large batches would only leave a worker idle at the end.
_SLOW_BATCH = 4


def batches(jobs: Sequence[Job], lanes: int) -> list[Sequence[Job]]:
    """Neighbours that could share a pack stay together. The same jobs give the same packs, for the cache."""
    alike: dict[tuple[bool, tuple[str, ...], tuple[str, ...]], list[Job]] = defaultdict(list)
    for job in jobs:
        info = job.case.info
        alike[job.case.is_script or Format.SAVED_MODEL in info.formats, info.formats, info.options].append(
            job
        )
    cut: list[Sequence[Job]] = []
    for (slow, _, _), members in sorted(alike.items(), reverse=True, key=lambda item: item[0][0]):
        count = -(-len(members) // (_SLOW_BATCH if slow else min(_BATCH, -(-len(jobs) // lanes))))
        edges = [len(members) * part // count for part in range(count + 1)]
        cut.extend(members[start:end] for start, end in itertools.pairwise(edges))
    return cut


def preload(plan: Plan) -> None:
    sources = dict.fromkeys(job.case.source for job in plan.jobs)
    lab.preload(plan.routes, [source for source in sources if source.plain])


def run_plan(plan: Plan, settings: Settings, after: Hook | None = None) -> Generator[Result, None, None]:
    """Yields results as they arrive. Closing the generator stops the run."""
    preload(plan)
    return in_labs(functools.partial(run_batch, after=after), batches(plan.jobs, settings.jobs), settings)


def miscounted_rejections(jobs: Sequence[Job], results: Sequence[Result]) -> Iterator[Result]:
    """A result for each group that ran whole without the declared number of rejections."""
    counts = {
        job.case.info.id: count for job in jobs if isinstance(count := job.case.info.rejected, RejectionCount)
    }
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.case in counts:
            groups[counts[result.case].group, result.target].append(result)
    for (group, target), members in groups.items():
        first = members[0]
        size, expected = counts[first.case].size, counts[first.case].expected
        rejected = sum(each.verdict is Verdict.INVALID for each in members)
        # With none expected, each rejection is a finding already.
        if expected and len(members) == size and rejected != expected:
            message = (
                f"the suite declares that the reference rejects {expected} cases, but it rejects {rejected}"
            )
            yield Result(
                f"{group}[rejections]",
                first.suite,
                target,
                Verdict.INVALID,
                Stage.REFERENCE,
                message,
                source=first.source,
            )
