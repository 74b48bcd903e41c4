"""What ONNX's operators mean, by domain and name. A `Use`'s version is the opset of that domain.

The quotations are from the operators' schemas. They say nothing of integer overflow, of an integer divided by
zero, or of NaN in a minimum, a maximum or a ranking, so those are open.
"""

import math
from collections.abc import Mapping
from typing import Any

from opdiff.core.semantics import UNKNOWN, Coordinates, Lookup, Open, Operand, Quantized, Semantics, Window
from opdiff.core.semantics import Function as F
from opdiff.formats.onnx.onnx_model import DEFAULT_DOMAINS
from opdiff.formats.operator_table import OperatorTable, Row, Use

# `TensorProto.FLOAT`.
FLOAT = 1


def _arithmetic(function: F, open: Open = Open.OVERFLOW) -> Row:
    # Before opset 7, an `axis` made operands broadcast in a way that NumPy does not.
    usual, along_axis = Semantics(function, open), Semantics(function)
    return lambda use: along_axis if "axis" in use.attributes else usual


def _reduction(function: F) -> Row:
    # The axes were an attribute before they became an input.
    return lambda use: Semantics(
        function, Open.OVERFLOW, axis=tuple(use.get("axes")) if use.get("axes") else Operand(1)
    )


def _stashing(function: F) -> Row:
    """These compute their statistics in float32 unless told otherwise, even for float64."""
    return lambda use: Semantics(
        function, working_type="float32" if use.get("stash_type", FLOAT) == FLOAT else None
    )


def _scatter(use: Use, lookup: Lookup) -> Semantics:
    reduction = use.get("reduction")
    if reduction in ("max", "min"):
        return Semantics(F.MIN_MAX, Open.NAN, lookup=lookup, smallest=reduction == "min")
    return Semantics(
        {"add": F.SUM_OF_PRODUCTS, "mul": F.RUNNING_PRODUCT}.get(reduction, F.MOVE), lookup=lookup
    )


def _gather_nd(use: Use) -> Semantics:
    return Semantics(F.MOVE, lookup=Lookup(axis=use.get("batch_dims", 0), coordinates=True))


def _clip(use: Use) -> Semantics:
    # The bounds "default to numeric_limits::lowest() and numeric_limits::max()"; ONNX's reference has none.
    low, high = (use.get("min"), use.get("max")) if use.version < 11 else (Operand(1), Operand(2))
    return Semantics(F.CLIP, Open.NAN | Open.UNBOUNDED_INFINITY, low=low, high=high)


def _top_k(use: Use) -> Semantics:
    # "The element with the lower index will appear first", and with sorted=0 the order is "undefined".
    conditions = Open.NAN if use.get("sorted", 1) else Open.NAN | Open.ORDER
    return Semantics(F.TOP_K, conditions, axis=use.get("axis", -1), smallest=not use.get("largest", 1))


def _roi_align(use: Use) -> Semantics:
    # The number of samples jumps with a region's size, which only a power of two scales without rounding.
    exact = math.frexp(use.get("spatial_scale", 1.0))[0] == 0.5
    return Semantics(F.INTERPOLATE, coordinates=Coordinates() if exact else None)


def _hardmax(use: Use) -> Semantics:
    # Before opset 13, it flattens its input around `axis`.
    axis = slice(use.get("axis", 1), None) if use.version < 13 else use.get("axis", -1)
    return Semantics(F.ONE_HOT_MAX, Open.NAN, axis=axis)


def _window(use: Use) -> Window:
    kernel = use.get("kernel_shape", ())
    rank = len(kernel)
    pads = use.get("pads", [0] * 2 * rank)
    return Window(
        tuple(kernel),
        tuple(use.get("dilations", [1] * rank)),
        tuple(use.get("strides", [1] * rank)),
        tuple(pads[:rank]),
        tuple(pads[rank:]),
    )


