"""A quantized ONNX model in which nothing is rounded: its quantized tensors hold fractions of a step."""

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Constants, Node
from opdiff.core.model import Model
from opdiff.core.quantization import DYNAMIC, NEAREST, FloatEquivalent, Levels
from opdiff.core.semantics import Function, Semantics
from opdiff.core.tensors import Array, is_integer
from opdiff.formats.onnx.graph import OnnxGraph

WITHOUT_FLOAT_FORM = (
    "QLinear",
    "QGemm",
    "QAttention",
    "ConvInteger",
    "MatMulNBits",
    "MatMulIntegerToFloat",
    "DynamicQuantizeM",
    "DynamicQuantizeLSTM",
)
ONE = np.ones((), np.float32)
WHOLE_NUMBERS = Levels(ONE, weights=True)
# A runtime may fuse the operators between two quantizations into a fixed-point kernel, which rounds twice.
KERNEL_STEPS = 1.0


def float_equivalent(model: Model) -> FloatEquivalent:
    if any(op.startswith(WITHOUT_FLOAT_FORM) for op in model.ops):
        raise Unsupported("the model has quantized operators with no float form")
    graph = _Unrounded(model)
    return FloatEquivalent(
        graph, graph.signature, graph.levels_of, Constants(graph.weights, lambda decode: decode())
    )


class _Unrounded(OnnxGraph):
    """Each quantizing node gives way to one with the float function that it rounds like."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.levels_of: dict[str, Levels] = {}
        self.weights: dict[str, Callable[[], Array]] = {}
        self._functions: dict[Node, Callable[..., Array]] = {}
        self._quantized: set[str] = set()
        self.nodes = [each for node in self.nodes for each in self._rewritten(node)]

    def evaluate(self, node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
        if node in self._functions:
            return [np.asarray(self._functions[node](*inputs), np.float32)]
        return super().evaluate(node, inputs)

    def _rewritten(self, node: Node) -> list[Node]:
        if node.op == "DequantizeLinear":
            return self._dequantize(node)
        if not self._quantized.isdisjoint(node.inputs) or node.op.endswith("QuantizeLinear"):
            self._quantized.update(node.outputs)
        if node.op == "QuantizeLinear":
            return [self._quantize(node)]
        if node.op == "DynamicQuantizeLinear":
            result, scale, zero_point = node.outputs
            self.levels_of[result] = DYNAMIC
            self.weights.update({scale: lambda: ONE, zero_point: lambda: 0 * ONE})
            return [self._node(node, Function.IDENTITY, node.inputs, result, lambda value: value)]
        if node.op == "MatMulInteger":
            operands = [self._centred(node, slot) for slot in (0, 1)]
            names = tuple(f"{node.outputs[0]} operand {slot}" for slot in (0, 1))
            product = self._node(node, Function.MATMUL, names, node.outputs[0], np.matmul)
            return [*filter(None, operands), product]
        return [node]

    def _node(
        self,
        replaced: Node,
        function: Function,
        inputs: Sequence[str],
        output: str,
        compute: Callable[..., Array],
    ) -> Node:
        node = Node(output, replaced.op, tuple(inputs), (output,), semantics=Semantics(function))
        self._functions[node] = compute
        return node

    def _parameters(self, node: Node) -> tuple[Array, Array]:
        names = [name for name in node.inputs[1:] if name]
        if any(name not in self.constants for name in names):
            raise Unsupported("the model computes its quantization parameters")
        scale = self.constants[names[0]].astype(np.float32)
        kind = onnx.helper.tensor_dtype_to_np_dtype(
            node.attributes.get("output_dtype") or onnx.TensorProto.UINT8
        )
        return scale, self.constants[names[1]] if names[1:] else np.zeros(scale.shape, kind)

    def _quantize(self, node: Node) -> Node:
        scale, zero_point = self._parameters(node)
        if not is_integer(zero_point.dtype):
            raise Unsupported("the model quantizes to a floating-point type")
        limits, source = ml_dtypes.iinfo(zero_point.dtype), node.inputs[0]
        given = source in self.constants or any(spec.tensor == source for spec in self.signature.inputs)
        self.levels_of[node.outputs[0]] = Levels(
            ONE,
            limits.min * ONE,
            limits.max * ONE,
            zero=float(zero_point.flat[0]),
            steps=NEAREST if given else KERNEL_STEPS,
        )

        def quantize(value: Array) -> Any:
            return value / _aligned(scale, value, node) + _aligned(zero_point, value, node)

        return self._node(node, Function.ALGEBRAIC, [source], node.outputs[0], quantize)

    def _dequantize(self, node: Node) -> list[Node]:
        (scale, zero_point), source, result = self._parameters(node), node.inputs[0], node.outputs[0]

        def dequantize(value: Array) -> Array:
            centred = value.astype(np.float32) - _aligned(zero_point, value, node)
            return np.asarray(centred * _aligned(scale, value, node))

        if source in self.constants:
            self.weights[result] = lambda: dequantize(self.constants[source])
            self.levels_of[result] = Levels(_aligned(scale, self.constants[source], node), weights=True)
            return []
        if source not in self._quantized:  # Rows that were looked up in a table of weights.
            self.levels_of[result] = Levels(scale.max(), weights=True)
        return [self._node(node, Function.AFFINE, [source], result, dequantize)]

    def _centred(self, node: Node, slot: int) -> Node | None:
        """One operand of an integer product, less its zero point."""
        name = f"{node.outputs[0]} operand {slot}"
        sources = [each for each in node.inputs[slot::2] if each]

        def centre(value: Array, zero_point: Any = 0) -> Array:
            return np.asarray(value.astype(np.float32) - zero_point, np.float32)

        if any(each not in self.constants for each in sources):
            return self._node(node, Function.AFFINE, sources, name, centre)
        self.weights[name] = lambda: centre(*(self.constants[each] for each in sources))
        self.levels_of[name] = WHOLE_NUMBERS
        return None


def _aligned(parameter: Array, value: Array, node: Node) -> Array:
    """A scale or zero point for the whole tensor, for each index of an axis, or for each block of it."""
    parameter, axis = parameter.astype(np.float32), node.attributes.get("axis", 1)
    if parameter.size == 1:
        return parameter.reshape(())
    if block := node.attributes.get("block_size"):
        return np.asarray(np.take(parameter, np.arange(value.shape[axis]) // block, axis))
    return parameter.reshape([-1 if each == axis % value.ndim else 1 for each in range(value.ndim)])
