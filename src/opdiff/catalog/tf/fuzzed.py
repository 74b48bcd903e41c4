"""Graphs on which fuzzing found a fault that no other suite showed."""

from typing import Any

from opdiff.catalog.tf.common import Graphs, apply, ops_in, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform


class _Terms:
    def __init__(self, case: TensorFlowCase) -> None:
        self._case, self.constant = case, case.constant
        self._names = iter("xyzuvw")

    def x(self, *shape: int | None, dtype: str = "float32", values: Any = None) -> Any:
        return self._case.input(next(self._names), shape, dtype, values)

    def w(self, *shape: int) -> Any:
        return self.constant(self._case.array(shape, values=uniform(0.5, 2)))


def _convolved(x: Any, weights: Any) -> Any:
    return apply("Conv2D", x, weights, [1, 1, 1, 1], "VALID")


_GRAPHS: Graphs = {
    "relu6_of_product": (
        "MatMul Relu6",
        lambda t: tf.nn.relu6(
            apply("MatMul", t.x(2, 3, values=uniform(-1, 4)), t.x(3, 4, values=uniform(-1, 4)))
        ),
    ),
    "reciprocal_of_transpose": (
        "Transpose Reciprocal",
        lambda t: apply("Reciprocal", tf.transpose(t.x(2, 3, values=uniform(2, 9)))),
    ),
    "dynamic_times_zero": ("Mul", lambda t: t.x(None) * 0.0),
    "sum_by_einsum": ("Einsum", lambda t: apply("Einsum", [t.x(2, 3, 4)], "bij->jb")),
    "no_nan_times_zero": ("MulNoNan", lambda t: apply("MulNoNan", t.x(3), 0.0)),
    "ones_like_bytes": ("OnesLike", lambda t: apply("OnesLike", t.x(3, dtype="uint8"))),
    "slice_past_the_end": ("StridedSlice", lambda t: t.x(1, 2)[0:1, 1:7]),
    "maximum_with_zeros_of_higher_rank": (
        "Mul Maximum",
        lambda t: tf.maximum((x := t.x(values=1.5)) * t.constant([0.0]), x),
    ),
    "squeeze_of_transpose": (
        "Transpose Squeeze",
        lambda t: tf.squeeze(tf.transpose(t.x(1, 2, 2), [0, 2, 1]), [-3]),
    ),
    "dynamic_log_gamma": ("Lgamma", lambda t: apply("Lgamma", t.x(None, values=uniform(1, 4)))),
    "angle_to_a_constant": ("Atan2", lambda t: apply("Atan2", t.x(3), 1.0)),
    "product_of_fake_quantized": (
        "FakeQuantWithMinMaxArgs BatchMatMulV2",
        lambda t: apply(
            "BatchMatMulV2", apply("FakeQuantWithMinMaxArgs", t.x(1, 1, 2), -2.1, 2.3), t.w(2, 2)
        ),
    ),
    "convolution_plus_column": (
        "Conv2D AddV2",
        lambda t: _convolved(t.x(1, 1, 2, 1), t.w(1, 1, 1, 2)) + t.w(2, 1),
    ),
    "dynamic_depthwise_filter": (
        "DepthwiseConv2dNative",
        lambda t: apply("DepthwiseConv2dNative", t.x(1, 1, 6, 3), t.x(1, None, 3, 1), [1, 1, 1, 1], "SAME"),
    ),
    "reduced_batch_of_diagonals": (
        "MatrixDiagPart Max Sum",
        lambda t: tf.reduce_sum(tf.reduce_max(apply("MatrixDiagPart", t.x(1, 2, 1, 1)), [2]), [1]),
    ),
    "minimum_of_expanded": (
        "ExpandDims Min",
        lambda t: tf.reduce_min(tf.expand_dims(t.x(1, 1, 2, 2), 4), [-2]),
    ),
    "argmax_of_overlapping_windows": (
        "MaxPoolWithArgmax",
        lambda t: tuple(apply("MaxPoolWithArgmax", t.x(1, 1, 3, 1), [1, 1, 2, 1], [1, 1, 1, 1], "VALID")),
    ),
    "product_of_integer_adjoints": (
        "BatchMatMulV2",
        lambda t: apply(
            "BatchMatMulV2", t.x(3, 2, dtype="int32"), t.x(4, 3, dtype="int32"), adj_x=True, adj_y=True
        ),
    ),
    "transposed_convolution_with_a_gap": (
        "Conv2DBackpropInput",
        lambda t: apply(
            "Conv2DBackpropInput", [1, 1, 4, 1], t.w(1, 1, 1, 1), t.x(1, 1, 2, 1), [1, 1, 2, 1], "VALID"
        ),
    ),
}
_QUANTIZED: Graphs = {
    "difference_from_itself": (
        "SquaredDifference",
        lambda t: tf.math.squared_difference(x := t.x(4), x) + t.x(4),
    ),
    "maximum_of_resized": (
        "ResizeBilinear Maximum",
        lambda t: tf.maximum(
            y := apply(
                "ResizeBilinear", t.x(1, 3, 1, 1, values=[1.2, -0.2, 1.9]), [6, 2], align_corners=True
            ),
            y,
        ),
    ),
    "average_beside_a_constant": (
        "AvgPool ConcatV2",
        lambda t: tf.concat(
            [
                tf.nn.avg_pool2d(t.x(1, 1, 2, 1, values=[-1.9, 0.5]), [1, 2], 1, "VALID"),
                t.constant([[[[-2.0]]]]),
            ],
            3,
        ),
    ),
    "transposed_convolution_by_an_input": (
        "Conv2DBackpropInput",
        lambda t: apply(
            "Conv2DBackpropInput",
            [1, 2, 2, 1],
            t.x(1, 1, 1, 1, values=1.0),
            t.w(1, 2, 2, 1),
            [1, 1, 1, 1],
            "VALID",
        ),
    ),
}
_ALL = {**_GRAPHS, **_QUANTIZED}


@tensorflow_suite(grid(graph=_ALL), grid(graph=_QUANTIZED, quantize=["int8"]), ops=ops_in(_ALL))
def fuzzed(case: TensorFlowCase, graph: str) -> Any:
    return _ALL[graph][1](_Terms(case))
