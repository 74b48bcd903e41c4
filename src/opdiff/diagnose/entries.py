"""Keeps an entry point that cannot be converted or loaded from stopping the others."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from opdiff.core.case import Program
from opdiff.core.model import Model, Signature
from opdiff.core.model_format import model_format
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial, prepare


def for_the_reference(model: Model, wanted: Sequence[Signature]) -> tuple[tuple[Signature, ...], Model]:
    """Those that it can load, and the model with a note on each other. All, if it can load none."""
    foreign = model_format(model.format).foreign_operators(model) if len(wanted) > 1 else {}
    if not (kept := tuple(each for each in wanted if each.name not in foreign)):
        return tuple(wanted), model
    notes = (
        f"left out: the entry point {entry!r} is not called, since the reference lacks {foreign[entry]}"
        for entry in (each.name for each in wanted)
        if entry in foreign
    )
    return kept, replace(model, notes=(*model.notes, *notes))


def without_unused_foreign(model: Model, used: Sequence[Signature]) -> Model:
    """A runtime loads all of a file, and so would stop at an operator that no call reaches."""
    own, symbols = model_format(model.format), {each.symbol for each in used}
    foreign = own.foreign_operators(model) if len(model.signatures) > len(used) else {}
    unused = [each for each in model.signatures if each.name in foreign and each.symbol not in symbols]
    if not unused:
        return model
    return own.with_only(model, [each for each in model.signatures if each not in unused])


def _with_only(program: Program, entries: Collection[str]) -> Program:
    """Runs in a worker."""
    model, *against = (
        model_format(each.format).with_only(each, [own for own in each.signatures if own.name in entries])
        for each in (program.model, *program.against)
    )
    calls = tuple(call for call in program.calls if call.entry in entries)
    return replace(program, model=model, against=tuple(against), calls=calls)


def with_the_others(
    executor: Executor, trial: Trial, target: Target, result: Result, check: Callable[[Trial], Result]
) -> Result:
    """After a refusal of the whole, the entry points that the target takes are checked without the rest."""
    entries = list(dict.fromkeys(call.entry for call in trial.program.calls))
    refused = result.verdict in (Verdict.UNSUPPORTED, Verdict.ERROR) and result.stage is not Stage.BUDGET
    if not refused or len(entries) < 2:
        return result
    try:
        stopped = [entry for entry in entries if not _runs_alone(executor, trial, target, entry)]
        if not 0 < len(stopped) < len(entries):
            return result
        others = [entry for entry in entries if entry not in stopped]
        rest = check(prepare(executor, trial.info, executor.call(_with_only, trial.program, others)))
    except Failure as failure:
        return replace(result, notes=(*result.notes, f"no entry point was tried alone: {failure.message}"))
    why = f"in the entry point {_listed(stopped)}: {result.message}"
    if rest.verdict in (Verdict.MISMATCH, Verdict.CRASH):
        return replace(rest, notes=(*rest.notes, f"{result.verdict} {why}"))
    note = f"the verdict on {_listed(others)} alone is {rest.verdict}"
    return replace(result, message=why, notes=(*result.notes, note))


def _runs_alone(executor: Executor, trial: Trial, target: Target, entry: str) -> bool:
    alone = replace(trial, program=executor.call(_with_only, trial.program, [entry]))
    try:
        executor.run(alone.start_for(target), target, alone.program.calls, alone.calibration)
    except Failure:
        return False
    return True


def _listed(entries: Sequence[str]) -> str:
    return ", ".join(map(repr, entries))
