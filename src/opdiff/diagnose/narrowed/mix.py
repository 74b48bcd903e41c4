"""A quantized model run layer by layer beside its float original, with any of the layers kept in float."""

import math
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from opdiff.core.graph import Graph, Node, fixed_tensors, needed_for, read_from_outside
from opdiff.core.result import LayerLoss, Mix, Stage
from opdiff.core.semantics import Function, Quantized
from opdiff.core.tensors import Array, DType, Tensors, is_float
from opdiff.diagnose.matching import edge_of, real, stored_like
from opdiff.diagnose.trace import CONVERTING
from opdiff.engine.worker import announce
from opdiff.judge.loss import Tally, tallies
from opdiff.judge.operators import RULES, Kind

# A layer that is better than this, in dB, is as good as float.
LOSSLESS = 100.0
# So many layers are each run alone through to the outputs, and the others keep their order.
MOST_FOLLOWED = 48


@dataclass(frozen=True, slots=True)
class _Layer:
    """It computes the float model's `counterpart` by the nodes `exact`, and the copy's `tensor` by `nodes`.

    `reads` gives the counterpart of each tensor that those read from earlier layers.
    """

    counterpart: str
    tensor: str
    exact: Sequence[Node]
    nodes: Sequence[Node]
    reads: Mapping[str, str]

    @property
    def main(self) -> Node:
        kinds = [RULES[node.semantics.function].kind for node in self.exact]
        return self.exact[kinds.index(Kind.SUM) if Kind.SUM in kinds else -1]

    @property
    def last(self) -> str:
        return next((each.name for each in self.nodes[::-1] if each.semantics.function not in CONVERTING), "")


class Mixer:
    """`pairs` has, in the copy's order, each of its tensors that the float model has too, and its dtype."""

    def __init__(
        self, exact: Graph, copy: Graph, pairs: Mapping[str, tuple[str, DType]], inputs: Mapping[str, DType]
    ) -> None:
        self._exact, self._copy = exact, copy
        self._dtypes = {**inputs, **{name: dtype for name, (_, dtype) in pairs.items()}}
        unrounded = {
            node.inputs[0]
            for node in copy.nodes
            if node.semantics.function is Function.QUANTIZE and Quantized.RESULTS in node.semantics.quantized
        }
        self._producers = {name: node for node in copy.nodes for name in node.outputs}
        # A copy of a tensor is no layer.
        self._sources: dict[str, str] = {}
        for node in (each for each in exact.nodes if each.semantics.function is Function.IDENTITY):
            self._sources |= {a: self._source(b) for a, b in zip(node.outputs, node.inputs, strict=False)}
        tensors: dict[str, list[str]] = {}
        for name, (counterpart, _) in pairs.items():
            tensors.setdefault(self._source(counterpart), []).extend({name} - unrounded)
        stops = edge_of(exact, copy, "inputs")
        done, fixed = {spec.tensor for spec in exact.signature.inputs}, fixed_tensors(exact)
        self._layers = []
        for counterpart in (name for node in exact.nodes for name in node.outputs if name not in fixed):
            if own := tensors.get(counterpart):
                nodes = needed_for(own[-1:], copy.nodes, stops)
                reads = {name: stops[name] for name in (*read_from_outside(nodes), own[-1]) if name in stops}
                floats = needed_for([counterpart], exact.nodes, done)
                self._layers.append(_Layer(counterpart, own[-1], floats, nodes, reads))
                done.add(counterpart)
                stops[self._before_rounding(own[0])] = counterpart

    def _source(self, name: str) -> str:
        return self._sources.get(name, name)

    def _before_rounding(self, name: str) -> str:
        """A quantized layer rounds what a float one gives it."""
        back = self._producers[name]
        there = (
            self._producers.get(back.inputs[0]) if back.semantics.function is Function.DEQUANTIZE else None
        )
        return there.inputs[0] if there and there.semantics.function is Function.QUANTIZE else name

    def _value(self, layer: _Layer, values: Tensors, in_float: bool) -> Array:
        announce(Stage.REFERENCE, "the reference")
        if in_float:
            *_, (_, held) = self._exact.walk_through(layer.exact, values)
            return held[layer.counterpart]
        given = {
            name: stored_like(self._copy, name, values[each], self._dtypes.get(name, values[each].dtype))
            for name, each in layer.reads.items()
        }
        for _, held in self._copy.walk_through(layer.nodes, given):
            given.update({layer.tensor: held[layer.tensor]} if layer.tensor in held else {})
        value = real(self._copy, layer.tensor, given[layer.tensor])
        return value.astype(values[layer.counterpart].dtype)

    def _run(self, values: Tensors, quantized: Collection[str]) -> Tensors:
        """The outputs. `values` are the float model's, which hold up to the first quantized layer."""
        changed: dict[str, Array] = {}
        mixed = ChainMap(changed, cast(dict[str, Array], values))  # Only ever read.
        for layer in self._layers:
            in_float = layer.counterpart not in quantized
            if not in_float or not changed.keys().isdisjoint(read_from_outside(layer.exact)):
                changed[layer.counterpart] = self._value(layer, mixed, in_float)
        outputs = {spec.name: self._source(spec.tensor) for spec in self._exact.signature.outputs}
        return {name: mixed[tensor] for name, tensor in outputs.items() if tensor in mixed}

    def _sqnr(self, samples: Sequence[Tensors], quantized: Collection[str]) -> float:
        right = [self._run(values, ()) for values in samples]
        found = tallies(right, [self._run(values, quantized) for values in samples])
        return min((each.sqnr for each in found.values() if each.signal), default=math.inf)

    def losses(self, values: Tensors) -> dict[str, LayerLoss]:
        """By `counterpart`, worst first."""
        found = {}
        for layer in (each for each in self._layers if is_float(values[each.counterpart].dtype)):
            tally = Tally()
            tally.add(values[layer.counterpart], self._value(layer, values, in_float=False))
            if tally.signal and tally.sqnr < LOSSLESS:
                found[layer.counterpart] = LayerLoss(layer.main.name, layer.main.op, tally.sqnr, layer.last)
        return dict(sorted(found.items(), key=lambda each: each[1].sqnr))

    def fewest_in_float(
        self, samples: Sequence[Tensors], losses: Mapping[str, LayerLoss], wanted: float
    ) -> Mix:
        """Those that cost the outputs most, up to the first number that reaches this SQNR, or else all."""
        order = list(losses)
        order[:MOST_FOLLOWED] = sorted(
            order[:MOST_FOLLOWED], key=lambda each: self._sqnr(samples[:1], [each])
        )
        every, reached = {layer.counterpart for layer in self._layers}, dict[int, float]()

        def reaches(count: int) -> bool:
            reached[count] = self._sqnr(samples, every.difference(order[:count]))
            return reached[count] >= wanted

        short, enough = 0, min(1, len(order))
        while not reaches(enough) and enough < len(order):
            short, enough = enough, min(2 * enough, len(order))
        while reached[enough] >= wanted and enough - short > 1:
            middle = (short + enough) // 2
            short, enough = (short, middle) if reaches(middle) else (middle, enough)
        return Mix(tuple(losses[each].node for each in order[:enough]), reached[enough])
