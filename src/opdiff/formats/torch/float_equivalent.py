"""A PT2E model in which nothing is rounded: its quantized tensors hold fractions of a step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.graph import Constants, Node, Slots
from opdiff.core.quantization import DYNAMIC, NEAREST, FloatEquivalent, Levels
from opdiff.core.semantics import Function, Operand, Semantics
from opdiff.core.tensors import Array
from opdiff.formats.eager.listing import ListingGraph
from opdiff.formats.torch.live import TorchGraph

ONE = np.ones((), np.float32)
# A runtime fuses the operators between two quantizations into a fixed-point kernel, which rounds twice.
KERNEL_STEPS = 1.0


def float_equivalent(quantized: ListingGraph) -> FloatEquivalent:
    graph = _Unrounded(quantized)
    return FloatEquivalent(
        graph, graph.signature, graph.levels_of, Constants(graph.weights, lambda get: get())
    )


class _Unrounded(TorchGraph):
    def __init__(self, quantized: ListingGraph) -> None:
        super().__init__(quantized.listing, quantized.signature)
        self.levels_of: dict[str, Levels] = {}
        self.weights: dict[str, Callable[[], Array]] = {}
        self._functions: dict[Node, Callable[[Array], Any]] = {}
        self.nodes = [each for node in self.nodes for each in self._rewritten(node)]

    def evaluate(self, node: Node, inputs: Slots) -> Slots:
        if node in self._functions and inputs[0] is not None:
            return [np.asarray(self._functions[node](inputs[0].astype(np.float32)), np.float32)]
        return super().evaluate(node, inputs)

    def _rewritten(self, node: Node) -> list[Node]:
        function, source, result = node.semantics.function, next(iter(node.inputs), ""), node.outputs[0]
        if function not in (Function.QUANTIZE, Function.DEQUANTIZE):
            return [node]
        if any(name not in self.constants for name in node.inputs[1:]):
            # It finds its range from the values as they arrive.
            self.levels_of.update({result: DYNAMIC} if function is Function.QUANTIZE else {})
            return [self._in_place_of(node, Function.IDENTITY, lambda value: value)]
        scale = self.constants[node.inputs[1]].astype(np.float32)
        has_zero = isinstance(node.semantics.offset, Operand)
        zero = self.constants[node.inputs[2]].astype(np.float32) if has_zero else 0 * scale
        axis, least, most = node.attributes["levels"]

        def along(parameter: Array, value: Array) -> Array:
            return parameter.reshape([-1 if each == axis else 1 for each in range(value.ndim)])

        def quantize(value: Array) -> Any:
            return value / along(scale, value) + along(zero, value)

        def dequantize(value: Array) -> Any:
            return (value.astype(np.float32) - along(zero, value)) * along(scale, value)

        if function is Function.DEQUANTIZE and source in self.constants:
            self.weights[result] = lambda: dequantize(self.constants[source])
            self.levels_of[result] = Levels(along(scale, self.constants[source]), weights=True)
            return []
        if function is Function.QUANTIZE:
            given = source in self.constants or source in self.listing.inputs
            steps = NEAREST if given else KERNEL_STEPS
            self.levels_of[result] = Levels(
                ONE, least * ONE, most * ONE, float(zero.flat[0]), steps, scale=float(scale.max())
            )
            return [self._in_place_of(node, Function.ALGEBRAIC, quantize)]
        return [self._in_place_of(node, Function.AFFINE, dequantize)]

    def _in_place_of(self, node: Node, function: Function, compute: Callable[[Array], Any]) -> Node:
        new = replace(node, inputs=node.inputs[:1], semantics=Semantics(function))
        self._functions[new] = compute
        return new
