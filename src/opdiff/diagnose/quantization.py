"""What quantization costs against the float model, and which operator has a wrong scale."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opdiff.core.case import Call
from opdiff.core.graph import Graph, fixed_tensors
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.result import Culprit, QuantizationCost, Stage
from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Array, Tensors, is_float
from opdiff.diagnose.matching import SIMILAR, Match, edge_of, matches, real, stored_inputs, stored_like
from opdiff.diagnose.trace import graph_of, record_values
from opdiff.engine.worker import announce

# JSON holds no infinity. Rounding to float32 alone costs more than this.
MOST_DB = 200.0

# Rounding scatters an operator's outputs around the float ones, and a wrong scale or zero point moves them
# all one way. It is named if a straight line explains most of the error and that is this share of the signal.
LEAST_BIAS = 0.025
MOST_LEFT_OVER = 0.6
FEWEST_ELEMENTS = 32
FEWEST_STEPS = 8
# Storing an input may move it this much one way, by clipping or coarse steps, before its readers are excused.
MOST_INPUT_BIAS = 0.01


def is_quantized(model: Model) -> bool:
    return model_format(model.format).is_quantized(model)


def as_stored(model: Model) -> Model:
    return model_format(model.format).as_stored(model)


@dataclass
class Tally:
    """Sums over samples, from which the cost follows."""

    signal: float = 0.0
    noise: float = 0.0
    energy: float = 0.0
    product: float = 0.0
    rows: int = 0
    agreeing: int = 0

    def add(self, exact: Array, quantized: Array) -> None:
        if exact.shape != quantized.shape or not is_float(exact.dtype) or not is_float(quantized.dtype):
            return
        counted = np.isfinite(exact)
        want = np.where(counted, exact, 0).astype(np.float64)
        got = np.where(counted, np.nan_to_num(quantized.astype(np.float32)), 0).astype(np.float64)
        self.signal += float(np.vdot(want, want))
        self.noise += float(np.square(got - want).sum())
        self.energy += float(np.vdot(got, got))
        self.product += float(np.vdot(want, got))
        if want.size and want.ndim and want.shape[-1] > 1:
            agree = want.argmax(-1) == got.argmax(-1)
            self.rows, self.agreeing = self.rows + agree.size, self.agreeing + int(agree.sum())

    def cost(self, name: str) -> QuantizationCost | None:
        if not self.signal:
            return None
        sqnr = 10 * np.log10(self.signal / self.noise) if self.noise else MOST_DB
        cosine = self.product / np.sqrt(self.signal) / np.sqrt(self.energy) if self.energy else 0.0
        top1 = self.agreeing / self.rows if self.rows else None
        return QuantizationCost(name, float(np.clip(sqnr, -MOST_DB, MOST_DB)), float(cosine), top1)


@dataclass(frozen=True, slots=True)
class ByLayer:
    """`costs` are by the quantized model's node, and `biased` are its operators with a wrong scale.

    `unmatched` are the outputs that are unlike the float model's even from its values on the way there.
    """

    costs: dict[str, QuantizationCost]
    biased: list[Culprit]
    unmatched: list[str]


def by_layer(model: Model, quantized: Model, calls: Sequence[Call], scratch: Path) -> ByLayer:
    """Runs in a worker. The calls are of one entry point, and the first finds the tensors that correspond."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    exact, graph = (graph_of(each, calls[0].entry) for each in (model, quantized))
    tallies: dict[str, Tally] = defaultdict(Tally)
    counterparts: dict[str, str] = {}
    biased: list[Culprit] = []
    unmatched: list[str] = []
    for number, call in enumerate(calls):
        scratch.unlink(missing_ok=True)
        values = record_values(exact, call.inputs, scratch)
        inputs = stored_inputs(graph, call.inputs)
        if number == 0:
            counterparts, biased, unmatched = _compare(exact, values, graph, inputs)
        counterparts |= edge_of(exact, graph, "outputs")
        for node, held in graph.walk(inputs):
            announce(Stage.REFERENCE, "the reference")
            for name in node.outputs:
                if counterparts.get(name) in values:
                    tallies[node.name].add(values[counterparts[name]], real(graph, name, held[name]))
    scratch.unlink(missing_ok=True)
    costs = {name: cost for name, tally in tallies.items() if (cost := tally.cost(name))}
    return ByLayer(costs, biased, unmatched)


