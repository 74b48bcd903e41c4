"""Graphs on which fuzzing found a fault that no other suite showed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import ascending, uniform


class _Terms:
    def __init__(self, case: OnnxCase) -> None:
        self._case, self.constant = case, case.constant
        self._names = iter("xyzuvw")

    def x(self, *shape: int | None, dtype: str = "float32", values: Any = None) -> Any:
        return self._case.input(next(self._names), shape, dtype, values)

    def w(self, *shape: int) -> Any:
        return self.constant(self._case.array(shape, values=uniform(0.5, 2)))

    def dequantized(self, stored: Any, scale: float = 0.0625) -> Any:
        return self._case.op.DequantizeLinear(stored, scale, np.int8(0))

    def quantized(self, x: Any, scale: float = 0.0625) -> Any:
        return self._case.op.QuantizeLinear(x, scale, np.int8(0))

    def rounded(self, x: Any, scale: float = 0.0625) -> Any:
        return self.dequantized(self.quantized(x, scale), scale)


def _nearly_gelu(op: Any, t: _Terms) -> Any:
    x = t.x(8)
    inner = op.Mul(op.Add(x, op.Mul(op.Pow(x, 3.0), 0.044715)), 0.8058634)
    return op.Mul(op.Mul(x, 0.5), op.Add(op.Tanh(inner), 1.0))


def _two_cells_on_one_input(op: Any, t: _Terms) -> Any:
    x = t.x(2, 2, 1)
    return op.RNN(x, t.w(1, 1, 1), t.w(1, 1, 1), hidden_size=1), op.LSTM(
        x, t.w(1, 4, 1), t.w(1, 4, 1), hidden_size=1
    )


def _scale_before_root_mean_square(op: Any, t: _Terms) -> Any:
    spread = op.Sqrt(op.Add(op.ReduceMean(op.Pow(x := t.x(4), 2.0), [-1]), 1e-3))
    return op.Mul(t.w(4), op.Div(x, spread))


def _places_of_quantized_maxima(op: Any, t: _Terms) -> Any:
    maxima, places = op.MaxPool(t.x(1, 1, 4, values=ascending(0.001, 0.001)), kernel_shape=[2], outputs=2)
    return places, t.quantized(maxima)


# By name: the operators that it tests, and the graph.
_GRAPHS: Mapping[str, tuple[str, Callable[[Any, _Terms], Any]]] = {
    "slice_of_dequantized": (
        "DequantizeLinear Slice",
        lambda op, t: op.Slice(t.dequantized(t.x(4, dtype="int8")), [0], [3]),
    ),
    "negation_as_condition_and_value": (
        "Not Where",
        lambda op, t: op.Where(y := op.Not(t.x(8, dtype="bool")), y, t.x(8, dtype="bool")),
    ),
    "gelu_of_doubles": ("Gelu", lambda op, t: op.Gelu(t.x(6, dtype="float64"), approximate="tanh")),
    "inverse_transform_of_doubles": (
        "DFT",
        lambda op, t: op.DFT(t.x(1, 3, 1, dtype="float64"), None, 1, inverse=1),
    ),
    "product_of_widened_transpose": (
        "Transpose Cast MatMul",
        lambda op, t: op.MatMul(
            op.Cast(op.Transpose(t.x(2, 3, 4), perm=[1, 0, 2]), to=np.float64), t.x(4, 2, dtype="float64")
        ),
    ),
    "output_before_quantization": (
        "Transpose QuantizeLinear",
        lambda op, t: (y := op.Neg(t.x(2, 3)), t.rounded(op.Transpose(y))),
    ),
    "scale_before_root_mean_square": ("Pow ReduceMean", _scale_before_root_mean_square),
    "places_of_quantized_maxima": ("MaxPool QuantizeLinear", _places_of_quantized_maxima),
    "clip_of_empty_wrap": ("Pad Clip", lambda op, t: op.Clip(op.Pad(t.x(3), [0, 0], mode="wrap"), None, 1.0)),
    "sum_with_rounded_constant": (
        "QuantizeLinear Add",
        lambda op, t: op.Add(t.rounded(t.x(2)), t.rounded(t.w(2))),
    ),
    "condition_as_value": (
        "Where",
        lambda op, t: op.Where(y := t.x(8, dtype="bool"), t.x(8, dtype="bool"), y),
    ),
    "uneven_halves": ("Split", lambda op, t: op.Split(t.x(5), axis=-1, num_outputs=2, outputs=2)),
    "minimum_of_squeezed": ("Squeeze Min", lambda op, t: op.Min(op.Squeeze(t.x(1), [0]), t.w(1))),
    "quotient_of_negative_sum": (
        "ReduceSum Div",
        lambda op, t: op.Div(
            op.ReduceSum(t.x(2, dtype="int32", values=[-3, -4]), [0], keepdims=0), np.int32(4)
        ),
    ),
    "two_cells_on_one_input": ("RNN LSTM", _two_cells_on_one_input),
    "nearly_gelu": ("Pow Tanh", _nearly_gelu),
    "norm_of_small_values": (
        "LpNormalization",
        lambda op, t: op.LpNormalization(t.x(4, values=uniform(1e-4, 1e-3))),
    ),
    "average_with_dynamic_width": (
        "AveragePool",
        lambda op, t: op.AveragePool(t.x(1, 1, 3, None), kernel_shape=[2, 1], strides=[2, 1]),
    ),
    "sum_that_grows_last": ("Sum", lambda op, t: op.Sum(t.x(), t.w(), t.x(3))),
    "pool_that_skips_the_end": (
        "MaxPool",
        lambda op, t: op.MaxPool(t.x(1, 1, 1, 3), kernel_shape=[1, 2], strides=[1, 3]),
    ),
    "cubic_along_one_axis": (
        "Resize",
        lambda op, t: op.Resize(t.x(1, 1, 3), None, None, [1, 1, 5], mode="cubic"),
    ),
    "two_narrow_products": ("Gemm", lambda op, t: op.Gemm(op.Gemm(t.x(4, 1), t.w(1, 1)), t.w(1, 2))),
    "sum_of_flattened": (
        "Flatten ReduceSum",
        lambda op, t: op.ReduceSum(op.Flatten(t.x(1)), [-2], keepdims=0),
    ),
    "scaled_product_with_vector": ("MatMul Mul", lambda op, t: op.Mul(op.MatMul(t.x(2, 2), t.x(2)), t.w(2))),
    "negated_product_with_vector": ("MatMul Neg", lambda op, t: op.Neg(op.MatMul(t.x(1, 1, 2), t.w(2)))),
    "divided_integer_product": (
        "MatMulInteger Div",
        lambda op, t: op.Div(
            op.MatMulInteger(t.x(1, 2, 1, 1, dtype="uint8"), np.array([[3]], np.uint8)),
            np.array([[[1]], [[2]]], np.int32),
        ),
    ),
    "gate_with_slope_of_one_axis": (
        "Mul Sigmoid",
        lambda op, t: op.Mul(x := t.x(), op.Sigmoid(op.Mul(x, t.x(1)))),
    ),
    "average_of_rounded_points": (
        "QuantizeLinear GlobalAveragePool",
        lambda op, t: op.GlobalAveragePool(t.rounded(t.x(2, 1, 1))),
    ),
    "layer_after_sum_of_one": (
        "ReduceSum BatchNormalization",
        lambda op, t: op.BatchNormalization(
            op.ReduceSum(t.x(3, 2, 1), [2], keepdims=0), *(t.w(2) for _ in range(4))
        ),
    ),
    "quantized_maximum": (
        "GlobalMaxPool QuantizeLinear",
        lambda op, t: t.quantized(op.GlobalMaxPool(t.x(1, 1, 1, values=1.6))),
    ),
    "average_of_dequantized": (
        "DequantizeLinear AveragePool",
        lambda op, t: (
            op.Neg(
                op.AveragePool(
                    t.dequantized(t.x(1, 1, 1, 4, dtype="int8", values=ascending(-30, 37))),
                    kernel_shape=[1, 2],
                )
            ),
            t.quantized(t.x(1, 1, 1, 2)),
        ),
    ),
}


@onnx_suite(grid(graph=_GRAPHS), ops=lambda params: _GRAPHS[params["graph"]][0].split())
def fuzzed(case: OnnxCase, graph: str) -> Any:
    return _GRAPHS[graph][1](case.op, _Terms(case))
