"""A worker builds, runs and judges many cases to a step, since handing a stage over takes longer than most.

It holds a batch's trials between steps. After a death the next worker makes them again, as they are needed.
"""

import functools
import gc
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from opdiff.core.model_format import PackTraits
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import case_cache, packing, registry, steps, timing, worker
from opdiff.engine.case_cache import CachedCase
from opdiff.engine.evaluation import Evaluation, evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.engine.trial import Trial

T = TypeVar("T")

MOST_HELD_BYTES = 32 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
# So often the parent looks at what a worker has grown to.
ANSWER_AFTER_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Ready:
    """What the parent knows of a trial. `dtypes` are those of its inputs."""

    size: int
    was_cached: bool
    traits: PackTraits | None
    ops: tuple[str, ...]
    dtypes: list[str]


@dataclass(frozen=True, slots=True)
class Mismatch:
    """With the run that showed it. That stands, so a fault that comes and goes is still reported."""

    trial: Trial
    run: Run


def each(
    executor: Executor,
    step: Callable[..., T],
    cases: Sequence[CaseRef],
    *arguments: Any,
    is_final: Callable[[T | Failure], bool] | None = None,
) -> Iterator[tuple[CaseRef, T | Failure]]:
    """Takes the step for each case in the worker. A death or a hang is the failure of the case it came at.

    An outcome that `is_final` comes at once, while the worker goes on. With any other, the worker is free.
    """
    waiting = deque(cases)
    while waiting:
        executor.sandbox.replace_if_grown()
        later: list[tuple[CaseRef, T | Failure]] = []
        request = step, [*waiting], executor.settings, arguments, is_final, ANSWER_AFTER_SECONDS
        try:
            for outcome in executor.sandbox.stream(_some, *request):
                if is_final and is_final(outcome):
                    yield waiting.popleft(), outcome
                else:
                    later.append((waiting.popleft(), outcome))
        except Failure as failure:
            later.append((waiting.popleft(), failure))
        yield from later


def evaluate_alone(
    executor: Executor, case: CaseRef, trial: Trial, target: Target, ran: Run | Failure | None = None
) -> Evaluation:
    # A suite's check is written for the conversion that the suite asked for.
    inspects = case.inspects and target.quantized_mode in (None, *case.info.options)
    inspect = functools.partial(steps.inspect, case.source, case.info.id)
    return evaluate(executor, trial, target, ran=ran, inspect=inspect if inspects else None)


def with_digest(result: Result, case: CaseRef, trial: Trial) -> Result:
    return replace(result, digest=trial.program.digest()) if case.source.is_code else result


# The rest runs in the worker.

_held: dict[tuple[object, str], CachedCase] = {}
_held_bytes = 0
_own: Executor | None = None


def _executor(settings: Settings) -> Executor:
    """A worker serves one run."""
    global _own
    if _own is None:
        # Small cases make many objects and little garbage.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        _own = Executor(settings)
        _own.call = worker.call_here
    return _own


def _hold(executor: Executor, case: CaseRef) -> CachedCase:
    if (key := (case.source, case.info.id)) not in _held:
        _held[key] = CachedCase(executor, case)
    return _held[key]


def release(cases: Sequence[tuple[object, str]]) -> None:
    global _held_bytes
    _held_bytes = 0
    for key in cases:
        if held := _held.pop(key, None):
            held.save()


def _some(
    step: Callable[..., T],
    cases: Sequence[CaseRef],
    settings: Settings,
    arguments: tuple[Any, ...],
    is_final: Callable[[T | Failure], bool] | None,
    seconds: float,
) -> T | Failure:
    """Reports each outcome but the last, which may be large."""
    deadline, waiting = time.monotonic() + seconds, deque(cases)
    while True:
        outcome: T | Failure
        try:
            outcome = worker.attempt(Stage.COMPARE, step, _executor(settings), waiting.popleft(), *arguments)
        except Failure as failure:
            outcome = replace(failure)
        is_full = isinstance(outcome, Ready) and _held_bytes > MOST_HELD_BYTES
        if not waiting or is_full or (is_final and not is_final(outcome)) or time.monotonic() > deadline:
            return outcome
        worker.report(outcome)
        worker.announce(Stage.COMPARE, timing.OURSELVES, slow=True)


def prepare(executor: Executor, case: CaseRef, may_pack: bool) -> Ready:
    global _held_bytes
    held = _hold(executor, case)
    try:
        trial = held.trial
    except Failure:
        _held.pop((case.source, case.info.id)).save()
        raise
    if may_pack and trial.traits is None:
        trial.traits = executor.call(packing.traits_of, trial)
    model, size = trial.program.model, _size(trial)
    _held_bytes += size
    traits = trial.traits[0] if trial.traits else None
    return Ready(size, held.was_cached, traits, model.ops, [spec.dtype for spec in model.signature().inputs])


def _size(trial: Trial) -> int:
    tensors = [*trial.outputs, *(call.inputs for call in trial.program.calls)]
    models = [trial.program.model, *trial.program.against]
    stored = sum(len(model.content) for model in models if isinstance(model.content, bytes))
    return stored + sum(array.nbytes for each in tensors for array in each.values())


def ops_of(executor: Executor, case: CaseRef) -> tuple[str, ...]:
    held = CachedCase(executor, case)
    try:
        return held.program().model.ops
    finally:
        held.save()


def check_reference(executor: Executor, case: CaseRef) -> None:
    """Raises Failure if the case cannot be built and answered."""
    held = CachedCase(executor, case)
    try:
        _ = held.trial
    finally:
        held.save()


def trial_of(case: CaseRef, settings: Settings) -> Trial:
    held = _hold(_executor(settings), case)
    trial = held.trial
    # What follows may end this worker.
    held.save()
    return trial


def run_alone(executor: Executor, case: CaseRef, target: Target) -> Result | Mismatch:
    held = _hold(executor, case)
    trial = held.trial
    with held.working():
        evaluation = evaluate_alone(executor, case, trial, target)
    result = evaluation.result()
    held.save()
    if result.verdict is Verdict.MISMATCH and isinstance(evaluation.outcome, Run):
        return Mismatch(trial, evaluation.outcome)
    return with_digest(result, case, trial)


def run_pack(cases: Sequence[CaseRef], target: Target, settings: Settings) -> list[Result]:
    """The results of those that pass."""
    executor, passes = _executor(settings), []
    members = [_hold(executor, case) for case in cases]
    trials = [each.trial for each in members]
    runs = packing.run_together(
        executor, trials, registry.for_case(target, trials[0].info), case_cache.merged(members)
    )
    for case, held, run in zip(cases, members, runs, strict=True):
        with held.working():
            result = evaluate(executor, held.trial, target, ran=run).result()
        held.save()
        if result.verdict is Verdict.PASS:
            passes.append(with_digest(result, case, held.trial))
    return passes
