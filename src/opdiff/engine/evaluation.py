"""The one run path: a trial is converted, run and judged on a target here, whoever asks."""

import logging
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from opdiff.core.case import CaseInfo
from opdiff.core.expectation import Expectations
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.result import Judgement, Result, Stage, Verdict
from opdiff.core.target import QUANTIZED_MODES, Target
from opdiff.core.tensors import Tensors
from opdiff.engine import expect, registry, stand_in
from opdiff.engine.applied import without_effect
from opdiff.engine.closer import without_the_references_error
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.open_layout import judge_in_either_layout
from opdiff.engine.trial import Trial, expected_for
from opdiff.judge.compare import BUDGET, UNSPECIFIED, if_identical

_log = logging.getLogger(__name__)

# In lower bounds. Each longer tail widens the bound a few times, so past this none is likely to reach.
FAR = 100
# Where a longer tail leaves more than this share of the excess, the error comes from far before it.
STALLED = 0.9


@dataclass(frozen=True)
class Evaluation:
    """`expected` is what the run was judged by. It is empty if the `outcome` is a failure.

    `undecided` says, for each output that can neither pass nor fail, why.
    """

    trial: Trial
    target: Target
    outcome: Run | Failure
    expected: Sequence[Expectations] = ()
    undecided: Mapping[str, str] = field(default_factory=dict)

    @property
    def unsettled(self) -> bool:
        """Whether the answer is beyond a lower bound of its budget, and so may be right or wrong."""
        return _has_lower_bound(self.expected) and self._whole.verdict is Verdict.MISMATCH

    @cached_property
    def _whole(self) -> Judgement:
        assert isinstance(self.outcome, Run)
        return self._compared(self.outcome, None)

    def result(self, outputs: Collection[str] | None = None) -> Result:
        """For all the outputs, or just for these."""
        if isinstance(self.outcome, Run):
            return _judged(
                self.trial, self.target, self.outcome, self._judgement(self.outcome, outputs), self.expected
            )
        failure = self.outcome
        result = failed(self.trial.info, self.target, failure)
        if failure.verdict in (Verdict.CRASH, Verdict.TIMEOUT) and failure.stage is not Stage.BUDGET:
            return replace(result, suspect="converter" if failure.stage is Stage.CONVERT else "runtime")
        return replace(result, named_ops=_named_in(failure.message, self.trial.program.model.ops))

    def passes_first_call(self) -> bool:
        run = self.outcome
        if not isinstance(run, Run):
            return False
        first = self.trial.program.calls[:1], self.expected[:1], run.outputs[:1]
        return judge_in_either_layout(*first, run.loaded).verdict is Verdict.PASS

    def _judgement(self, run: Run, outputs: Collection[str] | None) -> Judgement:
        whole = (
            self._whole
            if outputs is None or set(outputs) == run.outputs[0].keys()
            else self._compared(run, outputs)
        )
        doubts = [why for name, why in self.undecided.items() if outputs is None or name in outputs]
        if not doubts:
            return whole
        rest = [name for name in outputs or self.expected[0] if name not in self.undecided]
        if rest and (decided := self._compared(run, rest)).verdict is Verdict.MISMATCH:
            return decided
        return replace(whole, verdict=Verdict.INCONCLUSIVE, message=doubts[0])

    def _compared(self, run: Run, outputs: Collection[str] | None) -> Judgement:
        calls, expected, actual = self.trial.program.calls, self.expected, run.outputs
        if outputs is not None:
            expected = [{name: each[name] for name in outputs} for each in expected]
            actual = [{name: each[name] for name in outputs if name in each} for each in actual]
        if self.trial.info.has_answers:
            expected = [
                wanted if call.expectations else _unless_identical(wanted, got)
                for call, wanted, got in zip(calls, expected, actual, strict=True)
            ]
        return judge_in_either_layout(calls, expected, actual, run.loaded)


def _named_in(message: str, ops: Sequence[str]) -> tuple[str, ...]:
    """Tools write "aten.add" as "aten::add" or "aten_add" too, and may name only the node, as "matmul_1"."""

    def is_named(op: str) -> bool:
        spelled = r"(?:\.|::|_)".join(map(re.escape, op.split(".")))
        return bool(re.search(rf"(?<![^\W_]){spelled}(?!\w)|\(at (?i:{spelled})_\d", message))

    # Compiling a pattern costs far more than this look.
    folded = message.casefold()
    return tuple(op for op in ops if op.rpartition(".")[2].casefold() in folded and is_named(op))


def _has_lower_bound(expected: Sequence[Expectations]) -> bool:
    return any(each.lower_bound for outputs in expected for each in outputs.values())


def _unless_identical(expected: Expectations, actual: Tensors) -> Expectations:
    """An output that repeats its stored answer is judged alike whether or not another needed a budget."""
    kept = dict(expected)
    for name, each in expected.items():
        derived = name in actual and not each.any_order and each.rule.startswith((BUDGET, UNSPECIFIED))
        if derived and (same := if_identical([{name: each.value}], [{name: actual[name]}])):
            kept.update(same[0])
    return kept


