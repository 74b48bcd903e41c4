"""What ATen's operators mean. Eager PyTorch defines them, and its manual says what is left open.

A `Use` has the arguments by name, with an `Operand` for each tensor, and `rank` for the first operand's.
The manual promises NaN from `maximum`, `max` and their kin, and says nothing of it in activations, pools and
rankings. It says that the indices of ties in `topk`, `median` and an unstable `sort` may vary.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opdiff.core.semantics import UNKNOWN, Coordinates, Lookup, Open, Operand, Semantics, Window
from opdiff.core.semantics import Function as F
from opdiff.formats.operator_table import OperatorTable, Row, Use
from opdiff.judge.operators import RULES, Kind

_BINARY = """add sub subtract mul multiply div divide true_divide floor_divide remainder fmod pow float_power
eq ne not_equal __lshift__ __rshift__ bitwise_left_shift bitwise_right_shift"""
# The arguments that count as operands even where they are Python numbers, since the judge reads them so.
NUMBER_OPERANDS = {
    **dict.fromkeys(_BINARY.split(), ("self", "other", "exponent")),
    **dict.fromkeys(("dropout", "native_dropout"), ("p", "train")),
    **dict.fromkeys(("quantize_per_tensor", "dequantize_per_tensor"), ("scale", "zero_point")),
}
_NORMS = [
    "batch_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_batch_norm_impl_index",
    "instance_norm",
]


def trains(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether it draws or learns as a layer does in training mode."""
    if name in _NORMS:
        return updates_statistics(name, arguments)
    switch = arguments.get("train", arguments.get("training", "dropout_p" in arguments))
    return bool(
        switch and next((arguments[key] for key in ("p", "dropout", "dropout_p") if key in arguments), 1)
    )


def updates_statistics(name: str, arguments: Mapping[str, Any]) -> bool:
    training = arguments.get("training") or arguments.get("use_input_stats")
    return name in _NORMS and bool(training) and arguments.get("running_mean") is not None


def _axis(use: Use, default: Any = None) -> Any:
    dim = use.get("dim", default)
    return None if not use.get("rank") or dim == () else dim


def _sum_or_difference(function: F) -> Row:
    return lambda use: Semantics(function, Open.OVERFLOW) if use.get("alpha", 1) == 1 else Semantics(F.AFFINE)


def _multiply(use: Use) -> Semantics:
    # Eager keeps a Python number wider than 16 bits, and a converted model holds it in the tensor's type.
    return Semantics(F.AFFINE) if use.get("narrow_number") else Semantics(F.MULTIPLY, Open.OVERFLOW)


def _divide(use: Use) -> Semantics:
    if use.get("rounding_mode"):
        return Semantics(F.WHOLE_QUOTIENT, Open.OVERFLOW | Open.DIVISION_BY_ZERO)
    return Semantics(F.DIVIDE)


def _extremum(smallest: bool) -> Row:
    def row(use: Use) -> Semantics:
        # "If there are multiple maximal values in a reduced row then the indices of the first are returned."
        if use.outputs > 1:
            return Semantics(F.TOP_K, axis=_axis(use), smallest=smallest)
        return Semantics(F.MIN_MAX, smallest=smallest)

    return row


def _top_k(use: Use) -> Semantics:
    conditions = Open.NAN | Open.TIES
    conditions |= Open.NEVER if use.get("sorted", True) or not use.get("rank") else Open.ORDER
    return Semantics(F.TOP_K, conditions, axis=_axis(use, -1), smallest=not use.get("largest", True))


def _sort(function: F) -> Row:
    return lambda use: Semantics(
        function,
        Open.NAN if use.get("stable") else Open.NAN | Open.TIES,
        axis=_axis(use, -1),
        smallest=not use.get("descending"),
    )


def _order_statistic(use: Use) -> Semantics:
    return Semantics(F.TOP_K, Open.TIES, axis=_axis(use, -1)) if use.outputs > 1 else Semantics(F.MIN_MAX)


def _max_pool(rank: int) -> Row:
    def row(use: Use) -> Semantics:
        def each(name: str, default: Sequence[int]) -> tuple[int, ...]:
            given = use.get(name) or default
            values = (given,) if isinstance(given, int) else tuple(given)
            return values * rank if len(values) == 1 else values

        sizes, padding = each("kernel_size", (1,)), each("padding", (0,))
        window = Window(sizes, each("dilation", (1,)), each("stride", sizes), padding, padding)
        return Semantics(F.MIN_MAX, Open.NAN | Open.ONLY_MINUS_INFINITY, window=window)

    return row