def _compare(
    exact: Graph, values: TensorStore, graph: Graph, inputs: Tensors
) -> tuple[dict[str, str], list[Culprit], list[str]]:
    """The float model's tensor for each quantized one, and `biased` and `unmatched` of `ByLayer`."""
    counterparts, biased, unmatched = {}, [], []
    outputs = {spec.tensor: spec.name for spec in graph.signature.outputs}
    faithful = {"", *graph.constants, *fixed_tensors(graph)}
    for spec in graph.signature.inputs:
        given = values[edge_of(exact, graph, "inputs")[spec.tensor]]
        if _is_faithful(given, real(graph, spec.tensor, inputs[spec.name])):
            faithful.add(spec.tensor)
    for match in matches(exact, values, graph, inputs, lossy=True):
        counterparts[match.tensor] = match.counterpart
        if faithful.issuperset(match.node.inputs) and (problem := _bias(graph, match, values)):
            biased.append(Culprit((match.node.name,), (match.node.op,), problem))
        right = values[match.counterpart]
        if right.shape == match.value.shape:
            stored = stored_like(graph, match.tensor, right, match.value.dtype)
            if _is_faithful(right, real(graph, match.tensor, stored)):
                faithful.add(match.tensor)
            if match.tensor in outputs and _are_apart(graph, match, stored):
                unmatched.append(outputs[match.tensor])
    return counterparts, biased, unmatched


def _are_apart(graph: Graph, match: Match, stored: Array) -> bool:
    want, got = (real(graph, match.tensor, each) for each in (stored, match.value))
    if not is_float(want.dtype):
        return False
    want, got = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (want, got))
    return bool(np.linalg.norm(got - want) > SIMILAR * np.linalg.norm(want))


def _is_faithful(exact: Array, stored: Array) -> bool:
    if not is_float(exact.dtype):
        return True
    want, error = exact.astype(np.float64).ravel(), (stored.astype(np.float64) - exact).ravel()
    return bool(abs(want @ error) <= MOST_INPUT_BIAS * (want @ want))


def _bias(graph: Graph, match: Match, values: TensorStore) -> str:
    """Says how the operator's output, from the float model's inputs, leans away from the float model's."""
    exact, got = values[match.counterpart], real(graph, match.tensor, match.value)
    if exact.shape != got.shape or not is_float(exact.dtype) or not is_float(got.dtype):
        return ""
    kept, step = np.isfinite(exact) & np.isfinite(got), 0.0
    if (quantization := graph.quantization(match.tensor)) and not is_float(match.value.dtype):
        # Calibration may have clipped what lies near either end of the range.
        limits = np.iinfo(match.value.dtype)
        place = (exact / quantization.scale + quantization.zero_point - limits.min) / (
            limits.max - limits.min
        )
        kept, step = kept & (abs(place - 0.5) < 0.45), float(quantization.scale.max())
    want, got = exact[kept].astype(np.float64), got[kept].astype(np.float64)
    if want.size < FEWEST_ELEMENTS or want.std() <= FEWEST_STEPS * step:
        return ""
    gain = float(np.cov(want, got, bias=True)[0, 1] / want.var())
    offset = float(got.mean() - gain * want.mean())
    line = gain * want + offset
    bias, left_over, error, signal = map(np.linalg.norm, (line - want, got - line, got - want, want))
    if bias < LEAST_BIAS * signal or left_over > MOST_LEFT_OVER * error:
        return ""
    return f"on the float model's inputs, its output is {gain:.3f} times the float model's {offset:+.3g}"
