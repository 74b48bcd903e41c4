"""What TensorFlow's operators mean, under the names that `tf.raw_ops` has for them.

The quotations are from their documentation. It says nothing of integer overflow, of an integer divided by
zero, of what a pooled maximum starts from, or of NaN outside a reduction, so those are open.
"""

from opdiff.core.semantics import Coordinates, Lookup, Open, Operand, Semantics
from opdiff.core.semantics import Function as F
from opdiff.formats.operator_table import OperatorTable, Row

_DIVIDING = Open.OVERFLOW | Open.DIVISION_BY_ZERO


def _between(function: F, low: int) -> Semantics:
    """Its bounds are the operand at this position and the next."""
    return Semantics(function, low=Operand(low), high=Operand(low + 1))


_ROWS: dict[str, Row] = {
    "Identity IdentityN": F.IDENTITY,
    "Reshape Squeeze ExpandDims": F.RESHAPE,
    """StopGradient PreventGradient Snapshot EnsureShape CheckNumerics CheckNumericsV2 Transpose Concat
    ConcatV2 Pack Unpack Split SplitV Slice StridedSlice Tile BroadcastTo Fill Pad PadV2 MirrorPad Reverse
    ReverseV2 Roll DepthToSpace SpaceToDepth BatchToSpace BatchToSpaceND SpaceToBatch
    SpaceToBatchND TensorStridedSliceUpdate DynamicPartition DynamicStitch SparseToDense Where Select SelectV2
    Diag DiagPart MatrixDiag MatrixDiagV2 MatrixDiagV3 MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3
    MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 MatrixBandPart ExtractImagePatches ExtractVolumePatches
    ResizeNearestNeighbor ZerosLike OnesLike Unique UniqueV2 UniqueWithCounts XlaDynamicUpdateSlice
    VarHandleOp ReadVariableOp AssignVariableOp ResourceGather ResourceScatterUpdate""": F.MOVE,
    "ReverseSequence": lambda use: Semantics(F.MOVE, lengths=Lookup(axis=use.get("seq_dim", 0))),
    "Shape ShapeN Size Rank": F.SHAPE,
    "Gather": Semantics(F.MOVE, lookup=Lookup()),
    "GatherV2": Semantics(F.MOVE, lookup=Lookup(axis=Operand(2))),
    "GatherNd TensorScatterUpdate": Semantics(F.MOVE, lookup=Lookup(coordinates=True)),
    "OneHot": F.ONE_HOT,
    # `tf.reduce_max` documents that NaN comes through, and `tf.reduce_min` is "equivalent to np.min".
    "Max Min All Any": F.MIN_MAX,
    "Maximum SegmentMax SegmentMaxV2 UnsortedSegmentMax TensorScatterMax": Semantics(F.MIN_MAX, Open.NAN),
    "Minimum SegmentMin SegmentMinV2 UnsortedSegmentMin TensorScatterMin": Semantics(
        F.MIN_MAX, Open.NAN, smallest=True
    ),
    "MaxPool MaxPoolV2 MaxPool3D MaxPoolWithArgmax": Semantics(
        F.MIN_MAX, Open.NAN | Open.ONLY_MINUS_INFINITY
    ),
    "Relu": Semantics(F.RELU, Open.NAN),
    "Relu6": Semantics(F.CLIP, Open.NAN, low=0, high=6),
    "ClipByValue": Semantics(F.CLIP, Open.NAN, low=Operand(1), high=Operand(2)),
    """ConjugateTranspose Bitcast BitwiseAnd BitwiseOr BitwiseXor Invert BroadcastArgs InTopKV2 LowerBound
    UpperBound""": F.EXACT,
    # Past the width, "the result is implementation defined".
    "LeftShift RightShift": Semantics(F.EXACT, Open.SHIFT_PAST_WIDTH),
    "If StatelessIf": Semantics(F.CONTROL_FLOW, branches=2),
    "Case StatelessCase": lambda use: Semantics(F.CONTROL_FLOW, branches=len(use.get("branches", ()))),
    "While StatelessWhile": F.CONTROL_FLOW,
    "Abs": Semantics(F.ABS, Open.OVERFLOW),
    "Neg": Semantics(F.NEGATE, Open.OVERFLOW),
    "Add AddV2": Semantics(F.ADD, Open.OVERFLOW),
    "Sub": Semantics(F.SUBTRACT, Open.OVERFLOW),
    "Mul": Semantics(F.MULTIPLY, Open.OVERFLOW),
    "Square": Semantics(F.SQUARE, Open.OVERFLOW),
    "SquaredDifference": Semantics(F.SQUARED_DIFFERENCE, Open.OVERFLOW),
    "Div RealDiv": Semantics(F.DIVIDE, _DIVIDING),
    "Pow": Semantics(F.POWER, Open.OVERFLOW),
    "Conj Real Imag Complex": F.COMPLEX_PART,
    "BiasAdd BiasAddV1 LeakyRelu": F.AFFINE,
    "Reciprocal Inv": F.RECIPROCAL,
    "Sqrt": F.SQRT,
    "DivNoNan MulNoNan Xdivy Rsqrt Softsign ComplexAbs": F.ALGEBRAIC,
    "Exp": F.EXP,
    "Expm1": F.EXPM1,
    "Log": F.LOG,
    "Log1p": F.LOG1P,
    "Xlogy Xlog1py": F.X_LOG_Y,
    "Sin": F.SIN,
    "Cos": F.COS,
    "Tan": F.TAN,
    "Sinh": F.SINH,
    "Cosh": F.COSH,
    "Tanh": F.TANH,
    "Atan Atan2 Angle": F.ARCTANGENT,
    "Asin Acos Asinh Acosh Atanh": F.INVERSE_TRIGONOMETRIC,
    "Erf Erfc": F.ERF,
    """Lgamma Digamma Polygamma Zeta Igamma Igammac Betainc Erfinv Ndtri BesselI0 BesselI0e BesselI1
    BesselI1e""": F.SPECIAL,
    "Sigmoid": F.SIGMOID,
    "Elu Selu": F.ELU,
    "Softplus": F.SOFTPLUS,
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": lambda use: Semantics(
        F.BATCH_NORM_TRAINING if use.get("is_training", True) else F.BATCH_NORM
    ),
    """Floor Ceil Round Rint Sign Less LessEqual Greater GreaterEqual ApproximateEqual IsNan IsInf IsFinite
    LogicalNot LogicalAnd LogicalOr Bucketize NextAfter""": F.STEP,
    "Equal": F.EQUAL,
    "NotEqual": F.NOT_EQUAL,
    "FloorDiv TruncateDiv": Semantics(F.WHOLE_QUOTIENT, _DIVIDING),
    "Mod FloorMod TruncateMod": Semantics(F.REMAINDER, Open.DIVISION_BY_ZERO),
    # `tf.cast`: "casting nan and inf values to integral types has undefined behavior". It is C++'s cast.
    "Cast": Semantics(F.CAST, Open.CAST_OUT_OF_RANGE),
    """QuantizeV2 QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3
    QuantizeAndDequantizeV4""": _between(F.QUANTIZE_TO_RANGE, 1),
    "Dequantize": _between(F.DEQUANTIZE_FROM_RANGE, 1),
    "FakeQuantWithMinMaxArgs": lambda use: Semantics(
        F.FAKE_QUANTIZE, low=use.get("min", -6.0), high=use.get("max", 6.0)
    ),
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel": _between(F.FAKE_QUANTIZE, 1),
    # The raw operators leave ties open, but `tf.argmax` and `tf.argmin` promise "the smallest index".
    "ArgMax": Semantics(F.ARG_EXTREMUM, Open.NAN, axis=Operand(1)),
    "ArgMin": Semantics(F.ARG_EXTREMUM, Open.NAN, axis=Operand(1), smallest=True),
    # "If two elements are equal, the lower-index element appears first." Only `sorted` promises an order.
    "TopK TopKV2": lambda use: Semantics(
        F.TOP_K, Open.NAN if use.get("sorted", True) else Open.NAN | Open.ORDER, axis=-1
    ),
    "Sum": Semantics(F.SUM, Open.OVERFLOW, axis=Operand(1)),
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": F.MATMUL,
    """Conv Conv2D Conv3D Conv2DBackpropInput Conv2DBackpropInputV2 Conv3DBackpropInput Conv3DBackpropInputV2
    Conv2DBackpropFilter Conv2DBackpropFilterV2 DepthwiseConv2dNative
    DepthwiseConv2dNativeBackpropInput""": F.CONVOLUTION,
    "AvgPool AvgPool3D": F.AVERAGE_POOL,
    """Mean AddN AccumulateNV2 Cumsum Einsum SegmentSum SegmentSumV2 SegmentMean UnsortedSegmentSum
    SparseSegmentSum SparseSegmentMean ScatterNd TensorScatterAdd""": F.SUM_OF_PRODUCTS,
    "Prod": Semantics(F.PRODUCT, Open.OVERFLOW, axis=Operand(1)),
    "SegmentProd SegmentProdV2 UnsortedSegmentProd": F.PRODUCT,
    "Cumprod": F.RUNNING_PRODUCT,
    "EuclideanNorm L2Loss": F.NORM,
    "Softmax": F.SOFTMAX,
    "LogSoftmax": F.LOG_SOFTMAX,
    "LRN": F.NORMALIZE,
    "ResizeBilinear ResizeBicubic ResizeArea": Semantics(F.INTERPOLATE, pinned=(1,)),
    "CropAndResize": Semantics(coordinates=Coordinates(points=Operand(3))),
    "Range LinSpace": F.RANGE,
    "RandomUniform StatelessRandomUniform StatelessRandomUniformV2": F.UNIFORM,
    "RandomUniformInt": _between(F.UNIFORM_INTEGER, 1),
    "StatelessRandomUniformInt": _between(F.UNIFORM_INTEGER, 2),
    "StatelessRandomUniformIntV2": _between(F.UNIFORM_INTEGER, 4),
    "RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2": F.NORMAL,
    "TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2": F.TRUNCATED_NORMAL,
    "Multinomial StatelessMultinomial": F.CATEGORICAL,
    "RandomShuffle": F.SHUFFLE,
}

OPERATORS = OperatorTable(_ROWS)
