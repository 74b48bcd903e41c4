"""Whose fault a mismatch is. The evidence never changes the verdict."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from opdiff.core.expectation import Expectation, Expectations, Tolerance
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.plugins import VIA
from opdiff.core.result import Result, Suspect, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, is_inexact, is_sequence
from opdiff.engine import peers, registry
from opdiff.engine.closer import real_errors
from opdiff.engine.evaluation import Evaluation
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.special_inputs import with_condition
from opdiff.engine.trial import Trial
from opdiff.judge.blockwise import blockwise
from opdiff.judge.compare import judge, with_choices_of
from opdiff.judge.tolerance import fixed

_log = logging.getLogger(__name__)

# Runtimes copy each other's readings of a specification, so one that agrees with the target proves little.
FEWEST_WITNESSES = 2
# For two wrong answers of a shape that the budget does not have.
_ALIKE = Tolerance(rtol=1e-3, atol=1e-6)


class _Side(Enum):
    REFERENCE = "agrees with {reference}"
    TARGET = "agrees with {target}"
    NEITHER = "gives a third answer"
    SILENT = "gives no answer"


@dataclass
class _CrossCheck:
    executor: Executor
    trial: Trial
    target: Target
    run: Run
    expected: Sequence[Expectations]

    def __post_init__(self) -> None:
        self.evidence: list[str] = []

    def ask(self, who: str, model: Model, witness: Target, only: slice = slice(None)) -> _Side:
        """`only` chooses among the calls."""
        side = self._side(model, witness, only)
        reference = self.trial.reference or "the expected values"
        self.evidence.append(f"{who} {side.value.format(reference=reference, target=self.target)}")
        return side

    def _side(self, model: Model, witness: Target, only: slice) -> _Side:
        calls, expected = self.trial.program.calls[only], self.expected[only]
        calibration = self.trial.calibration if only == slice(None) else None
        try:
            outputs = self.executor.run(model, witness, calls, calibration).outputs
        except Failure as failure:
            _log.info("%s gives no answer for %s: %s", witness, self.trial.info.id, failure)
            return _Side.SILENT
        if judge(calls, expected, outputs).verdict is not Verdict.MISMATCH:
            return _Side.REFERENCE
        accused = [_centred(*pair) for pair in zip(expected, self.run.outputs[only], strict=True)]
        return _Side.NEITHER if judge(calls, accused, outputs).verdict is Verdict.MISMATCH else _Side.TARGET

    def optimizer_is_at_fault(self) -> bool:
        plain = registry.runtime(self.target).unoptimized(self.target)
        if plain is None:
            return False
        who = f"without its optimizer, {self.target}" if plain == self.trial.reference else str(plain)
        return self.ask(who, self.trial.start_for(self.target), plain) is _Side.REFERENCE

    def converter_is_at_fault(self, worst: int) -> bool:
        converted = self._last_readable()
        if converted is None:
            return False
        accused = registry.after_conversion(self.target, converted.format)
        others = [each for each in model_format(converted.format).cross_checks if each != accused]
        for reader in peers.installed(others, converted):
            side = self.ask(f"the converted model on {reader}", converted, reader)
            if side is not _Side.SILENT:
                return side is not _Side.REFERENCE
        if converted in self.trial.program.against and not self.trial.info.made_for:
            # Nothing else reads this file, but the target may be right on the model that it came from.
            original = self.trial.program.model
            has_route = peers.installed([self.target], original)
            return any(
                self.ask(f"the original on {each}", original, each) is _Side.REFERENCE for each in has_route
            )
        on_the_way = converted not in (*self.run.loaded, *self.trial.program.against)
        return on_the_way and any(
            self._is_wrong_anew(each, converted, worst) for each in peers.installed(others, converted)
        )

    def _is_wrong_anew(self, reader: Target, converted: Model, worst: int) -> bool:
        """For a reader that takes less of a format than the target: the same converter makes it a model."""
        start, call = self.trial.start_for(self.target), self.trial.program.calls[worst]
        route = self.executor.route(start, self.target).converters
        maker = next(name for name in route if registry.converter(name).produces == converted.format)
        start = replace(start, signatures=(start.signature(call.entry),))
        who, witness = f"the model converted anew for {reader}", reader.with_option(VIA.name, maker)
        wrong = (_Side.TARGET, _Side.NEITHER)
        return not start.stateful and self.ask(who, start, witness, slice(worst, worst + 1)) in wrong

    def _last_readable(self) -> Model | None:
        """The last converted model on the route that something besides the target can run."""
        start = self.trial.start_for(self.target)
        if self.trial.program.against:
            return start
        if len(self.run.loaded) > 1 or self.run.loaded[0] == start:
            return None
        made = list(self.run.loaded)
        if not model_format(made[0].format).cross_checks:
            try:
                made = self.executor.stages(start, self.target, self.trial.calibration)[1:]
            except Failure as failure:
                _log.info("%s does not convert %s again: %s", self.target, self.trial.info.id, failure)
        return next((each for each in reversed(made) if model_format(each.format).cross_checks), None)

    def reference_is_outvoted(self) -> bool:
        """No other runtime sides with it, and most that answer side with the target, two at the least."""
        model = self.trial.program.model
        if self.trial.info.made_for and self.trial.program.against:
            # Only the converted model was kept, and its answers say nothing of the reference.
            return False
        if (
            model_format(model.format).is_live
            and self.trial.reference == model_format(model.format).reference
        ):
            return False
        own = model_format(model.format).reference
        judges = {self.target.runtime, self.trial.reference.runtime if self.trial.reference else ""}
        others = [peer for peer in (*([own] if own else []), *peers.of(model)) if peer.runtime not in judges]
        sides = []
        # A converter's fault would show on every runtime behind it.
        shared = set(self.executor.route(self.trial.start_for(self.target), self.target).converters)
        for peer in peers.installed(others, model, avoiding=shared):
            sides.append(self.ask(str(peer), model, peer))
            if sides[-1] is _Side.REFERENCE:
                return False
        if not sides:
            self.evidence.append("no independent runtime is installed to confirm the reference")
        if sides.count(_Side.TARGET) < max(FEWEST_WITNESSES, sides.count(_Side.NEITHER) + 1):
            return False
        optimizing = model_format(model.format).optimizing_reference
        return optimizing is None or not self._is_a_rewriting(optimizing)

    def _is_a_rewriting(self, optimizing: Target) -> bool:
        who = f"{optimizing}, whose optimizer the converters share,"
        return self.ask(who, self.trial.program.model, optimizing) is _Side.TARGET


def _centred(expected: Expectations, actual: Tensors) -> Expectations:
    """The budget around the target's own answer, twice as wide since both sides now round."""
    centred = {}
    for name, value in actual.items():
        right = expected.get(name)
        if right is not None and right.allowed is not None and right.allowed.shape == value.shape:
            centred[name] = Expectation(value, _doubled(right.allowed, value))
        elif right is not None and right.value.shape == value.shape:
            centred[name] = Expectation(value)
        else:
            centred |= fixed({name: value}, _ALIKE, "alike")
        if right is not None and (right.value.shape, right.value.dtype) == (value.shape, value.dtype):
            centred[name] = with_choices_of(right, centred[name])
    return centred


