"""Runs a few cases on their targets in one executor, building each and running its reference once."""

import functools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from opdiff.core.errors import UsageError
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import first_pass, packs, registry, steps, timing
from opdiff.engine.evaluation import failed, result_of
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure, raised
from opdiff.engine.first_pass import Mismatch, Ready
from opdiff.engine.sandbox import Overdue
from opdiff.engine.steps import CaseRef
from opdiff.engine.suspect import with_suspect
from opdiff.engine.timing import Pace, profile
from opdiff.engine.trial import Trial

T = TypeVar("T")

_log = logging.getLogger(__name__)

# In seconds. No stage of one case counts as slow before this.
LEAST_PATIENCE = 4.0
# A death elsewhere may be that of a second opinion, which decides nothing.
_DECISIVE_STAGES = (Stage.CONVERT, Stage.LOAD, Stage.RUN, Stage.BUDGET)


class Hook(Protocol):
    """Adds to the results that it `wants`, if they have a trial. It must pickle, for a cluster."""

    def wants(self, result: Result) -> bool: ...

    def __call__(self, executor: Executor, trial: Trial, target: Target, result: Result) -> Result: ...


@dataclass(frozen=True, slots=True)
class Job:
    case: CaseRef
    targets: tuple[Target, ...]


@dataclass
class Postponing:
    """A job that falls far behind the run's pace is handed to `put_last`, to run again without any."""

    put_last: Callable[[Job], None]
    in_packs: Pace = field(default_factory=lambda: Pace(2 * LEAST_PATIENCE))
    alone: Pace = field(default_factory=lambda: Pace(LEAST_PATIENCE))


def run_batch(
    executor: Executor, jobs: Sequence[Job], after: Hook | None = None, slow: Postponing | None = None
) -> Iterator[Result]:
    _log.info("running %d cases from %s on", len(jobs), jobs[0].case.info.id)
    for job in (job for job in jobs if job.case.is_script):
        executor.sandbox.replace_if_grown()
        yield from (_run_script(executor, job.case, target) for target in job.targets)
    by_case = {id(job.case): job for job in jobs if not job.case.is_script}
    cases = [job.case for job in by_case.values()]
    packing = executor.settings.pack and any(
        packs.may_pack(job.case, target) for job in by_case.values() for target in job.targets
    )
    held: list[tuple[Job, Ready]] = []
    held_bytes = 0
    for case, ready in first_pass.each(executor, first_pass.prepare, cases, packing and len(cases) > 1):
        job = by_case[id(case)]
        if isinstance(ready, Failure):
            yield from (unbuilt(case, target, ready) for target in job.targets)
            continue
        profile.cached.setdefault(case.info.id, ready.was_cached)
        held.append((job, ready))
        if (held_bytes := held_bytes + ready.size) > first_pass.MOST_HELD_BYTES:
            yield from _run_trials(executor, held, after, slow)
            held, held_bytes = [], 0
    yield from _run_trials(executor, held, after, slow)


def unbuilt(case: CaseRef, target: Target, failure: Failure) -> Result:
    result = failed(case.info, target, failure)
    rejection = failure.verdict is Verdict.INVALID and (failure.rejected or failure.stage is Stage.REFERENCE)
    return replace(result, declared=True, log="") if rejection and case.info.rejected else result


def _run_script(executor: Executor, case: CaseRef, target: Target) -> Result:
    effective = registry.for_case(target, case.info)
    try:
        executor.call(steps.run_script, case.source, case.info.id, effective)
    except Failure as failure:
        return failed(case.info, target, failure)
    return result_of(case.info, target, Verdict.PASS, Stage.COMPARE, rule="the test's own assertions")


def _run_trials(
    executor: Executor, held: Sequence[tuple[Job, Ready]], after: Hook | None, slow: Postponing | None
) -> Iterator[Result]:
    for target in dict.fromkeys(target for job, _ in held for target in job.targets):
        members = [(job.case, ready) for job, ready in held if target in job.targets]
        rest = {case.info.id: case for case, _ in members}
        in_packs = packs.passes(executor, members if executor.settings.pack else (), target)
        for result in _at_pace(executor, slow.in_packs if slow else None, in_packs):
            yield _followed_up(executor, rest.pop(result.case), target, after, result)
        alone = first_pass.each(
            executor,
            first_pass.run_alone,
            list(rest.values()),
            target,
            is_final=functools.partial(_is_final, after),
        )
        for case, outcome in _at_pace(executor, slow.alone if slow else None, alone):
            if slow and isinstance(outcome, Overdue):
                _log.info("%s on %s is put last, since %s", case.info.id, target, outcome)
                slow.put_last(Job(case, (target,)))
            else:
                yield _followed_up(executor, case, target, after, outcome)
    if held and executor.sandbox.has_worker:
        with suppress(Failure):
            executor.call(first_pass.release, [(job.case.source, job.case.info.id) for job, _ in held])


def _at_pace(executor: Executor, pace: Pace | None, steps: Iterator[T]) -> Iterator[T]:
    """Only these steps are held to it, and not what is done with their outcomes."""
    while True:
        executor.sandbox.pace = pace
        try:
            outcome = next(steps)
        except StopIteration:
            return
        finally:
            executor.sandbox.pace = None
        yield outcome


def _is_final(after: Hook | None, outcome: object) -> bool:
    return isinstance(outcome, Result) and not (after and after.wants(outcome))


def _followed_up(
    executor: Executor,
    case: CaseRef,
    target: Target,
    after: Hook | None,
    outcome: Result | Mismatch | Failure,
) -> Result:
    """From here on each stage is a step of its own, since a diagnosis crashes targets on purpose."""
    if isinstance(outcome, Result) and _is_final(after, outcome):
        return outcome
    try:
        known = outcome.trial if isinstance(outcome, Mismatch) else None
        trial = known or executor.call(first_pass.trial_of, case, executor.settings)
    except Failure as failure:
        return outcome if isinstance(outcome, Result) else unbuilt(case, target, failure)
    try:
        with _diagnosing(executor):
            result = (
                outcome if isinstance(outcome, Result) else _settled(executor, case, trial, target, outcome)
            )
            return after(executor, trial, target, result) if after and after.wants(result) else result
    except UsageError:
        raise
    except Exception as error:
        return failed(trial.info, target, raised(Verdict.INTERNAL, Stage.COMPARE, error))


def _settled(
    executor: Executor, case: CaseRef, trial: Trial, target: Target, outcome: Mismatch | Failure
) -> Result:
    ran = (
        outcome.run
        if isinstance(outcome, Mismatch)
        else outcome
        if outcome.stage in _DECISIVE_STAGES
        else None
    )
    evaluation = first_pass.evaluate_alone(executor, case, trial, target, ran)
    result = with_suspect(executor, evaluation) if executor.settings.suspects else evaluation.result()
    return first_pass.with_digest(result, case, trial)


@contextmanager
def _diagnosing(executor: Executor) -> Iterator[None]:
    executor.sandbox.purpose, since = timing.DIAGNOSE, time.thread_time()
    try:
        yield
    finally:
        executor.sandbox.purpose = ""
        profile.add((timing.DIAGNOSE, timing.OURSELVES), time.thread_time() - since)
