"""Adds to a result the operators at fault and, for a quantized model, what quantization costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff.core.case import Call
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.result import Culprit, Layer, QuantizationCost, Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import quantization, search
from opdiff.diagnose.probe import Outcome, Probe
from opdiff.diagnose.search import Fault
from opdiff.diagnose.trace import Part, Trace, spilled, trace_call
from opdiff.engine import registry
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.suspect import with_suspect
from opdiff.engine.trial import Trial, prepare

SAMPLES_BY_LAYER = 8
_WORST_FIRST = (Verdict.MISMATCH, Verdict.CRASH, Verdict.INTERNAL, Verdict.TIMEOUT, Verdict.ERROR)


def is_fault(result: Result) -> bool:
    """Whether the target went wrong, and not the reference or a suite's own check."""
    stages = (Stage.CONVERT, Stage.LOAD, Stage.RUN)
    crashed = result.verdict is Verdict.CRASH and result.stage in stages
    return crashed or (result.verdict is Verdict.MISMATCH and result.stage is Stage.COMPARE)


def reference_beside(executor: Executor, trial: Trial, target: Target) -> Target | None:
    """The reference for single operators, where that is not the format's own."""
    if executor.settings.reference is not None:
        return executor.settings.reference
    own = model_format(trial.program.model.format)
    if own.second_reference is None or own.reference is None or own.reference.runtime != target.runtime:
        return None
    route = registry.route(trial.program.model.format, own.second_reference)
    return own.second_reference if route and not route.missing else None


@dataclass
class Findings:
    """`faults` are those of the `culprits` that can be run again.

    With a `gap`, right operators do not make a right model, and it says why. `coarse` says that some
    operator rounds to steps or to 16 bits.
    """

    faults: list[Fault] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    layers: dict[str, Layer] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    gap: str = ""
    coarse: bool = False

    def add_fault(self, fault: Fault) -> None:
        if all(fault.culprit.nodes != known.nodes for known in self.culprits):
            self.faults.append(fault)
            self.culprits.append(fault.culprit)

    def add_layer(self, part: Part, outcome: Outcome) -> None:
        """Of several calls, the worst counts."""
        steps = outcome.steps if part.quantized else None
        self.coarse |= part.quantized or part.narrow
        figures = outcome.verdict, outcome.budget_used, steps
        layer = Layer(part.names[-1], "+".join(part.ops), *figures, sensitivity=outcome.sensitivity)
        self.layers[layer.node] = max(self.layers.get(layer.node, layer), layer, key=_badness)