def _scaled_product(use: Use) -> Semantics:
    factors = (use.get("alpha", 1), use.get("beta", 1))
    return Semantics(F.SUM_OF_PRODUCTS) if all(complex(each).real >= 0 for each in factors) else UNKNOWN


def _indexed(function: F, name: str = "index") -> Row:
    def row(use: Use) -> Semantics:
        indices = use.get(name)
        reduction = use.get("reduce") or ("sum" if use.get("accumulate") else "")
        sums = F.SUM_OF_PRODUCTS if complex(use.get("alpha", 1)).real >= 0 else F.UNKNOWN
        own = {"amax": F.MIN_MAX, "amin": F.MIN_MAX, "": function}.get(reduction, F.RUNNING_PRODUCT)
        own = sums if reduction in ("add", "sum", "mean") or own is F.SUM_OF_PRODUCTS else own
        lookup = Lookup(0, indices.position, use.get("dim", 0)) if isinstance(indices, Operand) else None
        return Semantics(own, lookup=lookup)

    return row


def _batch_norm(use: Use) -> Semantics:
    return Semantics(F.BATCH_NORM_TRAINING if use.get("training") else F.BATCH_NORM)


def _round(use: Use) -> Semantics:
    # With decimals it scales, rounds and scales back.
    return Semantics(F.FAKE_QUANTIZE if use.get("decimals") else F.STEP)


def _reduction(function: F) -> Row:
    return lambda use: Semantics(function, Open.OVERFLOW, axis=_axis(use))


def _attention(use: Use) -> Semantics:
    return _ANY_DRAW if use.get("dropout_p") else UNKNOWN


def _unless_training(otherwise: F) -> Row:
    def row(use: Use) -> Semantics:
        draws = use.get("train", use.get("training")) and use.get("p", use.get("dropout", 1))
        return _ANY_DRAW if draws else Semantics(otherwise)

    return row


_ANY_DRAW = Semantics(F.UNIFORM, low=-math.inf, high=math.inf)
_CAST = Semantics(F.CAST, Open.CAST_OUT_OF_RANGE, pinned=(1,))

