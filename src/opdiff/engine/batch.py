"""Runs a few cases on their targets in one executor, building each and running its reference once."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from opdiff.core.errors import UsageError
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import registry, steps
from opdiff.engine.evaluation import evaluate, failed, result_of
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure, raised
from opdiff.engine.packs import Packer
from opdiff.engine.replay import Outcome, can_replay, replay
from opdiff.engine.steps import CaseRef
from opdiff.engine.suspect import with_suspect
from opdiff.engine.trial import Trial, build_trial

# Sees each result that has a trial, except a replayed pass, and returns it with whatever it adds.
# It must pickle, for a cluster.
Hook: TypeAlias = Callable[[Executor, Trial, Target, Result], Result]

_log = logging.getLogger(__name__)

_HELD_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Job:
    case: CaseRef
    targets: tuple[Target, ...]


def run_batch(executor: Executor, jobs: Sequence[Job], after: Hook | None = None) -> Iterator[Result]:
    _log.info("running %d cases from %s on", len(jobs), jobs[0].case.info.id)
    stepwise = []
    replayed: dict[Target, list[CaseRef]] = defaultdict(list)
    for job in jobs:
        # Several targets share one build and one budget.
        if len(job.targets) == 1 and can_replay(job.case, job.targets[0]):
            replayed[job.targets[0]].append(job.case)
        else:
            stepwise.append(job)
    for target, cases in replayed.items():
        for case, outcome in replay(executor, cases, target):
            yield (
                outcome
                if isinstance(outcome, Result)
                else _followed_up(executor, case, target, after, outcome)
            )
    yield from _run_stepwise(executor, stepwise, after)


def _run_stepwise(executor: Executor, jobs: Sequence[Job], after: Hook | None) -> Iterator[Result]:
    held: list[tuple[Job, Trial]] = []
    held_bytes = 0
    for job in jobs:
        executor.sandbox.replace_if_grown()
        if job.case.is_script:
            yield from (_run_script(executor, job.case, target) for target in job.targets)
            continue
        try:
            trial = build_trial(executor, job.case)
        except Failure as failure:
            yield from (unbuilt(job.case, target, failure) for target in job.targets)
            continue
        held.append((job, trial))
        held_bytes += _size(trial)
        if held_bytes > _HELD_BYTES:
            yield from _run_trials(executor, held, after)
            held, held_bytes = [], 0
    yield from _run_trials(executor, held, after)


def _size(trial: Trial) -> int:
    tensors = [*trial.outputs, *(call.inputs for call in trial.program.calls)]
    models = [trial.program.model, *trial.program.against]
    stored = sum(len(model.content) for model in models if isinstance(model.content, bytes))
    return stored + sum(array.nbytes for each in tensors for array in each.values())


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


def _followed_up(
    executor: Executor, case: CaseRef, target: Target, after: Hook | None, outcome: Outcome
) -> Result:
    try:
        trial = build_trial(executor, case)
    except Failure as failure:
        return unbuilt(case, target, failure)
    return _finished(executor, case, trial, target, after, outcome)


def _run_trials(
    executor: Executor, held: Sequence[tuple[Job, Trial]], after: Hook | None
) -> Iterator[Result]:
    packer = Packer(executor)
    for target in dict.fromkeys(target for job, _ in held for target in job.targets):
        wanted = [(job.case, trial) for job, trial in held if target in job.targets]
        passed = packer.passes([trial for case, trial in wanted if not case.inspects], target)
        for case, trial in wanted:
            yield _finished(executor, case, trial, target, after, passed.get(case.info.id))


def _finished(
    executor: Executor,
    case: CaseRef,
    trial: Trial,
    target: Target,
    after: Hook | None,
    so_far: Outcome | None,
) -> Result:
    try:
        result = so_far if isinstance(so_far, Result) else _run_alone(executor, case, trial, target, so_far)
        if case.source.is_code:
            result = replace(result, digest=trial.program.digest())
        return after(executor, trial, target, result) if after else result
    except UsageError:
        raise
    except Exception as error:
        return failed(trial.info, target, raised(Verdict.INTERNAL, Stage.COMPARE, error))


def _run_alone(
    executor: Executor, case: CaseRef, trial: Trial, target: Target, ran: Run | Failure | None
) -> Result:
    executor.sandbox.replace_if_grown()
    # A suite's check is written for the conversion that the suite asked for.
    inspects = case.inspects and target.quantized_mode in (None, *case.info.options)
    inspect = functools.partial(steps.inspect, case.source, case.info.id)
    evaluation = evaluate(executor, trial, target, ran=ran, inspect=inspect if inspects else None)
    return with_suspect(executor, evaluation) if executor.settings.suspects else evaluation.result()
