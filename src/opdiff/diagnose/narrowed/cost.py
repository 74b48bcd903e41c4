"""What fewer bits cost on one target, end to end, and the verdicts that follow from that."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from opdiff.core.case import Call
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.result import Culprit, QuantizationCost, Result, Stage, Suspect, Verdict
from opdiff.core.tensors import Tensors, is_float
from opdiff.diagnose.narrowed import layers, lost, outputs
from opdiff.diagnose.narrowed.lost import Loss, Narrowing, Samples
from opdiff.diagnose.request import Request
from opdiff.engine import expect, registry
from opdiff.engine.evaluation import Evaluation, evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial, prepare
from opdiff.judge.loss import LOST_BELOW, tallies

_log = logging.getLogger(__name__)

LOST = "lost answer"
SAMPLES_BY_LAYER = 8
# The notes of a search that a lost answer makes beside the point.
_MOOT = ("judged operator by operator", "no part of the model fails", "on the way to")
# In dB. Two right implementations round differently, but neither loses a whole bit more than the other.
MOST_EXTRA_LOSS = 6.0


def _half_type(model: Model, converted: Model) -> str | None:
    """Runs in a worker."""
    narrow = expect.added_narrow_tensors(model, converted)
    return narrow.dtype if narrow else None


def _as_floats(calls: list[Tensors]) -> list[Tensors]:
    return [
        {name: value.astype(np.float64) for name, value in each.items() if value.dtype.kind != "O"}
        for each in calls
    ]


class Cost:
    """Every method may raise Failure."""

    def __init__(self, executor: Executor, request: Request, evaluation: Evaluation) -> None:
        self._executor, self._request, self._evaluation = executor, request, evaluation
        self._trial, self._target, self._model = (
            evaluation.trial,
            evaluation.target,
            evaluation.trial.program.model,
        )
        self._judged = evaluation
        self._saturation = ""
        self._shown: Loss | None = None
        # Of the last `is_like_the_references`.
        self.comparison = "its answer is lost anyway"

    @cached_property
    def model_is_quantized(self) -> bool:
        return self._executor.call(layers.is_quantized, self._model)

    @cached_property
    def narrowing(self) -> Narrowing:
        trial, target, executor = self._trial, self._target, self._executor
        start, half = trial.start_for(target), registry.runtime(target).precision(target)
        if trial.program.against and not half:
            half = executor.call(_half_type, self._model, start)
        if not (target.quantized_mode or trial.program.against) or self.model_is_quantized:
            return Narrowing(half=half)
        if target.quantized_mode and not executor.call(layers.is_quantized, start):
            try:
                start = executor.convert(executor.pieces(start, target)[0], target, trial.calibration)
            except Failure as failure:
                _log.info("%s has no quantized copy to look into: %s", target, failure)
        return Narrowing(start if executor.call(layers.is_quantized, start) else None, half)

    def without_saturation(self) -> Evaluation:
        """The evaluation to judge the kernels by: with a runtime's documented saturation off, if it shows."""
        run, target = self._evaluation.outcome, self._target
        start = self._trial.start_for(target)
        other = registry.runtime(target).without_saturation(start, target)
        if other and isinstance(run, Run) and (self.model_is_quantized or self.narrowing.copy):
            exact = self._executor.run(start, other[0], self._trial.program.calls, self._trial.calibration)
            pairs = (
                (a[name], b[name]) for a, b in zip(run.outputs, exact.outputs, strict=True) for name in a
            )
            if any(not np.array_equal(a, b, equal_nan=is_float(a.dtype)) for a, b in pairs):
                self._saturation = other[1]
                self._judged = evaluate(self._executor, self._trial, other[0], ran=exact, settle=False)
        return self._judged

    @cached_property
    def _groups(self) -> list[Samples]:
        """The calls, and then the calibration samples. Empty if the target did not answer."""
        trial, run = self._trial, self._evaluation.outcome
        if not isinstance(run, Run):
            return []
        program, groups = trial.program, [Samples(trial.program.calls, trial.outputs, run.outputs)]
        if calls := tuple(Call(sample, program.calls[0].entry) for sample in program.calibration):
            exact = prepare(self._executor, trial.info, replace(program, calls=calls)).outputs
            got = self._executor.run(trial.start_for(self._target), self._target, calls, trial.calibration)
            groups.append(Samples(calls, exact, got.outputs))
        return groups

    @cached_property
    def _costs(self) -> tuple[QuantizationCost, ...]:
        exact = [each for group in self._groups for each in group.exact]
        found = tallies(exact, [each for group in self._groups for each in group.narrowed])
        return tuple(cost for name, tally in found.items() if (cost := tally.cost(name)))

    def samples_by_layer(self) -> list[Call]:
        """Of one entry point. One is enough for a costly model, unless a mix must be confirmed."""
        program, entry = self._trial.program, self._trial.program.calls[0].entry
        calls = [*program.calls, *(Call(sample, entry) for sample in program.calibration)]
        most = 1 if self._judged.unsettled and self.unmet() is None else SAMPLES_BY_LAYER
        worst = self._judged.result().difference if most > 1 else None
        first = [calls.pop(worst.call)] if worst and calls[worst.call].entry == entry else []
        return [Call(call.inputs, entry) for call in (*first, *calls) if call.entry == entry][:most]

    def unmet(self) -> float | None:
        """The SQNR that was asked for, if an output falls short of it."""
        least = self._request.min_sqnr
        return least if least is not None and any(cost.sqnr < least for cost in self._costs) else None

    @cached_property
    def _loss(self) -> Loss | None:
        asked = self._request.min_sqnr is not None or self._executor.settings.tolerance
        if asked or not self._groups or not (self.narrowing or self._saturation):
            return None
        return lost.find_loss(self._executor, self._model, self.narrowing, self._groups)

    def is_lost(self) -> bool:
        return self._loss is not None and not self._is_only_faint(self._loss)

    def _is_only_faint(self, loss: Loss) -> bool:
        """Noise holds nothing for a detector to find."""
        return loss.faint and not loss.explained and not (self._request.inputs or self._request.calibration)

    def is_like_the_references(self) -> bool:
        """Whether the target loses about as much as the reference does on the same narrowed model."""
        trial, run, executor = self._trial, self._judged.outcome, self._executor
        assert isinstance(run, Run)
        calls, copy = trial.program.calls, self.narrowing.copy or trial.start_for(self._target)
        reference = model_format(copy.format).reference
        plain = [Call(call.inputs, call.entry) for call in calls]
        try:
            if self.model_is_quantized and not self.narrowing.half:
                exact = [executor.call(outputs.without_rounding, self._model, each) for each in plain]
                own = trial.outputs
            elif not (trial.program.against or self.narrowing.copy):
                return False
            elif reference:
                exact, own = trial.outputs, executor.run(copy, reference, calls).outputs
            else:
                exact = trial.outputs
                own = [executor.call(outputs.operator_by_operator, copy, each) for each in plain]
        except Failure as failure:
            _log.info("the reference does not run the narrowed model: %s", failure)
            return False
        theirs, ours = (tallies(_as_floats(exact), _as_floats(each)) for each in (run.outputs, own))
        figures = [(tally.sqnr, ours[name].sqnr) for name, tally in theirs.items() if name in ours]
        if not figures or run.outputs[0].keys() != trial.outputs[0].keys():
            return False
        got, right = min(figures, key=lambda pair: pair[0] - pair[1])
        self.comparison = (
            f"end to end the target has {got:.1f} dB where the reference kernels have {right:.1f} dB"
        )
        difference = self._judged.result().difference
        return got >= right - MOST_EXTRA_LOSS and bool(difference and difference.symptom == "values")

    def judged(self, result: Result) -> Result:
        """With the cost, and as a mismatch if that is too high."""
        least = self._request.min_sqnr
        if result.stage is not Stage.COMPARE or not (self.narrowing or self._saturation or least is not None):
            return result
        result = replace(result, quantization=self._costs)
        if self._saturation:
            note = (
                f"its 8-bit kernels saturate on this processor, so they were judged with {self._saturation}"
            )
            result = replace(
                result, notes=(*result.notes, f"{note}, which avoids that; the SQNR is without it")
            )
        if least is not None:
            return self._gated(result, least)
        if (loss := self._loss) is None:
            return result
        if self._is_only_faint(loss):
            message = (
                f"on generated inputs, {loss.difference.output} is below two steps of 8 bits; give --inputs"
            )
            return replace(result, verdict=Verdict.INCONCLUSIVE, message=message) if result.ok else result
        if result.verdict is Verdict.MISMATCH and not loss.explained:
            return result
        self._shown, why = loss, next((f"; {_said(each)}" for each in loss.causes), "")
        is_a_call = any(loss.call is call for call in self._trial.program.calls)
        difference = loss.difference if is_a_call else replace(loss.difference, call=0)
        result = self._failed(result, f"{loss.message}{why}", LOST, loss.causes if loss.explained else ())
        advice = f"--min-sqnr DB moves the line of {LOST_BELOW:.0f} dB" + (
            ", and says which layers to keep in float" if self.narrowing.copy else ""
        )
        return replace(result, difference=difference, advice=result.advice or advice)

    def _failed(self, result: Result, message: str, rule: str, causes: Sequence[Culprit]) -> Result:
        converted = not self._saturation and bool(self.narrowing.copy or self._trial.program.against)
        named = {cause.nodes for cause in causes}
        others = (each for each in result.culprits if each.nodes not in named)
        result = replace(
            result, verdict=Verdict.MISMATCH, message=message, rule=rule, culprits=(*causes, *others)
        )
        suspect: Suspect = result.suspect or ("converter" if converted else "runtime")
        notes = tuple(note for note in result.notes if not note.startswith(_MOOT))
        return replace(result, suspect=suspect, budget_used=None, sensitivity=None, notes=notes)

    def _gated(self, result: Result, least: float) -> Result:
        worst = min(result.quantization, key=lambda cost: cost.sqnr, default=None)
        if result.verdict not in (Verdict.PASS, Verdict.INCONCLUSIVE):
            return result
        if worst is None:
            message = "--min-sqnr cannot be applied: no float output has any signal"
            return replace(result, verdict=Verdict.INCONCLUSIVE, message=message)
        if worst.sqnr >= least:
            return result
        found = lost.causes(self._executor, self._model, self.narrowing, self._trial.program.calls[0])
        causes = [each.culprit for each in found if each.certain]
        message = f"{worst.output}: SQNR is {worst.sqnr:.1f} dB, below --min-sqnr {least:g}"
        result = self._failed(
            result, message + next((f"; {_said(c)}" for c in causes), ""), "--min-sqnr", causes
        )
        return replace(result, advice=_advice_on_mix(result, least))

    def showing_the_loss(self) -> Trial:
        """The trial, under a tolerance that a lost answer breaks though its budget may not."""
        if (loss := self._shown) is None:
            return self._trial
        call = replace(loss.call, tolerance=loss.tolerance)
        group = next(each for each in self._groups if any(loss.call is one for one in each.calls))
        count = len(self._trial.program.calls)
        program = replace(
            self._trial.program, calls=(call,) * count, calibration=tuple(self._trial.calibration())
        )
        return Trial(self._trial.info, program, [group.exact[loss.difference.call]] * count)


def _said(cause: Culprit) -> str:
    return (
        cause.message if cause.ops == ("input",) else f"at {cause.nodes[0]} ({cause.ops[0]}), {cause.message}"
    )


def _advice_on_mix(result: Result, least: float) -> str:
    if (mix := result.keep_in_float) is None:
        return ""
    if mix.sqnr < least:
        return f"with every layer in float, a run on the reference kernels gave only {mix.sqnr:.1f} dB"
    share = f"{len(mix.nodes)} of {len(result.losses)} layers"
    confirmed = f"that mix gave {mix.sqnr:.1f} dB on the reference kernels"
    return f"keep {', '.join(mix.nodes)} in float ({share}): {confirmed}"
