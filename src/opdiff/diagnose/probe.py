"""Runs parts of a trace on a target."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff.core.case import Call, CaseInfo, Program
from opdiff.core.expectation import Expectation
from opdiff.core.result import Difference, Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array, is_inexact
from opdiff.diagnose.trace import Part, Trace, cut
from opdiff.engine import registry
from opdiff.engine.evaluation import Evaluation, evaluate, failed
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial, expected_for, prepare
from opdiff.judge.distance import gap
from opdiff.judge.estimate import magnitude


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    stage: Stage = Stage.COMPARE
    message: str = ""
    budget_used: float | None = None
    difference: Difference | None = None
    steps: float | None = None
    sensitivity: float | None = None
    # Of a fault that was found in a model of its own.
    evaluation: Evaluation | None = field(default=None, compare=False)

    @property
    def is_fault(self) -> bool:
        return self.verdict in (Verdict.MISMATCH, Verdict.CRASH)

    def is_like(self, other: "Outcome | Result") -> bool:
        """Whether it fails in the same way. A crash on loading and one on running may be one and the same."""
        converting = (self.stage is Stage.CONVERT) == (other.stage is Stage.CONVERT)
        return self.verdict is other.verdict and converting


def _outcome(result: Result, steps: float | None = None) -> Outcome:
    # What goes wrong on the reference's side says nothing of the target.
    ours = result.stage in (Stage.REFERENCE, Stage.BUDGET) and result.verdict is not Verdict.INTERNAL
    verdict = Verdict.INVALID if ours else result.verdict
    figures = result.budget_used, result.difference, steps, result.sensitivity
    return Outcome(verdict, result.stage, result.message, *figures)


def _relative(right: Array, got: Array) -> float:
    if (right.dtype, right.shape) != (got.dtype, got.shape):
        return math.inf
    if right.dtype.kind == "O" or not (error := float(gap(right, got).max(initial=0))):
        return 0.0
    size = float(magnitude(right).max()) if is_inexact(right.dtype) else 0
    return error / size if size else math.inf


def as_part(info: CaseInfo) -> CaseInfo:
    """For a piece of the case, whose right answers are the reference's and not stored ones."""
    return replace(info, has_answers=False)


def _with_either_rounding(executor: Executor, evaluation: Evaluation) -> Evaluation:
    """A graph that spells an operator out rounds more often, or cancels, and is still that operator."""
    trial = evaluation.trial
    running = trial.start_for(evaluation.target)
    if running == trial.program.model or not isinstance(evaluation.outcome, Run):
        return evaluation
    alone = Trial(trial.info, Program(running, trial.program.calls), trial.outputs)
    own = expected_for(executor, alone, evaluation.target, applied=evaluation.outcome.applied)

    def wider(first: Expectation, second: Expectation) -> Expectation:
        if second.allowed is None or not is_inexact(first.value.dtype):
            return first
        allowed = second.allowed if first.allowed is None else np.maximum(first.allowed, second.allowed)
        return replace(first, allowed=allowed, rule=second.rule if first.allowed is None else first.rule)

    pairs = zip(evaluation.expected, own, strict=True)
    return replace(evaluation, expected=[{name: wider(a[name], b[name]) for name in a} for a, b in pairs])


def _kept(outcome: Outcome, evaluation: Evaluation) -> Outcome:
    if not outcome.is_fault:
        return outcome
    return replace(outcome, evaluation=replace(evaluation, trial=replace(evaluation.trial, budgets={})))


def try_program(
    executor: Executor,
    info: CaseInfo,
    program: Program,
    target: Target,
    apart: Sequence[Sequence[str]] = (),
    *,
    either_rounding: bool = False,
) -> list[Outcome]:
    """The outcome of the whole, and then, if it ran, of each list of outputs in `apart`."""
    try:
        evaluation = evaluate(executor, prepare(executor, as_part(info), program), target)
        if either_rounding and evaluation.result().verdict is Verdict.MISMATCH:
            evaluation = _with_either_rounding(executor, evaluation)
    except Failure as failure:
        return [_outcome(failed(info, target, failure))]
    if not apart or not isinstance(run := evaluation.outcome, Run):
        return [_kept(_outcome(evaluation.result()), evaluation)]
    outcomes = []
    for names in apart:
        pairs = (
            (run.outputs[0][name], evaluation.expected[0][name].value)
            for name in names
            if name in run.outputs[0]
        )
        gaps = [
            float(np.abs(got.astype(np.float64) - wanted).max(initial=0))
            for got, wanted in pairs
            if got.dtype.kind in "iu" and got.shape == wanted.shape
        ]
        outcomes.append(_outcome(evaluation.result(names), max(gaps, default=None)))
    outcomes = [_kept(outcomes[0], evaluation)] if len(outcomes) == 1 else outcomes
    return [next((each for each in outcomes if each.is_fault), Outcome(Verdict.PASS)), *outcomes]


