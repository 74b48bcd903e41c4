"""A quantized ONNX model in which nothing is rounded: its quantized tensors hold fractions of a step."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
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
from opdiff.formats.onnx.float_forms import FloatForm, float_form
from opdiff.formats.onnx.graph import OnnxGraph
from opdiff.formats.onnx.reference import convolution, products, quantization

# The beginnings of the names of operators that compute on quantized tensors.
QUANTIZED = ("QLinear", "QGemm", "QAttention", "QEmbed", "DynamicQuantize", "GatherBlockQuantized")
ONE = np.ones((), np.float32)
WHOLE_NUMBERS = Levels(ONE, weights=True)
# A runtime may fuse the operators between two quantizations into a fixed-point kernel, which rounds twice.
KERNEL_STEPS = 1.0


def float_equivalent(model: Model) -> FloatEquivalent:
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
            operands = [each if each is None else each.astype(np.float32, copy=False) for each in inputs]
            return [np.asarray(self._functions[node](*operands), np.float32)]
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
        if node.op in ("MatMulInteger", "ConvInteger"):
            return self._integer_product(node, node.inputs[0::2], node.inputs[1::2], node.outputs[0])
        if node.op in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul"):
            return self._scaled_product(node)
        if node.op == "MatMulNBits":
            return [self._n_bit_product(node)]
        if not node.op.startswith(QUANTIZED):
            return [node]
        if form := float_form(node.op, self._kernel(node).operation, len(node.inputs)):
            return self._between_conversions(node, form)
        raise Unsupported(f"{node.op} has no float form")

    def _between_conversions(self, node: Node, form: FloatForm) -> list[Node]:
        inputs, result = (*node.inputs, *[""] * 9), node.outputs[0]
        operands, nodes = [f"{result} operand {at}" for at in form.operands], []
        for at, name in zip(form.operands, operands, strict=True):
            axis = {"axis": form.axis}
            nodes += self._dequantize(
                replace(node, inputs=inputs[at - 1 : at + 2], outputs=(name,), attributes=axis)
            )
        if form.bias is not None and (bias := inputs[form.bias]):
            factors = [self.constants[name] for name in (bias, *(inputs[at] for at in form.operands))]
            operands.append(f"{result} bias")
            self.weights[operands[-1]] = lambda: np.asarray(factors[0] * factors[1] * factors[2], np.float32)
        if not inputs[form.result]:
            return [*nodes, self._node(node, form.function, operands, result, form.compute)]
        self._quantized.add(result)
        real = self._node(node, form.function, operands, f"{result} unrounded", form.compute)
        parameters = inputs[form.result : form.result + 2]
        return [
            *nodes,
            real,
            self._quantize(replace(node, inputs=(*real.outputs, *parameters), attributes={})),
        ]

    def _integer_product(
        self, node: Node, left: Sequence[str], right: Sequence[str], result: str
    ) -> list[Node]:
        """Each operand is its integers and its zero point."""
        names = [f"{result} operand {slot}" for slot in (0, 1)]
        operands = [self._centred(node, *each) for each in zip((left, right), names, strict=True)]
        if node.op == "ConvInteger":
            compute = partial(convolution.conv, self._kernel(node).operation)
            return [*filter(None, operands), self._node(node, Function.CONVOLUTION, names, result, compute)]
        return [*filter(None, operands), self._node(node, Function.MATMUL, names, result, products.product)]

    def _scaled_product(self, node: Node) -> list[Node]:
        inputs, result, nodes = (*node.inputs, *[""] * 4), node.outputs[0], []
        if node.op == "DynamicQuantizeMatMul":
            left, right, scales, bias = [f"{result} input"], inputs[1:4:2], inputs[2:3], inputs[4]
            self.levels_of[left[0]] = DYNAMIC
            nodes.append(self._node(node, Function.IDENTITY, inputs[:1], left[0], lambda value: value))
        else:
            left, right, scales, bias = list(inputs[0:5:4]), inputs[1:6:4], inputs[2:4], inputs[6]
        nodes += self._integer_product(node, left, right, f"{result} product")
        for at, scale in enumerate(scales):
            factors = (nodes[-1].outputs[0], scale)
            nodes.append(self._node(node, Function.MULTIPLY, factors, f"{result} scaled {at}", np.multiply))
        terms = list(filter(None, (nodes[-1].outputs[0], bias)))
        return [*nodes, self._node(node, Function.AFFINE, terms, result, lambda x, bias=0: x + bias)]

    def _n_bit_product(self, node: Node) -> Node:
        (source, *stored, bias), op = (*node.inputs, *[""] * 3)[:6], self._kernel(node).operation
        if any(name and name not in self.constants for name in stored) or stored[3]:
            raise Unsupported("the model computes or reorders its quantized weights")
        name, scales = f"{node.outputs[0]} weights", self.constants[stored[1]].astype(np.float32)
        self.weights[name] = lambda: quantization.n_bit_weights(
            op,
            *(self.constants[each] if each else None for each in stored),  # type: ignore[arg-type]
        )
        steps = np.abs(scales).reshape(op["N"], -1).repeat(op["block_size"], 1)[:, : op["K"]].T
        self.levels_of[name] = Levels(steps, weights=True)

        def compute(a: Array, b: Array, c: Any = 0) -> Array:
            return np.asarray(products.product(a, b) + c)

        made = self._node(
            node, Function.DENSE, [source, name, *filter(None, [bias])], node.outputs[0], compute
        )
        own = replace(made, semantics=replace(node.semantics, function=Function.DENSE))
        self._functions[own] = self._functions.pop(made)
        return own

    def _node(
        self,
        replaced: Node,
        function: Function,
        inputs: Sequence[str],
        output: str,
        compute: Callable[..., Array],
    ) -> Node:
        node = Node(replaced.name, replaced.op, tuple(inputs), (output,), semantics=Semantics(function))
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
            scale=float(scale.max()),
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

    def _centred(self, node: Node, operand: Sequence[str], name: str) -> Node | None:
        """One operand of an integer product, less its zero point."""
        sources = [each for each in operand if each]

        def centre(value: Array, zero_point: Any = 0) -> Array:
            if node.op == "ConvInteger":
                zero_point = np.reshape(zero_point, (-1, *[1] * (value.ndim - 1)))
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
