"""What quantization costs against the float model, and where the two part."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph, Node, culprit_of, fixed_tensors, needed_for, read_from_outside
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.quantization import FloatEquivalent
from opdiff.core.result import Culprit, LayerLoss, Mix, QuantizationCost, Stage
from opdiff.core.semantics import Function
from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Array, DType, Tensors, is_float
from opdiff.diagnose.matching import SIMILAR, Match, edge_of, matches, real, stored_inputs, stored_like
from opdiff.diagnose.narrowed.mix import Mixer
from opdiff.diagnose.trace import graph_of, laid_out_like, record_values
from opdiff.engine.worker import announce
from opdiff.judge.loss import Tally
from opdiff.judge.probing import CannotEvaluate
from opdiff.judge.quantized import rounding_of

# Rounding scatters an operator's outputs around the float ones, and a wrong scale or zero point moves them
# all one way. It is named if a straight line explains most of the error and that is this share of the signal.
LEAST_BIAS = 0.025
MOST_LEFT_OVER = 0.6
# Over so many features, noise moves the gain by a twelfth of its own size, and never by half of it.
WIDE = 144
FEWEST_ELEMENTS = 32
FEWEST_STEPS = 8
# Storing an input may move it this much one way, by clipping or coarse steps, before its readers are excused.
MOST_INPUT_BIAS = 0.01
# An error of this share of the signal is held against the layer's own budget.
UNUSUAL = 0.125
FEW_NODES = 4
_CONVERSIONS = (
    *(Function.QUANTIZE, Function.DEQUANTIZE, Function.DYNAMIC_QUANTIZE),
    *(Function.QUANTIZE_TO_RANGE, Function.DEQUANTIZE_FROM_RANGE, Function.CAST),
)

_log = logging.getLogger(__name__)


def is_quantized(model: Model) -> bool:
    return model_format(model.format).is_quantized(model)


def as_stored(model: Model) -> Model:
    return model_format(model.format).as_stored(model)


@dataclass(frozen=True, slots=True)
class ByLayer:
    """`costs` are by the quantized model's node. `culprits` are where it is unlike the float model.

    `unmatched` are the outputs that are unlike the float model's even from its values on the way there.
    """

    costs: dict[str, QuantizationCost]
    culprits: list[Culprit]
    unmatched: list[str]
    losses: tuple[LayerLoss, ...]
    mix: Mix | None


def by_layer(
    model: Model, copy: Model, calls: Sequence[Call], scratch: Path, wanted: float | None
) -> ByLayer:
    """Runs in a worker. The calls are of one entry point, and the first finds the tensors that correspond.

    A mix is sought if an SQNR is `wanted`.
    """
    announce(Stage.REFERENCE, "the reference", slow=True)
    model, copy = (each.for_call(calls[0].inputs) for each in (model, copy))
    model = laid_out_like(model, copy, Path(tempfile.mkdtemp(dir=scratch), "float"))
    exact, graph = (graph_of(each, calls[0].entry) for each in (model, copy))
    if model.examples:  # A traced graph holds its sizes.
        shapes = [[value.shape for value in call.inputs.values()] for call in calls]
        calls = [call for call, each in zip(calls, shapes, strict=True) if each == shapes[0]]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        samples = [record_values(exact, call.inputs, Path(folder, str(at))) for at, call in enumerate(calls)]
        comparison = _Comparison(exact, samples[0], copy, graph)
        comparison.run(stored_inputs(graph, calls[0].inputs))
        tallies: dict[str, Tally] = defaultdict(Tally)
        for call, values in zip(calls, samples, strict=True):
            for node, held in graph.walk(stored_inputs(graph, call.inputs)):
                announce(Stage.REFERENCE, "the reference")
                for name in filter(comparison.pairs.__contains__, node.outputs):
                    tallies[node.name].add(values[comparison.pairs[name][0]], real(graph, name, held[name]))
        mixer = Mixer(exact, graph, comparison.pairs, comparison.inputs)
        losses = mixer.losses(samples[0])
        mix = None if wanted is None or not losses else mixer.fewest_in_float(samples, losses, wanted)
    costs = {name: cost for name, tally in tallies.items() if (cost := tally.cost(name))}
    return ByLayer(costs, comparison.culprits, comparison.unmatched, tuple(losses.values()), mix)


class _Comparison:
    """Of each quantized operator, on the float model's inputs, with the float model."""

    def __init__(self, exact: Graph, values: TensorStore, copy: Model, graph: Graph) -> None:
        self._exact, self._values, self._copy, self._graph = exact, values, copy, graph
        self._shared = edge_of(exact, graph, "inputs")
        self.inputs: dict[str, DType] = {}
        self.pairs: dict[str, tuple[str, DType]] = {}
        self.culprits: list[Culprit] = []
        self.unmatched: list[str] = []

    def run(self, inputs: Tensors) -> None:
        graph, values = self._graph, self._values
        outputs = {spec.tensor: spec.name for spec in graph.signature.outputs}
        # The shared tensors that storing has changed, which excuses their readers.
        spoilt = set()
        for name, value in graph.by_tensor(inputs).items():
            self.inputs[name] = value.dtype
            if not _is_faithful(values[self._shared[name]], real(graph, name, value)):
                spoilt.add(name)
        for match in matches(self._exact, values, graph, inputs, lossy=True):
            right, name = values[match.counterpart], match.tensor
            if right.shape == match.value.shape:
                stored = stored_like(graph, name, right, match.value.dtype)
                if not _is_faithful(right, real(graph, name, stored)):
                    spoilt.add(name)
                if not match.twin and is_float(right.dtype):
                    self._judge(match, stored, spoilt)
                if name in outputs and _are_apart(graph, match, stored, SIMILAR):
                    self.unmatched.append(outputs[name])
            self.pairs[name], self._shared[name] = (match.counterpart, match.value.dtype), match.counterpart

    def _judge(self, match: Match, stored: Array, spoilt: Collection[str]) -> None:
        if not _are_apart(self._graph, match, stored, LEAST_BIAS):
            return
        nodes = needed_for([match.tensor], self._graph.nodes, self._shared)
        read = [name for name in read_from_outside(nodes) if name in self._shared]
        if any(name in spoilt for name in read):
            return
        problem = _bias(self._graph, match, self._values) if not _converts(nodes) else ""
        if not problem and _are_apart(self._graph, match, stored, UNUSUAL):
            problem = self._beyond_rounding(match, stored, read)
        if problem:
            main = [node for node in nodes if not _converts([node]) and node.outputs[0] not in self._fixed]
            named = main[-1:] if len(main) > FEW_NODES else main or [match.node]
            self.culprits.append(culprit_of(named, problem))

    @cached_property
    def _fixed(self) -> frozenset[str]:
        return fixed_tensors(self._graph)

    @cached_property
    def _equivalent(self) -> FloatEquivalent:
        return model_format(self._copy.format).float_equivalent(self._copy, self._graph.signature.name)

    def _beyond_rounding(self, match: Match, stored: Array, read: Sequence[str]) -> str:
        given = {name: self._values[self._shared[name]] for name in read}
        try:
            allowed = rounding_of(self._equivalent, match.tensor, given)
        except (Unsupported, CannotEvaluate) as reason:
            _log.info("%s has no budget of its own: %s", match.node.name, reason)
            return ""
        want, got = (real(self._graph, match.tensor, each) for each in (stored, match.value))
        error, signal = (
            np.linalg.norm(np.nan_to_num(each, posinf=0, neginf=0)) for each in (got - want, want)
        )
        # The budget is some eight standard deviations.
        if allowed is None or not signal or error <= np.linalg.norm(allowed) / 2:
            return ""
        return f"on the float model's inputs, its output is {error / signal:.0%} off, far beyond rounding"


def _converts(nodes: Sequence[Node]) -> bool:
    return all(node.semantics.function in _CONVERSIONS for node in nodes)


def _are_apart(graph: Graph, match: Match, stored: Array, share: float) -> bool:
    want, got = (real(graph, match.tensor, each) for each in (stored, match.value))
    if not is_float(want.dtype):
        return False
    want, got = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (want, got))
    return bool(np.linalg.norm(got - want) > share * np.linalg.norm(want))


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
    is_wide = exact.ndim <= 3 and exact.shape[-1] >= WIDE and left_over < SIMILAR * signal
    has_gain = is_wide and abs(gain - 1) * np.linalg.norm(want - want.mean()) > left_over / 2
    if bias < LEAST_BIAS * signal or (left_over > MOST_LEFT_OVER * error and not has_gain):
        return ""
    return f"on the float model's inputs, its output is {gain:.3f} times the float model's {offset:+.3g}"