@blockwise
def _doubled(allowed: Array, value: Array) -> Array:
    with np.errstate(all="ignore"):
        least = np.abs(value) * 1e-5 if is_inexact(value.dtype) or is_sequence(value) else 0
        return np.asarray(np.maximum(2 * allowed, least))


def with_suspect(executor: Executor, evaluation: Evaluation) -> Result:
    """The result and, for wrong outputs, whose fault they are and what agreed with what."""
    result, trial, run = evaluation.result(), evaluation.trial, evaluation.outcome
    if result.verdict is not Verdict.MISMATCH or not isinstance(run, Run):
        return result
    check = _CrossCheck(
        executor, trial, registry.for_case(evaluation.target, trial.info), run, evaluation.expected
    )
    suspect: Suspect
    if check.optimizer_is_at_fault():
        suspect = "optimizer"
    else:
        converter = check.converter_is_at_fault(result.difference.call if result.difference else 0)
        suspect = "reference" if check.reference_is_outvoted() else "converter" if converter else "runtime"
    evidence = [*check.evidence, real_errors(executor, trial, run.outputs, result.difference)]
    difference = result.difference and with_condition(executor, evaluation, result.difference)
    return replace(result, suspect=suspect, evidence="; ".join(filter(None, evidence)), difference=difference)
