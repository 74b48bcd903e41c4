"""ONNX, through a suite's `case.op`."""

from typing import Any

import numpy as np

from opdiff.formats.names import Format
from opdiff.fuzz.dialect import Dialect, table
from opdiff.fuzz.rules.onnx import elementwise, layers, movement

_COMMON = """Add Sub Mul Div Relu Sigmoid Tanh Clip Exp Sqrt Neg Cast Softmax ReduceSum ReduceMean MatMul Gemm
Conv BatchNormalization MaxPool AveragePool Pad Reshape Transpose Concat Slice"""
_FOLLOWERS = """
Conv ConvTranspose: BatchNormalization Add Mul Relu Clip Sigmoid Tanh LeakyRelu HardSigmoid MaxPool Sub Div
MatMul Gemm: Add Mul Div Relu BatchNormalization Softmax Transpose Reshape Gelu LeakyRelu Sum
BatchNormalization: Relu Add Mul Clip Conv
Pad: Conv MaxPool AveragePool Pad Slice Cast
Transpose: Transpose MatMul Gemm Reshape Softmax ReduceMean ReduceSum Add Pad Concat Slice Gather Split Resize
Transpose: Squeeze Unsqueeze Tile ArgMax QuantizeLinear Cast Conv MaxPool Where
Add Sub Mul Div: Add Sub Mul Div MatMul Conv Relu LayerNormalization Softmax Gelu
Relu Clip Max Min: Clip Relu Max Min QuantizeLinear MaxPool
Reshape Flatten Squeeze Unsqueeze: Reshape Squeeze Unsqueeze Flatten Transpose MatMul Gemm Expand Gather
Slice Split Gather: Slice Concat Gather Squeeze Transpose
Concat: Slice Concat Split Gather Reshape
Expand Tile: Add Mul Where Expand ReduceSum ReduceMean Reshape
Cast: Cast Add MatMul Transpose Where
Exp Softmax Sigmoid Softplus: Log ReduceSum Mul Tanh ArgMax
Log: Exp Neg
Div Mul: Erf
Softmax: CumSum
Conv: InstanceNormalization GlobalAveragePool HardSwish PRelu Elu
Neg Abs: Neg Abs Exp Relu Add Sqrt ReduceSum ReduceMax
Sqrt Pow Reciprocal: Reciprocal Pow Sqrt Div Mul ReduceMean ReduceSum
ReduceSum ReduceMean ReduceMax ReduceMin: ReduceSum ReduceMean ReduceMax Sqrt Log Reshape Unsqueeze Sub Div
Less Greater Equal LessOrEqual GreaterOrEqual Not: Not Where Cast And
DequantizeLinear: QuantizeLinear MaxPool Reshape Transpose Relu Clip Softmax AveragePool Slice Pad Conv MatMul
"""


class Onnx(Dialect):
    name = "onnx"
    format = Format.ONNX
    opening = ("op = case.op",)
    prefix = "op"
    dtype_form = 'np.dtype("{}")'
    dtypes = {"float32": 30, "float16": 3, "float64": 2, "int32": 3, "int64": 2}  # noqa: RUF012
    dtypes |= {"int8": 1, "uint8": 1, "int16": 1, "uint32": 1, "bool": 1}
    opsets = (21, 21, 21, 13, 17, 18, 20, 23, 24)
    plain = "Neg"
    sized = tuple(layers.rules.keys() - {"MatMul", "Conv", "MaxPool", "AveragePool", "GlobalAveragePool"})
    sized += (
        "GatherElements",
        "GatherND",
        "ScatterElements",
        "ScatterND",
        "ReverseSequence",
        "Compress",
        "Split",
    )
    sized += ("Squeeze", "PRelu", "TopK", "DepthToSpace", "SpaceToDepth")
    has_answers = True
    batch = 64

    def __init__(self) -> None:
        self.rules = {**elementwise.rules, **movement.rules, **layers.rules}
        self.common, self.followers = _COMMON.split(), table(_FOLLOWERS)

    def namespace(self, opset: int) -> dict[str, Any]:
        from opdiff.formats.onnx.eager import Operators

        return {"np": np, "op": Operators(opset)}