def _badness(layer: Layer) -> tuple[int, float]:
    if layer.verdict in _WORST_FIRST:
        return len(_WORST_FIRST) + 1 - _WORST_FIRST.index(layer.verdict), layer.budget_used or 0
    return layer.verdict is not Verdict.PASS, layer.budget_used or 0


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
        found.culprits = [fault.culprit for fault in found.faults]
        return found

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
        for call in {id(each): each for each in (*suspected, *every)}.values():
            asked = any(call is each for each in every)
            if found.faults and not asked:
                continue
            try:
                probe = self._probe(
                    model, against, call, target, against is not None and not is_fault(result)
                )
            except Failure as failure:
                found.notes.append(f"the operators could not be run one at a time: {failure.message}")
                return
            faults = list(self._alone(found, probe, result, asked))
            if any(call is each for each in suspected):
                faults += search.groups_at_fault(probe, faults, result)
            for fault in faults:
                found.add_fault(fault)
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

    def quantized(self, converted: Model, target: Target, result: Result, every: Sequence[Call]) -> Findings:
        """Compares each operator of a quantized copy with its reference kernel, and with the float model."""
        found = Findings()
        # The two models differ as a whole, so only a crash leads on to a search among groups.
        passed = result if result.verdict is Verdict.CRASH else replace(result, verdict=Verdict.PASS)
        converted = self._executor.call(quantization.as_stored, converted)
        self._search(found, converted, None, target, passed, every)
        samples = [call for call in self._samples() if call.entry == every[0].entry][:SAMPLES_BY_LAYER]
        models = (self._file(self._trial.program.model), self._file(converted))
        try:
            layers = self._executor.call(
                quantization.by_layer, *models, samples, self._scratch / "float-values"
            )
        except Failure as failure:
            found.gap = f"the layers could not be compared with the float model's: {failure.message}"
            return found
        if layers.unmatched:
            names = ", ".join(layers.unmatched)
            found.gap = f"on the way to {names}, the quantized model's tensors are unlike the float model's"
        for name in layers.costs.keys() & found.layers.keys():
            cost = layers.costs[name]
            found.layers[name] = replace(
                found.layers[name], sqnr=cost.sqnr, cosine=cost.cosine, top1=cost.top1
            )
        for culprit in layers.biased:
            found.culprits.append(culprit)
            if (name := culprit.nodes[0]) in found.layers:
                found.layers[name] = replace(found.layers[name], verdict=Verdict.MISMATCH)
        return found

    def _samples(self) -> list[Call]:
        program = self._trial.program
        return [*program.calls, *(Call(sample, program.calls[0].entry) for sample in program.calibration)]

    def cost(self, target: Target) -> tuple[QuantizationCost, ...]:
        """End to end, on the calls and on the calibration samples."""
        trial, calls = self._trial, self._samples()
        more = replace(trial.program, calls=tuple(calls[len(trial.outputs) :]))
        exact = [*trial.outputs, *(prepare(self._executor, trial.info, more).outputs if more.calls else ())]
        run = self._executor.run(trial.start_for(target), target, calls, trial.calibration)
        tallies: dict[str, quantization.Tally] = defaultdict(quantization.Tally)
        for wanted, got in zip(exact, run.outputs, strict=True):
            for name in (each for each in wanted if each in got):
                tallies[name].add(wanted[name], got[name])
        return tuple(cost for name, tally in tallies.items() if (cost := tally.cost(name)))


def with_findings(result: Result, found: Findings) -> Result:
    """An operator that is wrong alone makes a mismatch even where the outputs do not show it."""
    layers = tuple(found.layers.values())
    notes = [*found.notes, *filter(None, [found.gap])]
    named = {node for culprit in found.culprits for node in culprit.nodes}
    silent = (each for each in layers if each.verdict not in (Verdict.PASS, Verdict.MISMATCH))
    if idle := [each for each in silent if each.node not in named]:
        ops = ", ".join(dict.fromkeys(f"{each.op} ({each.verdict})" for each in idle))
        notes.append(f"{len(idle)} of {len(layers)} operators gave no verdict alone: {ops}")
    if is_fault(result) and layers and not found.culprits:
        notes.append("no part of the model fails when it is cut out and run on the reference's values")
    result = replace(result, culprits=tuple(found.culprits), layers=layers, notes=(*result.notes, *notes))
    if not found.culprits or result.verdict not in (Verdict.PASS, Verdict.INCONCLUSIVE):
        return result
    message = "the outputs do not show it, but an operator fails alone"
    result = replace(result, verdict=Verdict.MISMATCH, message=message, suspect="converter")
    result = replace(result, budget_used=None, sensitivity=None)
    return _as_alone(result, found.faults[0]) if found.faults else result


def _as_alone(result: Result, fault: Fault) -> Result:
    probe, outcome = fault.probe, fault.outcome
    result = replace(
        result, verdict=outcome.verdict, stage=outcome.stage, budget_used=outcome.budget_used, suspect=None
    )
    try:
        trial = prepare(probe.executor, probe.info, probe.program(fault.group))
    except Failure as failure:
        return replace(result, notes=(*result.notes, f"no suspect could be named: {failure.message}"))
    alone = with_suspect(probe.executor, evaluate(probe.executor, trial, probe.target))
    return replace(result, suspect=alone.suspect, evidence=alone.evidence, log=alone.log)
