"""A quantized TFLite model with every quantized tensor turned into float32."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Constants
from opdiff.core.model import Model
from opdiff.core.quantization import DYNAMIC, FLOAT16, NEAREST, FloatEquivalent, Levels
from opdiff.core.tensors import Array, as_dtype
from opdiff.formats.operator_table import Use
from opdiff.formats.tflite import scales, tflite_model
from opdiff.formats.tflite.graph import TFLiteGraph
from opdiff.formats.tflite.semantics import BUILTINS
from opdiff.formats.tflite.tflite_model import schema
from opdiff.formats.tflite.usage import CONVERSIONS, Operator, Usage
from opdiff.judge.operators import RULES, Kind

ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
# Their activation is the cell's own, and not one that follows the operator.
RECURRENT = ("LSTM", "RNN", "SVDF")
# A fixed-point kernel rounds twice, in the multiplier and in the shift, so it may be a whole step off.
KERNEL_STEPS = 1.0
# These only add up stored integers, so with one scale for all they round nothing.
UNSCALED = ("SCATTER_ND",)
# These round more often, or interpolate in a table, whose error is a share of the range and not of a step.
INT8_STEPS = {"HARD_SWISH": 2.0, "LOG_SOFTMAX": 2.0, "RSQRT": 2.0, "DIV": 2.0}
INT16_STEPS = {
    "SOFTMAX": 32.0,
    "TANH": 16.0,
    "LOGISTIC": 16.0,
    "EXP": 4.0,
    "GELU": 4.0,
    "LOG": 4.0,
    "RSQRT": 4.0,
}
# The 16-bit tables have an entry for every 128 input values, so an input may be half that far from one.
TABLES, TABLE_STEPS = ("EXP", "GELU", "LOG", "RSQRT"), 64.0
# A 16-bit constant's largest value may be clipped by a step as well as rounded.
INT16_WEIGHT_STEPS = 1.5
# Integer bilinear resizing holds its scale and its coordinates with this many bits after the point.
RESIZE_BITS = 10


@lru_cache(maxsize=1)
def _usage(content: bytes) -> Usage:
    return Usage(Model("tflite", content, ()))


def _is_quantized(operator: Operator) -> bool:
    return bool(operator.quantized) or (operator.name == "DEQUANTIZE" and "float16" in operator.floats)


def quantized_operators(model: Model, entry: str) -> int:
    usage = _usage(model.read())
    return sum(map(_is_quantized, usage.with_nested(usage.reaching(model.signature(entry)))))


def float_equivalent(model: Model, entry: str) -> FloatEquivalent:
    signature, usage = model.signature(entry), _usage(model.read())
    outermost = usage.reaching(signature)
    if model.stateful or any(map(_is_quantized, list(usage.with_nested(outermost))[len(outermost) :])):
        raise Unsupported("the model has state, or quantized operators inside a loop or a branch")
    return replace(
        _whole_equivalent(model.read(), signature.symbol, usage.subgraph(signature)), signature=signature
    )


@lru_cache(maxsize=1)
def _whole_equivalent(content: bytes, symbol: str, subgraph: int) -> FloatEquivalent:
    """Of all of a subgraph, which the members of a pack share."""
    rewriting = _Rewriting(content, subgraph)
    rewriting.rewrite()
    equivalent = tflite_model.from_bytes(tflite_model.serialize(rewriting.model))
    entry = next((each.name for each in equivalent.signatures if each.symbol == symbol), None)
    graph = TFLiteGraph(equivalent, entry, reference=False)
    names = tflite_model.tensor_names(rewriting.graph)
    weights = Constants(
        {names[index]: decode for index, decode in rewriting.weights.items()}, lambda decode: decode()
    )
    return FloatEquivalent(
        graph,
        graph.signature,
        {names[index]: levels for index, levels in rewriting.levels_of.items()},
        weights,
    )


class _Rewriting:
    """Weights become inputs, so that moving them does not rebuild an interpreter."""

    def __init__(self, content: bytes, subgraph: int) -> None:
        root = schema.Model.GetRootAs(content, 0)
        self._ops = tflite_model.operator_names(root)
        self.model = tflite_model.parse(Model("tflite", content, ()))
        self.graph = self.model.subgraphs[subgraph]
        self.levels_of: dict[int, Levels] = {}
        self.weights: dict[int, Callable[[], Array]] = {}

    def rewrite(self) -> None:
        tensors, operators = self.graph.tensors, self.graph.operators or []
        stored = {index: levels for index, tensor in enumerate(tensors) if (levels := self._levels(tensor))}
        for operator in operators:
            if (
                self._ops[operator.opcodeIndex] == "DEQUANTIZE"
                and self._data(tensors[operator.inputs[0]]) is not None
            ):
                stored.setdefault(int(operator.inputs[0]), FLOAT16)
        for index, levels in stored.items():
            if self._data(tensors[index]) is not None:
                self.weights[index] = partial(
                    scales.dequantized, self.model, self.graph, copy.copy(tensors[index])
                )
                wide = tensors[index].type == schema.TensorType.INT16
                levels = replace(levels, weights=True, steps=INT16_WEIGHT_STEPS if wide else NEAREST)
            self.levels_of[index] = levels
        self.graph.operators = [each for operator in operators for each in self._in_float(operator, stored)]
        for index in stored:
            tensors[index].type, tensors[index].quantization, tensors[index].buffer = (
                schema.TensorType.FLOAT32,
                None,
                0,
            )
        self.graph.inputs = [*self.graph.inputs, *self.weights]

    def _levels(self, tensor: Any) -> Levels | None:
        if (parameters := scales.parameters(self.model, self.graph, tensor)) is None:
            return None
        scale, zero_point = (each.astype(np.float32) for each in parameters)
        limits = ml_dtypes.iinfo(as_dtype(tflite_model.dtype_of(tensor.type)))
        return Levels(
            scale, (float(limits.min) - zero_point) * scale, (float(limits.max) - zero_point) * scale
        )

    def _data(self, tensor: Any) -> Array | None:
        buffer = self.model.buffers[tensor.buffer]
        if tensor.sparsity is not None:
            raise Unsupported("the model has sparse weights")
        return None if buffer.data is None or not len(buffer.data) else np.asarray(buffer.data, np.uint8)

    def _in_float(self, operator: Any, stored: dict[int, Levels]) -> list[Any]:
        op, options = self._ops[operator.opcodeIndex], operator.builtinOptions
        inputs, outputs = [int(each) for each in operator.inputs], [int(each) for each in operator.outputs]
        for index in stored.keys() & outputs:
            sources = [stored[each] for each in inputs if each in stored]
            steps = self._steps(op, index, sources, stored[index])
            if op == "RESIZE_BILINEAR":
                steps += self._coordinate_error(operator) * float(
                    (stored[index].high - stored[index].low) / stored[index].step
                )
            self.levels_of[index] = replace(stored[index], steps=steps, fixed_range=op == "LOG_SOFTMAX")
        if op in CONVERSIONS:
            return [self._operator("CAST", inputs[0], outputs[0])]
        before, after = [], []
        if any(each in self.weights for each in inputs) and stored.keys().isdisjoint(outputs):
            # A kernel with quantized weights and float results quantizes its inputs as they arrive.
            for slot, index in enumerate(inputs):
                if index >= 0 and index not in stored and self._is_float_activation(index):
                    inputs[slot] = self._copy(index)
                    self.levels_of[inputs[slot]] = DYNAMIC
                    before.append(self._operator("CAST", index, inputs[slot]))
        if (
            op in TABLES
            and self.graph.tensors[inputs[0]].type == schema.TensorType.INT16
            and inputs[0] in stored
        ):
            source, inputs[0] = inputs[0], self._copy(inputs[0])
            self.levels_of[inputs[0]] = replace(stored[source], steps=TABLE_STEPS)
            before.append(self._operator("CAST", source, inputs[0]))
        activation = ACTIVATIONS.get(getattr(options, "fusedActivationFunction", 0))
        if activation and not op.endswith(RECURRENT):
            options.fusedActivationFunction, result = 0, outputs[0]
            outputs[0] = self._copy(result)
            after.append(self._operator(activation, outputs[0], result))
        if hasattr(options, "quantizedBiasType"):
            options.quantizedBiasType = schema.TensorType.FLOAT32
        operator.inputs, operator.outputs = inputs, outputs
        return [*before, operator, *after]

    def _steps(self, op: str, index: int, sources: list[Levels], levels: Levels) -> float:
        if not sources:
            return NEAREST
        same = all(
            np.array_equal(each.step, levels.step) and np.array_equal(each.low, levels.low)
            for each in sources
        )
        if same and (op in UNSCALED or RULES[BUILTINS.semantics(op, Use()).function].kind is Kind.MOVE):
            return 0
        table = INT16_STEPS if self.graph.tensors[index].type == schema.TensorType.INT16 else INT8_STEPS
        return table.get(op, KERNEL_STEPS)

    def _coordinate_error(self, operator: Any) -> float:
        """In pixels, over both axes."""
        corners = int(operator.builtinOptions.alignCorners)
        source, result = (
            self.graph.tensors[side[0]].shape[1:3] for side in (operator.inputs, operator.outputs)
        )
        scales = (source - corners) / np.maximum(result - corners, 1) * 2**RESIZE_BITS
        return float(np.sum(np.abs(scales - np.rint(scales)) * result + (scales % 2 != 0)) / 2**RESIZE_BITS)

    def _is_float_activation(self, index: int) -> bool:
        tensor = self.graph.tensors[index]
        return bool(tensor.type == schema.TensorType.FLOAT32) and self._data(tensor) is None

    def _copy(self, index: int) -> int:
        like = self.graph.tensors[index]
        self.graph.tensors.append(schema.TensorT(shape=like.shape, shapeSignature=like.shapeSignature))
        return len(self.graph.tensors) - 1

    def _operator(self, op: str, source: int, result: int) -> Any:
        if op not in self._ops:
            code = getattr(schema.BuiltinOperator, op)
            self._ops.append(op)
            self.model.operatorCodes.append(
                schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
            )
        return schema.OperatorT(opcodeIndex=self._ops.index(op), inputs=[source], outputs=[result])