def _average_pool(use: Use) -> Semantics:
    # The text says whether padding counts, but not whether what lies past it does. With SAME, nothing does.
    if not (use.get("ceil_mode") and use.get("count_include_pad")) or "SAME" in use.get("auto_pad", ""):
        return Semantics(F.AVERAGE_POOL)
    return Semantics(F.AVERAGE_POOL, Open.WINDOW_PAST_PADDING, window=_window(use))


def _max_pool(use: Use) -> Semantics:
    # Unlike ReduceMax, it does not say what a maximum starts from.
    return Semantics(F.MIN_MAX, Open.NAN | Open.ONLY_MINUS_INFINITY, window=_window(use))


def _batch_normalization(use: Use) -> Semantics:
    # Before opset 14, asking for the statistics is what selects training.
    training = use.get("training_mode") if use.version >= 14 else use.outputs > 1
    return Semantics(F.BATCH_NORM_TRAINING if training else F.BATCH_NORM)


def _mat_mul_n_bits(use: Use) -> Semantics:
    # `accuracy_level` is "the minimum accuracy level of input A": 2 is float16, 3 bfloat16 and 4 int8.
    level = use.get("accuracy_level", 0)
    return Semantics(
        working_type={2: "float16", 3: "bfloat16"}.get(level),
        quantized=Quantized.OPERANDS | Quantized.ON_ARRIVAL if level == 4 else Quantized.NO,
    )


def _resampling(use: Use) -> F:
    return F.MOVE if use.get("mode", "nearest") == "nearest" else F.INTERPOLATE


_REQUANTIZING = Semantics(quantized=Quantized.RESULTS)
_QUANTIZE = Semantics(F.QUANTIZE, scale=Operand(1), offset=Operand(2))
_DEQUANTIZE = Semantics(F.DEQUANTIZE, scale=Operand(1), offset=Operand(2))

