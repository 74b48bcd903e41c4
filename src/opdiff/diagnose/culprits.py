"""Finds the operators at fault in one trial."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.core.case import Call, Program
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import bodies, screening, search
from opdiff.diagnose.faults import is_fault
from opdiff.diagnose.findings import Findings
from opdiff.diagnose.models import spilled
from opdiff.diagnose.narrowed import layers
from opdiff.diagnose.probe import Probe
from opdiff.diagnose.search import Fault
from opdiff.diagnose.trace import Part, Trace, trace_call
from opdiff.engine import registry
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial, prepare

_log = logging.getLogger(__name__)


def reference_beside(executor: Executor, trial: Trial, target: Target) -> Target | None:
    """The reference for single operators, where that is not the format's own."""
    if executor.settings.reference is not None:
        return executor.settings.reference
    own = model_format(trial.program.model.format)
    if own.second_reference is None or own.reference is None or own.reference.runtime != target.runtime:
        return None
    route = registry.route(trial.program.model.format, own.second_reference)
    return own.second_reference if route and not route.missing else None


class Diagnosis:
    """Of one trial, on any number of targets. `most_runs` bounds the models that a search may run."""

    def __init__(self, executor: Executor, trial: Trial, scratch: Path, most_runs: int) -> None:
        self._executor = executor
        self._trial = trial
        self._scratch = scratch
        self._most_runs = most_runs
        self._traces: dict[object, tuple[Trace, list[Part]]] = {}
        self._files: dict[Model, Model] = {}

    def locate(self, target: Target, result: Result, every: Sequence[Call] = ()) -> Findings:
        """Runs each operator alone on the calls in `every`, and on those that may have failed."""
        program, found = self._trial.program, Findings()
        against = self._trial.start_for(target) if program.against else None
        found.coarse = registry.runtime(target).precision(target) is not None
        self._search(found, program.model, against, target, result, every)
        return found

    def look_closer(self, target: Target, result: Result, every: Sequence[Call]) -> Findings:
        """For wrong values that the outputs would hide. The model ran, so a dying part is no fault."""
        found = self.locate(target, result, every)
        found.faults = [fault for fault in found.faults if fault.outcome.verdict is Verdict.MISMATCH]
        wrong = {fault.culprit.nodes for fault in found.faults}
        found.culprits = [each for each in found.culprits if each.nodes in wrong]
        return found

    def screen(self, target: Target, call: Call) -> Findings:
        """For a costly model whose outputs may be wrong. It judges only the operators that stand out."""
        found = Findings()
        try:
            probe = self.probe(target, call, either_rounding=True)
        except Failure as failure:
            found.notes.append(f"the operators could not be run one at a time: {failure.message}")
            return found
        whole = Program(probe.trace.model, (call,), tuple(filter(None, [probe.trace.against])))
        inside = self._written_out(probe, whole) if any(part.nests for part in probe.parts) else None
        if inside and (within := inside.screen(probe.target, inside._trial.program.calls[0])).culprits:
            return within
        for fault in screening.faults(probe):
            self._add(found, fault)
        return found

    def probe(self, target: Target, call: Call, *, either_rounding: bool = False) -> Probe:
        program = self._trial.program
        against = self._trial.start_for(target) if program.against else None
        return self._probe(program.model, against, call, target, either_rounding and against is not None)

    def _add(self, found: Findings, fault: Fault) -> None:
        """For a conditional or a loop, the faults within it, each at its first step."""
        inner: dict[object, Fault] = {}
        for each in self._within(fault) if any(part.nests for part in fault.group) else ():
            inner.setdefault(tuple(name.rpartition("/")[2] for name in each.culprit.nodes), each)
        for each in inner.values() or [fault]:
            found.add_fault(each)

    def _within(self, fault: Fault) -> list[Fault]:
        probe = fault.probe
        if (inside := self._written_out(probe, probe.program(fault.group))) is None:
            return []
        result = evaluate(self._executor, inside._trial, probe.target).result()
        return inside.locate(probe.target, result).faults if fault.outcome.is_like(result) else []

    def _written_out(self, probe: Probe, program: Program) -> "Diagnosis | None":
        executor, scratch = self._executor, Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            written = executor.call(bodies.written_out, program, scratch, stage=Stage.REFERENCE)
            trial = prepare(executor, probe.info, written) if written else None
        except Failure as failure:
            _log.info("the conditionals and loops are not looked into: %s", failure)
            return None
        return Diagnosis(executor, trial, scratch, max(probe.runs_left, 0)) if trial else None

    def _search(
        self,
        found: Findings,
        model: Model,
        against: Model | None,
        target: Target,
        result: Result,
        every: Sequence[Call],
    ) -> None:
        calls = self._trial.program.calls
        suspected = [calls[result.difference.call]] if result.difference else list(calls)
        suspected = suspected if is_fault(result) else []
        if result.difference and suspected:
            # Only the worst call is on record, and another entry point may have a fault of its own.
            others = {call.entry: call for call in reversed(calls) if call.entry != suspected[0].entry}
            every = [*every, *others.values()]
        waiting = list({id(each): each for each in (*suspected, *every)}.values())
        for call in waiting:
            asked = any(call is each for each in every)
            if found.faults and not asked:
                continue
            try:
                probe = self._probe(
                    model, against, call, target, against is not None and not is_fault(result)
                )
            except Failure as failure:
                which = "" if call is calls[0] else " on the failing call"
                found.notes.append(f"the operators could not be run one at a time{which}: {failure.message}")
                if call is calls[0] or not suspected:
                    return
                # A copy whose sizes are frozen cannot be followed at others, but may have more faults.
                waiting += [calls[0]] * all(each is not calls[0] for each in waiting)
                continue
            faults = list(self._alone(found, probe, result, asked))
            if any(call is each for each in suspected):
                faults += search.groups_at_fault(probe, faults, result)
            for fault in faults:
                self._add(found, fault)
            if not probe.runs_left:
                found.notes.append(f"the search for culprits stopped after {self._most_runs} runs")

    def _alone(self, found: Findings, probe: Probe, result: Result, asked: bool) -> Iterator[Fault]:
        for part, outcome in search.each_alone(probe).items():
            found.add_layer(part, outcome)
            if outcome.verdict is Verdict.MISMATCH or (
                outcome.is_fault and (asked or outcome.is_like(result))
            ):
                yield Fault(probe, (part,), outcome)

    def _probe(
        self, model: Model, against: Model | None, call: Call, target: Target, either_rounding: bool
    ) -> Probe:
        reference = (
            reference_beside(self._executor, self._trial, target)
            if model is self._trial.program.model
            else None
        )
        key = (model, against, id(call), reference)
        if key not in self._traces:
            path = self._scratch / f"values-{len(self._traces)}"
            arguments = (
                self._file(model),
                against and self._file(against),
                Call(call.inputs, call.entry),
                path,
            )
            self._traces[key] = self._executor.call(trace_call, *arguments, reference, stage=Stage.REFERENCE)
        return Probe(
            self._executor, self._trial.info, *self._traces[key], target, self._most_runs, either_rounding
        )

    def _file(self, model: Model) -> Model:
        if model not in self._files:
            self._files[model] = spilled(model, self._scratch / f"model-{len(self._files)}")
        return self._files[model]

    def quantized(
        self,
        converted: Model,
        target: Target,
        result: Result,
        every: Sequence[Call],
        samples: Sequence[Call],
        wanted_sqnr: float | None,
    ) -> Findings:
        """Compares each operator of a quantized copy with its reference kernel, and with the float model."""
        found = Findings()
        # The two models differ as a whole, so only a crash leads on to a search among groups.
        passed = result if result.verdict is Verdict.CRASH else replace(result, verdict=Verdict.PASS)
        converted = self._executor.call(layers.as_stored, converted)
        self._search(found, converted, None, target, passed, every)
        models = (self._file(self._trial.program.model), self._file(converted))
        try:
            compared = self._executor.call(layers.by_layer, *models, samples, self._scratch, wanted_sqnr)
        except Failure as failure:
            found.gap = f"the layers could not be compared with the float model's: {failure.message}"
            return found
        if compared.unmatched and not compared.culprits:
            names = ", ".join(compared.unmatched)
            found.gap = f"on the way to {names}, the quantized model's tensors are unlike the float model's"
        found.losses, found.mix = compared.losses, compared.mix
        for name in compared.costs.keys() & found.layers.keys():
            cost = compared.costs[name]
            found.layers[name] = replace(
                found.layers[name], sqnr=cost.sqnr, cosine=cost.cosine, top1=cost.top1
            )
        for culprit in compared.culprits:
            found.culprits.append(culprit)
            for name in filter(found.layers.__contains__, culprit.nodes):
                found.layers[name] = replace(found.layers[name], verdict=Verdict.MISMATCH)
        return found