class Probe:
    """`runs_left` counts down the models that it may still run.

    `either_rounding` allows the second graph its own rounding, for when that has not hurt the outputs.
    """

    def __init__(
        self,
        executor: Executor,
        info: CaseInfo,
        trace: Trace,
        parts: Sequence[Part],
        target: Target,
        runs: int,
        either_rounding: bool,
    ) -> None:
        self.executor = executor
        self.info = as_part(info)
        self.trace = trace
        self.parts = parts
        self.target = registry.after_conversion(target, (trace.against or trace.model).format)
        self.runs_left = runs
        self._either_rounding = either_rounding
        self._seen: dict[frozenset[Part], Outcome] = {}

    def program(self, group: Sequence[Part], *, every_result: bool = False) -> Program:
        """Its outputs are the tensors that leave the group, so that a runtime may fuse all within."""
        within = Counter(name for part in group for name in part.reads)
        outputs = [
            name
            for part in group
            for name in part.writes
            if every_result or name in self.trace.outputs or within[name] < self._readers[name]
        ]
        nodes = frozenset().union(*(part.nodes for part in group))
        return self.executor.call(cut, self.trace, nodes, outputs)

    @property
    def parts(self) -> Sequence[Part]:
        return self._parts

    @parts.setter
    def parts(self, parts: Sequence[Part]) -> None:
        self._parts, self._readers = parts, Counter(name for part in parts for name in part.reads)

    def errors(self, group: Sequence[Part], *, every_result: bool = False) -> dict[str, float]:
        """By tensor, the largest error over the largest magnitude, without any budget. Raises Failure."""
        self.runs_left -= 1
        program = self.program(group, every_result=every_result)
        (call,), model = program.calls, (*program.against, program.model)[0]
        (got,) = self.executor.run(model, self.target, [Call(call.inputs)]).outputs
        shared = ((name, self.trace.shared[name]) for part in group for name in part.writes)
        return {name: _relative(self.trace.values[own], got[own]) for name, own in shared if own in got}

    def tell(self, doing: str) -> None:
        self.executor.sandbox.status.task(f"{self.target}, {doing}")

    def together(self, group: Sequence[Part]) -> Outcome:
        key = frozenset(group)
        if key not in self._seen:
            self._seen[key] = replace(self._try(group, apart=False)[0], evaluation=None)
        return self._seen[key]

    def each(self, pack: Sequence[Part]) -> list[Outcome]:
        """The outcome of each of these independent parts, which run as one model while all goes well."""
        if len(pack) > 1 and not registry.runtime(self.target).shares_model(self.target):
            return [self.each([part])[0] for part in pack]
        whole, *outcomes = self._try(pack, apart=True)
        if len(pack) == 1:
            return outcomes or [whole]
        if not outcomes:
            return [*self.each(pack[: len(pack) // 2]), *self.each(pack[len(pack) // 2 :])]
        # With no run left to confirm it alone, what the pack showed stands.
        return [
            self.each([part])[0] if each.is_fault and self.runs_left > 0 else each
            for part, each in zip(pack, outcomes, strict=True)
        ]

    def _try(self, group: Sequence[Part], *, apart: bool) -> list[Outcome]:
        if self.runs_left <= 0:
            return [Outcome(Verdict.INCONCLUSIVE, message="the search was cut short")]
        self.runs_left -= 1
        self.executor.sandbox.replace_if_grown()
        try:
            program = self.program(group)
        except Failure as failure:
            return [Outcome(Verdict.INVALID, Stage.BUILD, failure.message)]
        present = {spec.name for spec in program.model.signature().outputs}
        names = [[self.trace.shared[name] for name in part.writes] for part in group] if apart else []
        lists = [[name for name in each if name in present] for each in names]
        return try_program(
            self.executor, self.info, program, self.target, lists, either_rounding=self._either_rounding
        )