_ROWS: dict[str, Row] = {
    """alias alias_copy clone contiguous detach detach_copy lift_fresh_copy positive resolve_conj
    resolve_neg""": F.IDENTITY,
    """view_copy _unsafe_view reshape reshape_as view_as flatten unflatten ravel squeeze squeeze_copy
    unsqueeze unsqueeze_copy atleast_1d atleast_2d atleast_3d""": F.RESHAPE,
    "view": lambda use: Semantics(F.EXACT if use.get("dtype") else F.RESHAPE),
    """permute permute_copy transpose transpose_copy t t_copy numpy_T matrix_H mT movedim moveaxis swapaxes
    swapdims expand expand_as expand_copy broadcast_to broadcast_tensors repeat repeat_interleave tile slice
    slice_copy narrow narrow_copy select select_copy split split_copy split_with_sizes split_with_sizes_copy
    unsafe_split tensor_split hsplit vsplit dsplit chunk unsafe_chunk unbind unbind_copy cat concat
    concatenate stack hstack vstack dstack column_stack block_diag meshgrid cartesian_prod combinations flip
    fliplr flipud roll rot90 diag diag_embed diagflat diagonal diagonal_copy linalg_diagonal diagonal_scatter
    tril triu slice_scatter select_scatter as_strided as_strided_copy as_strided_scatter unfold unfold_copy
    im2col pixel_shuffle pixel_unshuffle channel_shuffle pad constant_pad_nd reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d where masked_fill masked_select
    masked_scatter index _unsafe_index take take_along_dim max_unpool2d max_unpool3d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d nonzero nonzero_static argwhere _unique2 unique_dim unique_consecutive fill full
    scalar_tensor zeros ones eye empty empty_strided empty_permuted tril_indices triu_indices nan_to_num
    copy""": F.MOVE,
    """full_like zeros_like ones_like empty_like new_full new_zeros new_ones new_empty new_empty_strided
    zero""": F.SHAPE,
    "embedding": Semantics(F.MOVE, lookup=Lookup()),
    "gather index_select scatter scatter_reduce index_copy index_fill index_reduce": _indexed(F.MOVE),
    "scatter_add index_add": _indexed(F.SUM_OF_PRODUCTS),
    "index_put _unsafe_index_put put": _indexed(F.MOVE, ""),
    "one_hot": F.EXACT,
    "dropout native_dropout": F.DROPOUT,
    "feature_dropout alpha_dropout feature_alpha_dropout": _unless_training(F.IDENTITY),
    "rrelu rrelu_with_noise": _unless_training(F.AFFINE),
    "lstm gru rnn_tanh rnn_relu": _unless_training(F.UNKNOWN),
    "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu": _attention,
    "maximum amax fmax aminmax cummax cummin": F.MIN_MAX,
    "minimum amin fmin": Semantics(F.MIN_MAX, smallest=True),
    "max": _extremum(smallest=False),
    "min": _extremum(smallest=True),
    **{f"max_pool{n}d max_pool{n}d_with_indices": _max_pool(n) for n in (1, 2, 3)},
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d": Semantics(F.MIN_MAX, Open.NAN),
    "relu": Semantics(F.RELU, Open.NAN),
    "relu6": Semantics(F.CLIP, Open.NAN, low=0, high=6),
    "hardtanh": lambda use: Semantics(F.CLIP, Open.NAN, low=use.get("min_val"), high=use.get("max_val")),
    "clamp clip clamp_min clamp_max": lambda use: Semantics(
        F.CLIP, Open.NAN | Open.UNBOUNDED_INFINITY, low=use.get("min"), high=use.get("max")
    ),
    """bitwise_and bitwise_or bitwise_xor bitwise_not __and__ __or__ __xor__ all any count_nonzero gcd lcm
    isin bucketize searchsorted""": F.EXACT,
    "bitwise_left_shift bitwise_right_shift __lshift__ __rshift__": Semantics(F.EXACT, Open.SHIFT_PAST_WIDTH),
    "abs absolute": Semantics(F.ABS, Open.OVERFLOW),
    "neg negative": Semantics(F.NEGATE, Open.OVERFLOW),
    "add": _sum_or_difference(F.ADD),
    "sub subtract": _sum_or_difference(F.SUBTRACT),
    "mul multiply": _multiply,
    "square": Semantics(F.SQUARE, Open.OVERFLOW),
    "div divide true_divide": _divide,
    "floor_divide": Semantics(F.WHOLE_QUOTIENT, Open.OVERFLOW | Open.DIVISION_BY_ZERO),
    "remainder fmod": Semantics(F.REMAINDER, Open.DIVISION_BY_ZERO),
    "pow float_power": Semantics(F.POWER, Open.OVERFLOW),
    "real imag complex conj _conj conj_physical": F.COMPLEX_PART,
    "view_as_real view_as_complex": F.EXACT,
    "rsub leaky_relu prelu _prelu_kernel deg2rad rad2deg copysign": F.AFFINE,
    "reciprocal": F.RECIPROCAL,
    "sqrt": F.SQRT,
    "rsqrt hypot addcmul addcdiv lerp": F.ALGEBRAIC,
    "exp exp2 ldexp": F.EXP,
    "expm1": F.EXPM1,
    "log log2 log10 logit logaddexp logaddexp2": F.LOG,
    "log1p": F.LOG1P,
    "xlogy special_xlog1py special_entr": F.X_LOG_Y,
    "sin": F.SIN,
    "cos sinc": F.COS,
    "tan": F.TAN,
    "sinh": F.SINH,
    "cosh": F.COSH,
    "tanh": F.TANH,
    "atan arctan atan2 arctan2 angle": F.ARCTANGENT,
    "asin acos asinh acosh atanh arcsin arccos arcsinh arccosh arctanh": F.INVERSE_TRIGONOMETRIC,
    "erf erfc special_ndtr": F.ERF,
    """erfinv lgamma digamma polygamma mvlgamma igamma igammac i0 special_i0e special_i1 special_i1e
    special_erfcx special_ndtri special_log_ndtr special_zeta special_polygamma""": F.SPECIAL,
    "sigmoid": F.SIGMOID,
    "hardsigmoid": Semantics(F.HARD_SIGMOID, Open.NAN_IN_ACTIVATION, low=0, high=1, scale=1 / 6),
    "hardswish": F.HARD_SWISH,
    "elu celu": lambda use: Semantics(F.ELU, scale=use.get("alpha", 1.0) * use.get("scale", 1.0)),
    "selu": Semantics(F.ELU, scale=1.76),
    "softplus log_sigmoid": F.SOFTPLUS,
    "gelu silu mish": F.SELF_GATED,
    """floor ceil trunc fix frac sign sgn signbit heaviside lt le gt ge less less_equal greater greater_equal
    isnan isinf isfinite isposinf isneginf isreal isclose logical_and logical_or logical_xor logical_not
    threshold hardshrink""": F.STEP,
    "round": _round,
    "eq": F.EQUAL,
    "ne not_equal": F.NOT_EQUAL,
    "softshrink": F.SOFT_THRESHOLD,
    "to _to_copy type_as": _CAST,
    "quantize_per_tensor": Semantics(F.QUANTIZE, scale=Operand(1), offset=Operand(2)),
    "quantize_per_channel": Semantics(F.QUANTIZE, scale=Operand(1), offset=Operand(2)),
    "dequantize_per_tensor dequantize_per_channel": lambda use: Semantics(
        F.DEQUANTIZE, scale=Operand(1), offset=use.get("zero_point", use.get("zero_points"))
    ),
    "fake_quantize_per_tensor_affine fake_quantize_per_channel_affine": F.FAKE_QUANTIZE,
    "choose_qparams": F.DYNAMIC_QUANTIZE,
    "argmax": lambda use: Semantics(F.ARG_EXTREMUM, Open.NAN, axis=_axis(use)),
    "argmin": lambda use: Semantics(F.ARG_EXTREMUM, Open.NAN, axis=_axis(use), smallest=True),
    "topk": _top_k,
    "sort": _sort(F.TOP_K),
    "argsort": _sort(F.ARG_EXTREMUM),
    "msort": F.MIN_MAX,
    "median nanmedian kthvalue mode": _order_statistic,
    "sum": _reduction(F.SUM),
    "mm bmm matmul": F.MATMUL,
    "linear": F.DENSE,
    "addmm addmv addr addbmm baddbmm": _scaled_product,
    """convolution _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d""": F.CONVOLUTION,
    "avg_pool1d avg_pool2d avg_pool3d": F.AVERAGE_POOL,
    """mean nansum nanmean cumsum trace sum_to_size dot vdot mv inner outer kron einsum tensordot bilinear
    col2im linalg_vecdot adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d
    _adaptive_avg_pool3d""": F.SUM_OF_PRODUCTS,
    "prod": _reduction(F.PRODUCT),
    "cumprod": F.RUNNING_PRODUCT,
    "norm linalg_vector_norm frobenius_norm": F.NORM,
    "logsumexp logcumsumexp": F.LOG_SUM,
    "softmax _softmax _safe_softmax": F.SOFTMAX,
    "log_softmax _log_softmax": F.LOG_SOFTMAX,
    "rms_norm": F.NORMALIZE,
    "layer_norm native_layer_norm": F.LAYER_NORM,
    "group_norm native_group_norm instance_norm": F.CHANNEL_NORM,
    "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training": _batch_norm,
    """upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa
    _upsample_bicubic2d_aa""": F.INTERPOLATE,
    "grid_sampler grid_sampler_2d grid_sampler_3d": lambda use: Semantics(
        coordinates=Coordinates() if use.get("interpolation_mode") == 1 else None
    ),
    # They compare their labels with 1 and -1.
    "cosine_embedding_loss hinge_embedding_loss": lambda use: Semantics(pinned=(use.get("target").position,)),
    "arange linspace": F.RANGE,
    "rand rand_like bernoulli": F.UNIFORM,
    "uniform": lambda use: Semantics(F.UNIFORM, low=use.get("from"), high=use.get("to")),
    "randint randint_like": lambda use: Semantics(
        F.UNIFORM_INTEGER, low=use.get("low", 0), high=use.get("high")
    ),
    "randperm": lambda use: Semantics(F.UNIFORM_INTEGER, low=0, high=use.get("n")),
    "randn randn_like": F.NORMAL,
    "normal": lambda use: Semantics(F.NORMAL, offset=use.get("mean"), scale=use.get("std")),
    "multinomial": F.CATEGORICAL,
    """exponential cauchy log_normal geometric random poisson binomial _standard_gamma
    _sample_dirichlet""": _ANY_DRAW,
}
OPERATORS = OperatorTable(_ROWS)


def of(name: str, arguments: Mapping[str, Any], operands: Sequence[Any], results: Sequence[Any]) -> Semantics:
    """`name` is that of the functional operator."""
    tensors = [each for each in operands if hasattr(each, "dtype")]
    has_number = len(tensors) < len(operands)
    facts = {
        "rank": tensors[0].ndim if tensors else 0,
        "narrow_number": has_number and results[0].is_floating_point() and results[0].itemsize < 4,
    }
    found = OPERATORS.semantics(name, Use({**arguments, **facts}, outputs=len(results)))
    inexact = [each.is_floating_point() or each.is_complex() for each in (*tensors, results[0])]
    if RULES[found.function].kind is Kind.SUM and inexact[-1] and not any(inexact[:-1]):
        return UNKNOWN  # It casts its terms first.
    if name == "copy" and tensors[0].dtype != tensors[1].dtype:
        return UNKNOWN
    if found.function is F.SHAPE:
        return replace(found, pinned=tuple(range(len(operands))))
    return found
