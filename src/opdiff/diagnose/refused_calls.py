"""Keeps a call that a target refuses from hiding what the others show."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial


def with_the_others(
    executor: Executor,
    trial: Trial,
    target: Target,
    result: Result,
    variations: Mapping[int, str],
    check: Callable[[Trial, Mapping[int, str]], Result],
) -> Result:
    """`variations` say, by their numbers, how calls differ from the example."""
    if not variations or result.stage is not Stage.RUN or result.verdict is Verdict.CRASH:
        return result
    calls, kept, refused = trial.program.calls, list[int](), list[int]()
    has_state = any(spec.is_state for spec in trial.program.model.signature().inputs)
    for at, call in enumerate(calls):
        try:
            executor.run(trial.start_for(target), target, [call], trial.calibration)
            kept += [] if refused and has_state else [at]
        except Failure:
            if at not in variations:
                return result
            refused.append(at)
    if not refused:
        return result
    program = replace(trial.program, calls=tuple(calls[at] for at in kept))
    rest = Trial(trial.info, program, [trial.outputs[at] for at in kept], trial.reference, trial.notes)
    found = check(rest, {new: variations[at] for new, at in enumerate(kept) if at in variations})
    if found.verdict in (Verdict.MISMATCH, Verdict.CRASH):
        note = f"{result.verdict} with {variations[refused[0]]}: {result.message}"
        return replace(found, notes=(*found.notes, note))
    passes = ", though the example passes" if found.verdict is Verdict.PASS else ""
    return replace(result, message=f"with {variations[refused[0]]}{passes}: {result.message}")
