"""Runs cases with stored answers many to a step, since handing a stage over takes longer than the stage."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar, TypeVarTuple

from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import registry, worker
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.engine.trial import build_trial

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# A pass, or else what came of the run. That stands, so a fault that comes and goes is still reported.
Outcome: TypeAlias = Result | Run | Failure

_ANSWER_AFTER_SECONDS = 0.25


def can_replay(case: CaseRef, target: Target) -> bool:
    """Whether no reference or converter has to run, and nothing is gained by a pack."""
    route = (
        registry.route(case.info.formats[0], registry.for_case(target, case.info))
        if case.info.has_answers
        else None
    )
    return route is not None and not route.converters and not route.packs


def replay(executor: Executor, cases: Sequence[CaseRef], target: Target) -> Iterator[tuple[CaseRef, Outcome]]:
    waiting = list(cases)
    while waiting:
        executor.sandbox.replace_if_grown()
        try:
            outcomes = executor.call(_replay_some, waiting, target, executor.settings, stage=Stage.BUILD)
        except Failure as failure:
            # The passes before it were lost with the worker, and run again.
            yield waiting.pop(executor.sandbox.position), failure
            continue
        if isinstance(outcomes[-1], Failure):
            outcomes[-1] = executor.sandbox.with_log(outcomes[-1])
        yield from zip(waiting, outcomes, strict=False)
        del waiting[: len(outcomes)]


# The rest runs in the worker.


def _replay_some(cases: Sequence[CaseRef], target: Target, settings: Settings) -> list[Outcome]:
    """Stops after the first that does not pass, so that the log is that case's."""
    executor = Executor(settings)
    executor.call = _call_here
    outcomes: list[Outcome] = []
    deadline = time.monotonic() + _ANSWER_AFTER_SECONDS
    for position, case in enumerate(cases):
        worker.move_on_to(position)
        try:
            outcomes.append(worker.attempt(Stage.COMPARE, _replay_one, executor, case, target))
        except Failure as failure:
            outcomes.append(replace(failure))
        if not isinstance(outcomes[-1], Result) or time.monotonic() > deadline:
            break
    return outcomes


def _replay_one(executor: Executor, case: CaseRef, target: Target) -> Outcome:
    evaluation = evaluate(executor, build_trial(executor, case), target)
    result = evaluation.result()
    return result if result.verdict is Verdict.PASS else evaluation.outcome


def _call_here(
    function: Callable[[*Arguments], T], *arguments: *Arguments, stage: Stage = Stage.COMPARE
) -> T:
    worker.announce(stage, worker.OURSELVES, slow=True)
    try:
        return worker.attempt(stage, function, *arguments)
    finally:
        worker.announce(Stage.COMPARE, worker.OURSELVES, slow=True)