_DEFAULT: dict[str, Row] = {
    "Identity": F.IDENTITY,
    "Reshape Flatten Squeeze Unsqueeze": F.RESHAPE,
    "Transpose Split Slice Tile Expand DepthToSpace SpaceToDepth": Semantics(F.MOVE, rearranges=True),
    """Concat Pad CenterCropPad TensorScatter Compress Where Trilu MaxUnpool EyeLike Constant ConstantOfShape
    Unique NonZero""": F.MOVE,
    "ReverseSequence": lambda use: Semantics(F.MOVE, lengths=Lookup(axis=use.get("time_axis", 0))),
    "RNN GRU LSTM": lambda use: Semantics(F.RECURRENT, lengths=Lookup(indices=4, axis=use.get("layout", 0))),
    "Shape Size": F.SHAPE,
    "Gather GatherElements": lambda use: Semantics(F.MOVE, lookup=Lookup(axis=use.get("axis", 0))),
    "GatherND": _gather_nd,
    "Scatter ScatterElements": lambda use: _scatter(use, Lookup(axis=use.get("axis", 0))),
    "ScatterND": lambda use: _scatter(use, Lookup(coordinates=True)),
    "OneHot": F.ONE_HOT,
    "Dropout": F.DROPOUT,
    "Max ReduceMax GlobalMaxPool": Semantics(F.MIN_MAX, Open.NAN),
    "Min ReduceMin": Semantics(F.MIN_MAX, Open.NAN, smallest=True),
    "MaxPool": _max_pool,
    "MaxRoiPool": F.MIN_MAX,
    "Relu": Semantics(F.RELU, Open.NAN),
    "Clip": _clip,
    """SequenceEmpty SequenceConstruct SequenceInsert SequenceErase SequenceAt SequenceLength SplitToSequence
    ConcatFromSequence Optional OptionalGetElement OptionalHasElement BitCast BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Pack Unpack MatMulInteger ConvInteger RegexFullMatch StringConcat StringNormalizer
    StringSplit""": F.EXACT,
    # Opset 28 added: past the width, the result is "whatever the sign bit extension alone produces".
    "BitShift": lambda use: Semantics(F.EXACT, Open.SHIFT_PAST_WIDTH if use.version < 28 else Open.NEVER),
    "If": Semantics(F.CONTROL_FLOW, branches=2),
    "Loop Scan": F.CONTROL_FLOW,
    "Abs": Semantics(F.ABS, Open.OVERFLOW),
    "Neg": Semantics(F.NEGATE, Open.OVERFLOW),
    "Add": _arithmetic(F.ADD),
    "Sub": _arithmetic(F.SUBTRACT),
    "Mul": _arithmetic(F.MULTIPLY),
    "Div": _arithmetic(F.DIVIDE, Open.OVERFLOW | Open.DIVISION_BY_ZERO),
    "Pow": _arithmetic(F.POWER),
    "Mod": Semantics(F.REMAINDER, Open.DIVISION_BY_ZERO),
    "LeakyRelu PRelu": F.AFFINE,
    "Reciprocal": F.RECIPROCAL,
    "Sqrt": F.SQRT,
    "Softsign": F.ALGEBRAIC,
    "Exp": F.EXP,
    "Expm1": F.EXPM1,
    "Log": F.LOG,
    "Log1p": F.LOG1P,
    "Sin": F.SIN,
    "Cos": F.COS,
    "Tan": F.TAN,
    "Sinh": F.SINH,
    "Cosh": F.COSH,
    "Tanh": F.TANH,
    "Atan": F.ARCTANGENT,
    "Asin Acos Asinh Acosh Atanh": F.INVERSE_TRIGONOMETRIC,
    "Erf": F.ERF,
    "Sigmoid": F.SIGMOID,
    # It is "max(0, min(1, alpha * x + beta))", so NaN is as open as in those.
    "HardSigmoid": lambda use: Semantics(
        F.HARD_SIGMOID, Open.NAN_IN_ACTIVATION, low=0, high=1, scale=use.get("alpha", 0.2)
    ),
    # ONNX leaves open whether 1/6 here, and alpha/size in LRN, are rounded to float32 for float64 too.
    "HardSwish": Semantics(F.HARD_SWISH, working_type="float32"),
    "LRN": Semantics(F.NORMALIZE, working_type="float32"),
    "Elu Celu Selu": lambda use: Semantics(F.ELU, scale=use.get("alpha", 1.0) * use.get("gamma", 1.0)),
    "Softplus": F.SOFTPLUS,
    "Gelu Swish Mish": F.SELF_GATED,
    """Floor Ceil Round Sign Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf Not And Or Xor
    ThresholdedRelu""": F.STEP,
    "Equal": F.EQUAL,
    "Shrink": F.SOFT_THRESHOLD,
    # From floating to fixed point: "undefined if OOR".
    "Cast CastLike": Semantics(F.CAST, Open.CAST_OUT_OF_RANGE, pinned=(1,)),
    "QuantizeLinear": _QUANTIZE,
    "DequantizeLinear": _DEQUANTIZE,
    "DynamicQuantizeLinear": F.DYNAMIC_QUANTIZE,
    "QLinearConv QLinearMatMul": _REQUANTIZING,
    # `select_last_index` settles ties.
    "ArgMax": lambda use: Semantics(F.ARG_EXTREMUM, Open.NAN, axis=use.get("axis", 0)),
    "ArgMin": lambda use: Semantics(F.ARG_EXTREMUM, Open.NAN, axis=use.get("axis", 0), smallest=True),
    "TopK": _top_k,
    "Hardmax": _hardmax,
    "ReduceSum": _reduction(F.SUM),
    "MatMul": F.MATMUL,
    "Gemm": lambda use: UNKNOWN if min(use.get("alpha", 1), use.get("beta", 1)) < 0 else Semantics(F.DENSE),
    "Conv ConvTranspose": F.CONVOLUTION,
    "AveragePool": _average_pool,
    # "Reduction over an empty set of values yields undefined."
    "ReduceMean": Semantics(F.SUM_OF_PRODUCTS, Open.NO_TERMS),
    "Sum Mean ReduceL1 CumSum Einsum GlobalAveragePool Col2Im": F.SUM_OF_PRODUCTS,
    "ReduceProd": _reduction(F.PRODUCT),
    "CumProd": F.RUNNING_PRODUCT,
    "ReduceL2 ReduceSumSquare LpPool GlobalLpPool": F.NORM,
    "ReduceLogSum ReduceLogSumExp": F.LOG_SUM,
    "Softmax": F.SOFTMAX,
    "LogSoftmax SoftmaxCrossEntropyLoss": F.LOG_SOFTMAX,
    "LpNormalization": F.NORMALIZE,
    "RMSNormalization": _stashing(F.NORMALIZE),
    "LayerNormalization": _stashing(F.LAYER_NORM),
    "GroupNormalization": _stashing(F.CHANNEL_NORM),
    "InstanceNormalization MeanVarianceNormalization": F.CHANNEL_NORM,
    "BatchNormalization": _batch_normalization,
    # It "rounds to the nearest even index when the sampling point falls halfway between two indices".
    "GridSample": lambda use: Semantics(coordinates=Coordinates() if use.get("mode") == "nearest" else None),
    "RoiAlign": _roi_align,
    # The text does not say whether a coordinate is divided by the given scale or by the ratio of the sizes.
    "Resize": lambda use: Semantics(
        _resampling(use), Open.SAME_SIZE, scale=Operand(1 if use.version < 11 else 2), pinned=(1, 2, 3)
    ),
    "Upsample": lambda use: Semantics(_resampling(use), pinned=(1,)),
    "Range": F.RANGE,
    "RandomUniform RandomUniformLike Bernoulli": lambda use: Semantics(
        F.UNIFORM, low=use.get("low"), high=use.get("high")
    ),
    "RandomNormal RandomNormalLike": lambda use: Semantics(
        F.NORMAL, offset=use.get("mean"), scale=use.get("scale")
    ),
    "Multinomial": F.CATEGORICAL,
}