def evaluate(
    executor: Executor,
    trial: Trial,
    target: Target,
    *,
    ran: Run | Failure | None = None,
    inspect: Callable[[Model], None] | None = None,
    settle: bool = True,
) -> Evaluation:
    """Never raises Failure. `ran` is what came of running the trial, if a pack or a device has done that.

    Without `settle`, a costly model's whole budget is not worked out, and the answer may stay `unsettled`.
    """
    if isinstance(ran, Failure):
        return Evaluation(trial, target, ran)
    own = registry.for_case(target, trial.info)
    try:
        run = ran or executor.run(trial.start_for(own), own, trial.program.calls, trial.calibration)
        for model in run.loaded:
            if inspect:
                executor.call(inspect, model)
        cheap = _by_lower_bounds(executor, Evaluation(trial, target, run), own, run)
        expected = cheap.expected
        if _has_lower_bound(expected):
            if not (settle and cheap.unsettled):
                return cheap
            expected = expected_for(executor, trial, own, run.loaded, run.outputs, run.applied)
        expected = without_the_references_error(executor, trial, expected, run.outputs)
    except Failure as failure:
        return Evaluation(trial, target, replace(failure))
    return Evaluation(trial, target, run, expected, stand_in.undecided(executor, trial, own, run, expected))


def _by_lower_bounds(executor: Executor, evaluation: Evaluation, target: Target, run: Run) -> Evaluation:
    """With the first that holds the answer, or else the last one tried. A cheap model gets its budget."""
    trial = evaluation.trial

    def with_tail(tail: int | None) -> Evaluation:
        expected = expected_for(executor, trial, target, run.loaded, run.outputs, run.applied, tail)
        return replace(evaluation, expected=expected)

    # Witnesses of a stand-in are judged by the same budget.
    found = with_tail(None if trial.stand_in else expect.LAST_OPERATOR if trial.is_test_data else 0)
    if found.unsettled and trial.is_test_data:
        found = with_tail(0)
    if found.unsettled:
        entries = {call.entry for call in trial.program.calls}
        if trial.tails is None:
            trial.tails = executor.call(expect.count_tails, trial.program.model, entries)
        tail, last = 0, trial.tails - 1
        before = math.inf
        while found.unsettled and tail < last and (used := found.result().budget_used or FAR) < FAR:
            _log.info("the outputs use %.2g of the lower bound from tail %d", used, tail)
            # Independent errors grow with the root of their number, and each tail doubles that number.
            step = max(round(math.log2(used)), 1) if used < STALLED * before else last
            found, before = with_tail(tail := min(tail + step, last)), used
    return found


def _judged(
    trial: Trial, target: Target, run: Run, judgement: Judgement, expected: Sequence[Expectations]
) -> Result:
    made_for, converted_before = trial.info.made_for, bool(trial.program.against)
    binding, remarks = without_effect(target, run.applied.values(), made_for, converted_before)
    fallbacks = (note for outputs in expected for each in outputs.values() for note in each.notes)
    notes = list(dict.fromkeys([*trial.program.model.notes, *trial.notes, *run.notes, *remarks, *fallbacks]))
    if binding and judgement.verdict is not Verdict.MISMATCH:
        fields = {"message": "; ".join(binding), "ran": run.facts, "notes": tuple(notes)}
        return result_of(trial.info, target, Verdict.UNSUPPORTED, Stage.LOAD, **fields)
    notes += binding
    precisions = {each for applied in run.applied.values() for each in applied.precisions.values()}
    if precisions == {None}:
        notes.append(
            f"nothing ran in {registry.runtime(target).precision(target)}, so the budget is not widened"
        )
    used = registry.for_case(target, trial.info).quantized_mode
    for mode in QUANTIZED_MODES:
        if mode in trial.info.options and mode != used:
            notes.append(f"ran in {used or 'float'}, so it says nothing of the case's {mode} mode")
    return result_of(
        trial.info,
        target,
        judgement.verdict,
        Stage.COMPARE,
        message=judgement.message,
        rule=_as_lower_bound(judgement.rule) if _has_lower_bound(expected) else judgement.rule,
        budget_used=judgement.budget_used,
        sensitivity=judgement.sensitivity,
        difference=judgement.difference,
        ran=run.facts,
        notes=tuple(notes),
    )


def _as_lower_bound(rule: str) -> str:
    if not rule.startswith(BUDGET):
        return rule
    return f"{rule[:-1]}, lower bound)" if rule.endswith(")") else f"{rule} (lower bound)"


def result_of(info: CaseInfo, target: Target, verdict: Verdict, stage: Stage, **fields: Any) -> Result:
    framework = model_format(info.formats[0]).title if info.formats else ""
    given = {"ops": info.ops, "params": info.params, "framework": framework, **fields}
    return Result(info.id, info.suite, str(target), verdict, stage, **given)


def failed(info: CaseInfo, target: Target, failure: Failure) -> Result:
    result = result_of(info, target, failure.verdict, failure.stage, message=failure.message, log=failure.log)
    return replace(result, declared=failure.declared)
