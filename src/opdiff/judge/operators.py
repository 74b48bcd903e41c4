"""How each operator rounds. ONNX, TensorFlow and TFLite share the table, under their own names.

Sources, for float32:
- TOSA: the precision requirements of each operator in the TOSA specification, 1.1 draft.
- WebNN: `PrecisionMetrics` in webnn/resources/utils.js of web-platform-tests.

Those bound one kernel against an exact result. Here both sides round, so a number is at least the tighter
source's, and mostly twice it. Their terms that grow with |x| are covered by the backward error that every
inexact operator gets. Their absolute bounds of 2^-10 to 2^-11.5 would hide real faults.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from typing import Literal

from opdiff.core.graph import Node


class Kind(Enum):
    MOVE = auto()  # moves or selects elements, so no output falls when an input rises
    ELEMENTWISE = auto()
    STEP = auto()  # elementwise, with jumps
    CAST = auto()
    RANK = auto()  # gives the indices of the largest or smallest elements
    SUM = auto()  # each output is a sum of products of inputs
    FUSED = auto()  # mixes elements in any other way
    RANDOM = auto()


# What an absolute error is a multiple of.
Floor = Literal[
    "one",
    "capped",  # 1, but the error is at most a thousandth of the element
    "fading",  # 1, but less if the whole output is close to 0
    "growing",  # 1 plus the first input's element
    "input",  # the first input's element
    "log",  # the element times its logarithm
    "rms",  # the output's root mean square
    "peak",  # the largest element of the first input or the output
]
# How many terms are summed: as many as the longest axis has, as one channel has, or inputs for each output.
Terms = Literal["axis", "channel", "reduced"]


@dataclass(frozen=True, slots=True)
class Rule:
    """An operator's own error is `ulps` of its result, plus `floor_ulps` of its `floor`.

    The inputs at the positions in `exact` get no backward error, and those in `pinned` never move at all.
    """

    kind: Kind
    ulps: float = 0
    floor_ulps: float = 0
    floor: Floor = "one"
    terms: Terms | None = None
    exact: tuple[int, ...] = ()
    pinned: tuple[int, ...] = ()

    @property
    def inexact(self) -> bool:
        return bool(self.ulps or self.floor_ulps)


MOVE = Rule(Kind.MOVE)
# For subgraphs, recurrent cells, transforms, linear algebra and all that is unknown. WebNN gives its least
# exact functions 32 ulps, and TOSA bounds a transform by the size of the whole signal.
GENERIC = Rule(Kind.FUSED, 32, 32, "rms")

_TABLE: dict[str, Rule] = {
    # 0 ulps in WebNN.
    """Identity IdentityN StopGradient PreventGradient Snapshot EnsureShape CheckNumerics Reshape Flatten
    Squeeze Unsqueeze ExpandDims Transpose Concat Pack Unpack Split SplitV Slice StridedSlice Tile Expand
    BroadcastTo Fill Pad MirrorPad CenterCropPad Reverse ReverseSequence Roll DepthToSpace SpaceToDepth
    BatchToSpace BatchToSpaceND SpaceToBatch SpaceToBatchND Gather GatherElements GatherND EmbeddingLookup
    Scatter ScatterElements ScatterND TensorScatter TensorScatterUpdate TensorStridedSliceUpdate
    DynamicUpdateSlice DynamicPartition DynamicStitch SparseToDense Compress Where Select OneHot Trilu Diag
    DiagPart MatrixDiag MatrixDiagPart MatrixSetDiag MatrixBandPart ExtractImagePatches ExtractVolumePatches
    MaxUnpool ResizeNearestNeighbor Shape ShapeN Size Rank ZerosLike OnesLike EyeLike ConstantOfShape Densify
    Dilate Unique NonZero Dropout
    Max Min Maximum Minimum Clip ClipByValue Relu Relu6 Relu0To1 ReluN1To1 ReduceMax ReduceMin MaxPool
    MaxPool2D MaxPool3D GlobalMaxPool MaxRoiPool MaxPoolWithArgmax SegmentMax SegmentMin UnsortedSegmentMax
    UnsortedSegmentMin TensorScatterMax TensorScatterMin All Any ReduceAll ReduceAny""": MOVE,
    "Abs Neg Conj Real Imag Complex": Rule(Kind.ELEMENTWISE),
    """SequenceConstruct SequenceInsert SequenceErase SequenceAt SequenceLength SplitToSequence
    ConcatFromSequence Optional OptionalGetElement OptionalHasElement ConjugateTranspose Bitcast""": Rule(
        Kind.FUSED
    ),
    # Half an ulp in TOSA for floor and ceil, which is to say exact.
    """Floor Ceil Round Rint Sign Equal NotEqual Less LessEqual LessOrEqual Greater GreaterEqual
    GreaterOrEqual ApproximateEqual IsNaN IsInf IsFinite Not And Or Xor LogicalNot LogicalAnd LogicalOr
    Bucketize Binarizer ThresholdedRelu NextAfter""": Rule(Kind.STEP),
    # These divide and then jump. A remainder is often lowered to x - floor(x / y) * y.
    "FloorDiv TruncateDiv": Rule(Kind.STEP, 1),
    "Mod FloorMod TruncateMod": Rule(Kind.STEP, 1, 2, "input"),
    "QuantizeLinear": Rule(Kind.STEP, 1, exact=(1, 2)),
    "Shrink": Rule(Kind.STEP, 1, 1, "input"),
    """Quantize FakeQuant FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel
    QuantizeAndDequantize""": Rule(Kind.STEP, 4, 4, "peak", exact=(1, 2)),
    "Cast CastLike": Rule(Kind.CAST, pinned=(1,)),
    "ArgMax ArgMin TopK Hardmax": Rule(Kind.RANK),
    # WebNN: 1 ulp.
    "Add Sub Mul BiasAdd Square LeakyRelu PRelu": Rule(Kind.ELEMENTWISE, 1),
    "DequantizeLinear": Rule(Kind.ELEMENTWISE, 2, exact=(1, 2)),
    "Dequantize": Rule(Kind.ELEMENTWISE, 2, 2, "peak", exact=(1, 2)),
    # WebNN: 2 ulps for div and reciprocal, 1 for sqrt, 3 for softsign. TOSA: 2 for rsqrt.
    """Div RealDiv DivNoNan MulNoNan Xdivy Reciprocal Inv Sqrt Rsqrt SquaredDifference Softsign
    ComplexAbs""": Rule(Kind.ELEMENTWISE, 4),
    # WebNN: 2 and 4 ulps. Both cancel at their lower knee.
    "HardSigmoid": Rule(Kind.ELEMENTWISE, 4, 1),
    "HardSwish": Rule(Kind.ELEMENTWISE, 8, 1, "input"),
    # TOSA: 3 + 2|x| ulps for exp. WebNN: 32 ulps.
    "Exp Cosh Xlogy Xlog1py": Rule(Kind.ELEMENTWISE, 8),
    # WebNN's bounds are absolute, and TOSA's for sin is in proportion to |x|. Reducing the argument to a
    # quadrant costs an ulp of 1.
    "Sin Tan": Rule(Kind.ELEMENTWISE, 8, 2, "fading"),
    # Neither source has these, so they get the 32 ulps of WebNN's least exact functions.
    "Atan Atan2 Angle": Rule(Kind.ELEMENTWISE, 32),
    # TOSA: exp's 3 ulps, and 7.5 for each unit of |y log x|.
    "Pow": Rule(Kind.ELEMENTWISE, 8, 8, "log", exact=(1,)),
    # TOSA: 5 ulps, but at least half an ulp of 1, for log; 12 + 8|x|, with the same floor, for tanh; 2 + 2|x|
    # for sigmoid. WebNN: 18 for elu and softplus. The floor here is 4 ulps of 1, since rational
    # approximations and exp(x) - 1 are accurate to a few ulps of 1, and not of a result near 0.
    """Log Sigmoid Logistic Elu Celu Selu Cos Sinh Asin Acos Asinh Acosh
    Atanh""": Rule(Kind.ELEMENTWISE, 18, 4),
    # oneDNN adds a multiple of log 2 that is as large as x, and the sum cancels where x is negative.
    "Softplus": Rule(Kind.ELEMENTWISE, 18, 4, "growing"),
    # Kernels for tanh keep their relative accuracy near 0, and a full floor would hide tiny values.
    "Tanh": Rule(Kind.ELEMENTWISE, 18, 4, "fading"),
    # TOSA: 5 ulps for erf. The usual five-term polynomial is off by 1.5e-7 before any rounding.
    "Erf Erfc": Rule(Kind.ELEMENTWISE, 10, 8),
    # x times one of the functions above.
    "Gelu FastGelu QuickGelu Swish Mish": Rule(Kind.ELEMENTWISE, 18, 8, "input"),
    # These exist to be accurate near 0, so the floor stops at WebNN's 2^-10, taken as relative.
    "Expm1 Log1p": Rule(Kind.ELEMENTWISE, 18, 4, "capped"),
    # No source bounds these. They are series and continued fractions of the functions above.
    """Lgamma Digamma Polygamma Zeta Igamma Igammac Betainc Erfinv Ndtri BesselI0 BesselI0e BesselI1
    BesselI1e""": Rule(Kind.ELEMENTWISE, 64, 16),
    # TOSA and WebNN bound these by the number of terms; see sums.py.
    """MatMul BatchMatMul Gemm FullyConnected Einsum Conv Conv2D Conv3D ConvTranspose TransposeConv
    Conv3DTranspose Conv2DBackpropInput Conv3DBackpropInput Conv2DBackpropFilter DepthwiseConv2D
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput Sum Mean AddN AccumulateN ReduceSum ReduceMean
    ReduceL1 CumSum AveragePool AveragePool2D AvgPool AvgPool3D GlobalAveragePool SegmentSum SegmentMean
    UnsortedSegmentSum SparseSegmentSum SparseSegmentMean TensorScatterAdd Col2Im""": Rule(Kind.SUM, 1),
    # WebNN: 6 ulps for batch normalization at inference, which is elementwise.
    "BatchNormalization FusedBatchNorm": Rule(Kind.ELEMENTWISE, 6),
    # WebNN: 3 ulps for each term of softmax, and 1 or 2 for each term of a reduction, plus 18 for its log.
    "Softmax": Rule(Kind.FUSED, 16, terms="axis"),
    "LogSoftmax SoftmaxCrossEntropyLoss": Rule(Kind.FUSED, 16, 8, terms="axis"),
    "ReduceLogSum ReduceLogSumExp": Rule(Kind.FUSED, 18, 8, terms="reduced"),
    """ReduceProd Prod ReduceL2 ReduceSumSquare EuclideanNorm L2Loss LpPool L2Pool2D GlobalLpPool SegmentProd
    UnsortedSegmentProd""": Rule(Kind.FUSED, 4, terms="reduced"),
    "CumProd LpNormalization L2Normalization RMSNormalization LRN LocalResponseNormalization": Rule(
        Kind.FUSED, 8, terms="axis"
    ),
    # WebNN: 840 ulps for instance normalization, since subtracting the mean cancels. The floor covers that.
    "LayerNormalization": Rule(Kind.FUSED, 8, 4, "rms", "axis"),
    "InstanceNormalization GroupNormalization MeanVarianceNormalization": Rule(
        Kind.FUSED, 8, 8, "rms", "channel"
    ),
    # TOSA: 20 ulps of the largest input. WebNN: 84 ulps.
    "Resize Upsample ResizeBilinear ResizeBicubic ResizeArea": Rule(
        Kind.FUSED, 84, 20, "peak", pinned=(1, 2, 3)
    ),
    # Stepping by addition and multiplying the index are both right.
    "Range LinSpace": Rule(Kind.FUSED, 2, 2, "peak", "axis", pinned=(0, 1, 2)),
    """RandomUniform RandomUniformLike RandomUniformInt RandomNormal RandomNormalLike RandomStandardNormal
    TruncatedNormal Bernoulli Multinomial RandomShuffle StatelessRandomUniform StatelessRandomUniformInt
    StatelessRandomNormal StatelessTruncatedNormal StatelessMultinomial""": Rule(Kind.RANDOM),
}


@cache
def plain_name(op: str) -> str:
    """One spelling for AddV2, Add and ADD."""
    return re.sub(r"v\d$", "", op.replace("_", "").lower())


_RULES = {plain_name(op): rule for ops, rule in _TABLE.items() for op in ops.split()}
# TFLite's numbers for no fused activation and for RELU, which leave a sum of magnitudes as it is.
_UNBOUNDED_ACTIVATIONS = (0, 1)


def rule_for_name(op: str) -> Rule:
    return _RULES.get(plain_name(op), GENERIC)


def _divides_by_exp_plus_one(node: Node, producers: Mapping[str, Node]) -> bool:
    divisor = producers.get(node.inputs[-1])
    if divisor is None or plain_name(divisor.op) != "add":
        return False
    return any(name in producers and plain_name(producers[name].op) == "exp" for name in divisor.inputs)


def rule_for(node: Node, producers: Mapping[str, Node]) -> Rule:
    """The table's rule, unless an attribute or the nodes before it make the operator another kind."""
    rule, name, attribute = rule_for_name(node.op), plain_name(node.op), node.attributes.get
    if name in ("resize", "upsample") and attribute("mode", "nearest") == "nearest":
        return replace(MOVE, pinned=rule.pinned)
    if name in ("div", "realdiv", "reciprocal") and _divides_by_exp_plus_one(node, producers):
        # A sigmoid that is spelled out, which optimizers replace with their own.
        return replace(_RULES["sigmoid"], floor="one" if name == "reciprocal" else "input")
    if name in ("scatternd", "scatterelements"):
        # TensorFlow's ScatterNd, and so TFLite's, always adds.
        reduction = attribute("reduction", "none" if node.op in ("ScatterND", "ScatterElements") else "add")
        return {"add": _RULES["sum"], "mul": _RULES["cumprod"]}.get(reduction, MOVE)
    if name in ("batchnormalization", "fusedbatchnorm"):
        training = attribute("training_mode") or attribute("is_training", name == "fusedbatchnorm")
        return replace(GENERIC, terms="channel") if training else rule
    if rule.kind is Kind.SUM and (
        attribute("fused_activation_function", 0) not in _UNBOUNDED_ACTIVATIONS
        or min(attribute("alpha", 0), attribute("beta", 0)) < 0
    ):
        return GENERIC
    return rule