_MICROSOFT: dict[str, Row] = {
    "ExpandDims": F.RESHAPE,
    "Pad Trilu Unique": F.MOVE,
    "GatherND": _gather_nd,
    "BiasAdd": F.AFFINE,
    "MatMulNBits": _mat_mul_n_bits,
    "Gelu FastGelu QuickGelu": F.SELF_GATED,
    "QuantizeLinear": _QUANTIZE,
    "DequantizeLinear": _DEQUANTIZE,
    """QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu
    QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere QGemm""": _REQUANTIZING,
    "Range": F.RANGE,
}

_ML: dict[str, Row] = {
    "Binarizer": F.STEP,
    "ZipMap ArrayFeatureExtractor": F.MOVE,
    "LabelEncoder OneHotEncoder CategoryMapper": F.CATEGORY,
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor": F.TREES,
}

_BLOCKED: dict[str, Row] = {
    "ReorderInput ReorderOutput": F.MOVE,
    "MaxPool GlobalMaxPool": Semantics(F.MIN_MAX, Open.NAN),
    "AveragePool GlobalAveragePool": F.SUM_OF_PRODUCTS,
    "Upsample": lambda use: Semantics(_resampling(use)),
}

DOMAINS = {
    "": OperatorTable(_DEFAULT),
    "ai.onnx.ml": OperatorTable(_ML),
    "com.microsoft": OperatorTable(_MICROSOFT),
    "com.microsoft.nchwc": OperatorTable(_BLOCKED),
}


class Vocabulary:
    """The operators as one model has them: in its opsets, and without those that its functions redefine."""

    def __init__(self, model: Any) -> None:
        self._opsets = {_domain(each.domain): each.version for each in model.opset_import}
        self._functions = {(_domain(each.domain), each.name) for each in model.functions}

    def semantics(self, node: Any, attributes: Mapping[str, Any]) -> Semantics:
        domain = _domain(node.domain)
        if domain not in DOMAINS or (domain, node.op_type) in self._functions:
            return UNKNOWN
        use = Use(attributes, self._opsets.get(domain, 1), sum(map(bool, node.output)))
        return DOMAINS[domain].semantics(node.op_type, use)


def _domain(name: str) -> str:
    return "" if name in DEFAULT_DOMAINS else name
