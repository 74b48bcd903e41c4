"""TensorFlow, through `tf.raw_ops`."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from opdiff.core.target import QUANTIZED_MODES
from opdiff.core.tensors import Array
from opdiff.formats.names import Format
from opdiff.frameworks import lazy
from opdiff.fuzz.dialect import Dialect, table
from opdiff.fuzz.rules.tensorflow import elementwise, layers, movement

tf = lazy("tensorflow")

_COMMON = """AddV2 Sub Mul RealDiv Relu Relu6 Sigmoid Tanh Maximum Minimum Exp Sqrt Neg Cast Softmax Sum Mean
MatMul BatchMatMulV2 Conv2D BiasAdd MaxPool Pad Reshape Transpose ConcatV2 StridedSlice"""
_QUANTIZABLE = """AddV2 Sub Mul Relu Relu6 LeakyRelu Sigmoid Tanh Maximum Minimum Abs Softmax Sum Mean Max
MatMul BatchMatMulV2 Conv2D DepthwiseConv2dNative Conv2DBackpropInput BiasAdd MaxPool AvgPool Pad MirrorPad
Reshape Transpose ConcatV2 Pack Split StridedSlice GatherV2 ResizeBilinear ResizeNearestNeighbor
SquaredDifference"""
_FOLLOWERS = """
Conv2D DepthwiseConv2dNative Conv2DBackpropInput Conv3D: BiasAdd FusedBatchNormV3 AddV2 Sub Mul RealDiv Relu
MatMul BatchMatMulV2 Einsum: BiasAdd AddV2 Sub Mul RealDiv Relu Relu6 Reshape Transpose Softmax Tanh
BiasAdd FusedBatchNormV3: Relu Relu6 AddV2 Mul Sub LeakyRelu
Pad PadV2: Conv2D DepthwiseConv2dNative MaxPool AvgPool Pad Slice
Transpose: Transpose MatMul BatchMatMulV2 Reshape Softmax Mean Sum AddV2 Pad ConcatV2 StridedSlice Tile
AddV2 Sub Mul RealDiv: AddV2 Sub Mul RealDiv MatMul Conv2D DepthwiseConv2dNative Relu Maximum Minimum Mean
Relu Relu6 Maximum Minimum ClipByValue LeakyRelu: Relu Relu6 Maximum Minimum MaxPool ArgMax Max Neg
Reshape Squeeze ExpandDims: Reshape Squeeze ExpandDims Transpose MatMul BatchMatMulV2 AddV2 Mul Relu GatherV2
Slice StridedSlice Split Unpack: StridedSlice ConcatV2 Pack Squeeze Reshape
ConcatV2 Pack: StridedSlice Slice ConcatV2 Split Unpack Relu Reshape
BroadcastTo Tile: AddV2 Mul SelectV2 Sum Mean Reshape BatchMatMulV2 Less
Cast: Cast GatherV2 Reshape Mul
Exp Softmax Sigmoid Softplus: Log Sum Mul Sub Log1p ArgMax Max
Neg Abs Square: Neg Abs Exp Relu AddV2 Sub Sqrt Sum Max Min ArgMax
Sqrt Pow Reciprocal Rsqrt Log: Reciprocal Pow Square RealDiv Mul Exp Max Min
Sum Mean Max Min: Sum Mean Max Sqrt Rsqrt Reshape ExpandDims Sub RealDiv
Less Greater Equal LessEqual GreaterEqual NotEqual LogicalNot: LogicalNot SelectV2 Cast LogicalAnd
"""

# Where LiteRT's name is not the rule's.
_FOR_BUILTINS = {
    "AVERAGE_POOL_2D": "AvgPool",
    "BATCH_MATMUL": "BatchMatMulV2",
    "CONCATENATION": "ConcatV2",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2dNative",
    "DIV": "RealDiv",
    "FULLY_CONNECTED": "MatMul",
    "GELU": "spelled_gelu",
    "HARD_SWISH": "spelled_hard_swish",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "MaxPool",
    "PAD": "Pad",
    "REDUCE_MAX": "Max",
    "REDUCE_MIN": "Min",
    "REDUCE_PROD": "Prod",
    "TRANSPOSE_CONV": "Conv2DBackpropInput",
}


@functools.cache
def _parameters(op: str) -> Sequence[str]:
    function = getattr(tf.raw_ops, op, None)
    return list(inspect.signature(function).parameters) if function else ()


class TensorFlow(Dialect):
    name = "tensorflow"
    format = Format.GRAPHDEF
    imports = ("import tensorflow as tf",)
    opening = ("op = tf.raw_ops",)
    prefix = "op"
    dtype_form = "tf.{}"
    dtypes = {"float32": 40, "float16": 1, "float64": 1, "int32": 4, "int64": 2}  # noqa: RUF012
    dtypes |= {"int8": 1, "uint8": 1, "int16": 1, "bool": 1}
    modes = QUANTIZED_MODES
    quantizable = tuple(_QUANTIZABLE.split())
    plain = "Neg"
    has_answers = True
    batch = 64

    def __init__(self) -> None:
        self.rules = {**elementwise.rules, **movement.rules, **layers.rules}
        self.common, self.followers = _COMMON.split(), table(_FOLLOWERS)

    def takes(self, format_name: str) -> bool:
        return format_name in (self.format, Format.TFLITE)

    def rule_for(self, op: str) -> str:
        own = {name.lower(): name for name in self.rules}
        names = (op.replace("_", "").lower() + ending for ending in ("v2", ""))
        return _FOR_BUILTINS.get(op) or next((own[name] for name in names if name in own), op)

    def keywords(self, op: str) -> Sequence[str]:
        return _parameters(op)

    def tensor(self, array: Array) -> Any:
        return tf.constant(array)
