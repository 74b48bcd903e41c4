"""What a search has found, and what that makes of a result."""

from dataclasses import dataclass, field, replace

from opdiff.core.result import Culprit, Layer, LayerLoss, Mix, Result, Verdict
from opdiff.diagnose import subgraphs
from opdiff.diagnose.faults import OF_THE_TARGET, is_fault
from opdiff.diagnose.probe import Outcome
from opdiff.diagnose.search import Fault
from opdiff.diagnose.trace import Part
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.suspect import with_suspect
from opdiff.engine.trial import Trial, prepare

_WORST_FIRST = (Verdict.MISMATCH, Verdict.CRASH, Verdict.INTERNAL, Verdict.TIMEOUT, Verdict.ERROR)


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
    losses: tuple[LayerLoss, ...] = ()
    mix: Mix | None = None

    @property
    def is_clear(self) -> bool:
        """Whether right operators make a right model here, and each one is."""
        return not self.gap and {layer.verdict for layer in self.layers.values()} == {Verdict.PASS}

    def add_fault(self, fault: Fault) -> None:
        culprit, probe = fault.culprit, fault.probe
        if all(culprit.nodes != known.nodes for known in self.culprits):
            self.faults.append(fault)
            graph = subgraphs.of_nodes(probe.executor, probe.trace, culprit.nodes)
            self.culprits.append(replace(culprit, graph=graph))

    def add_layer(self, part: Part, outcome: Outcome) -> None:
        """Of several calls, the worst counts."""
        steps = outcome.steps if part.quantized else None
        self.coarse |= part.quantized or part.narrow
        figures = outcome.verdict, outcome.budget_used, steps
        layer = Layer(part.main, "+".join(part.ops), *figures, sensitivity=outcome.sensitivity)
        self.layers[layer.node] = max(self.layers.get(layer.node, layer), layer, key=_badness)


def _badness(layer: Layer) -> tuple[int, float]:
    if layer.verdict in _WORST_FIRST:
        return len(_WORST_FIRST) + 1 - _WORST_FIRST.index(layer.verdict), layer.budget_used or 0
    return layer.verdict is not Verdict.PASS, layer.budget_used or 0


def with_model_shown(executor: Executor, trial: Trial, result: Result) -> Result:
    """Where the target went wrong or hung, and no culprit says what it was given."""
    hung = result.verdict is Verdict.TIMEOUT and result.stage in OF_THE_TARGET
    if result.culprits or not (hung or is_fault(result)):
        return result
    return replace(result, graph=subgraphs.of_model(executor, trial))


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
    result = replace(result, losses=found.losses, keep_in_float=found.mix)
    if not found.culprits or result.verdict not in (Verdict.PASS, Verdict.INCONCLUSIVE):
        return result
    message = "the outputs do not show it, but an operator fails alone"
    result = replace(result, verdict=Verdict.MISMATCH, message=message, suspect="converter")
    result = replace(result, budget_used=None, sensitivity=None)
    return as_alone(result, found.faults[0]) if found.faults else result


def as_alone(result: Result, fault: Fault) -> Result:
    probe, outcome = fault.probe, fault.outcome
    result = replace(
        result, verdict=outcome.verdict, stage=outcome.stage, budget_used=outcome.budget_used, suspect=None
    )
    evaluation = outcome.evaluation
    if evaluation is None:
        try:
            trial = prepare(probe.executor, probe.info, probe.program(fault.group))
        except Failure as failure:
            return replace(result, notes=(*result.notes, f"no suspect could be named: {failure.message}"))
        evaluation = evaluate(probe.executor, trial, probe.target)
    alone = with_suspect(probe.executor, evaluation)
    return replace(result, suspect=alone.suspect, evidence=alone.evidence, log=alone.log)
