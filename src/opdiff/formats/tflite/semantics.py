"""What TFLite's builtin operators mean. A `Use`'s attributes are the builtin options, in snake case.

Their descriptions in the `tfl` dialect say nothing of NaN, overflow or division by zero, so those are open.
Nor do they speak of ties, where the builtins keep the order of the TensorFlow operators that they stand for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opdiff.core.semantics import Function as F
from opdiff.core.semantics import Lookup, Open, Operand, Quantized, Semantics
from opdiff.formats.operator_table import OperatorTable, Row, Use

_DIVIDING = Open.OVERFLOW | Open.DIVISION_BY_ZERO
# By `ActivationFunctionType`, where 0 is none.
_ACTIVATIONS = {1: F.RELU, 2: F.CLIP, 3: F.CLIP, 4: F.TANH, 5: F.STEP}
_BOUNDS = {1: (0, None), 2: (-1, 1), 3: (0, 6)}

_ROWS: dict[str, Row] = {
    "RESHAPE SQUEEZE EXPAND_DIMS": F.RESHAPE,
    """CONCATENATION TRANSPOSE PACK UNPACK SPLIT SPLIT_V SLICE STRIDED_SLICE TILE BROADCAST_TO FILL PAD PADV2
    MIRROR_PAD REVERSE_V2 DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
    DYNAMIC_UPDATE_SLICE SPARSE_TO_DENSE WHERE SELECT SELECT_V2 MATRIX_DIAG MATRIX_SET_DIAG
    RESIZE_NEAREST_NEIGHBOR ZEROS_LIKE DENSIFY DILATE UNIQUE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE""": F.MOVE,
    "REVERSE_SEQUENCE": lambda use: Semantics(F.MOVE, lengths=Lookup(axis=use.get("seq_dim", 0))),
    "SHAPE RANK": F.SHAPE,
    "GATHER": lambda use: Semantics(F.MOVE, lookup=Lookup(axis=use.get("axis", 0))),
    "GATHER_ND": Semantics(F.MOVE, lookup=Lookup(coordinates=True)),
    "EMBEDDING_LOOKUP": Semantics(F.MOVE, lookup=Lookup(table=1, indices=0)),
    "ONE_HOT": F.ONE_HOT,
    "MAXIMUM REDUCE_MAX UNSORTED_SEGMENT_MAX": Semantics(F.MIN_MAX, Open.NAN),
    "MINIMUM REDUCE_MIN UNSORTED_SEGMENT_MIN": Semantics(F.MIN_MAX, Open.NAN, smallest=True),
    "MAX_POOL_2D": Semantics(F.MIN_MAX, Open.NAN | Open.ONLY_MINUS_INFINITY),
    "REDUCE_ALL REDUCE_ANY": F.MIN_MAX,
    "RELU": Semantics(F.RELU, Open.NAN),
    "RELU6": Semantics(F.CLIP, Open.NAN, low=0, high=6),
    "RELU_0_TO_1": Semantics(F.CLIP, Open.NAN, low=0, high=1),
    "RELU_N1_TO_1": Semantics(F.CLIP, Open.NAN, low=-1, high=1),
    "BITCAST BITWISE_XOR BROADCAST_ARGS": F.EXACT,
    "RIGHT_SHIFT": Semantics(F.EXACT, Open.SHIFT_PAST_WIDTH),
    "IF": Semantics(F.CONTROL_FLOW, branches=2),
    "WHILE": F.CONTROL_FLOW,
    "ABS": Semantics(F.ABS, Open.OVERFLOW),
    "NEG": Semantics(F.NEGATE, Open.OVERFLOW),
    "ADD": Semantics(F.ADD, Open.OVERFLOW),
    "SUB": Semantics(F.SUBTRACT, Open.OVERFLOW),
    "MUL": Semantics(F.MULTIPLY, Open.OVERFLOW),
    "SQUARE": Semantics(F.SQUARE, Open.OVERFLOW),
    "SQUARED_DIFFERENCE": Semantics(F.SQUARED_DIFFERENCE, Open.OVERFLOW),
    "DIV": Semantics(F.DIVIDE, _DIVIDING),
    "POW": Semantics(F.POWER, Open.OVERFLOW),
    "REAL IMAG": F.COMPLEX_PART,
    "LEAKY_RELU PRELU": F.AFFINE,
    "SQRT": F.SQRT,
    "RSQRT COMPLEX_ABS": F.ALGEBRAIC,
    "EXP": F.EXP,
    "LOG": F.LOG,
    "SIN": F.SIN,
    "COS": F.COS,
    "TANH": F.TANH,
    "ATAN2": F.ARCTANGENT,
    "LOGISTIC": F.SIGMOID,
    "HARD_SWISH": F.HARD_SWISH,
    "ELU": F.ELU,
    "GELU": F.SELF_GATED,
    """FLOOR CEIL ROUND SIGN LESS LESS_EQUAL GREATER GREATER_EQUAL LOGICAL_NOT LOGICAL_AND LOGICAL_OR
    BUCKETIZE""": F.STEP,
    "EQUAL": F.EQUAL,
    "NOT_EQUAL": F.NOT_EQUAL,
    "FLOOR_DIV": Semantics(F.WHOLE_QUOTIENT, _DIVIDING),
    "FLOOR_MOD": Semantics(F.REMAINDER, Open.DIVISION_BY_ZERO),
    "CAST": Semantics(F.CAST, Open.CAST_OUT_OF_RANGE),
    "QUANTIZE": F.QUANTIZE_TO_RANGE,
    "DEQUANTIZE": F.DEQUANTIZE_FROM_RANGE,
    "FAKE_QUANT": lambda use: Semantics(F.FAKE_QUANTIZE, low=use.get("min"), high=use.get("max")),
    "ARG_MAX": Semantics(F.ARG_EXTREMUM, Open.NAN, axis=Operand(1)),
    "ARG_MIN": Semantics(F.ARG_EXTREMUM, Open.NAN, axis=Operand(1), smallest=True),
    "TOPK_V2": Semantics(F.TOP_K, Open.NAN, axis=-1),
    "SUM": Semantics(F.SUM, Open.OVERFLOW, axis=Operand(1)),
    "BATCH_MATMUL": F.MATMUL,
    "FULLY_CONNECTED": F.DENSE,
    "CONV_2D CONV_3D DEPTHWISE_CONV_2D TRANSPOSE_CONV CONV_3D_TRANSPOSE": F.CONVOLUTION,
    "AVERAGE_POOL_2D": F.AVERAGE_POOL,
    "MEAN ADD_N CUMSUM SEGMENT_SUM UNSORTED_SEGMENT_SUM SCATTER_ND": F.SUM_OF_PRODUCTS,
    "REDUCE_PROD": Semantics(F.PRODUCT, Open.OVERFLOW, axis=Operand(1)),
    "UNSORTED_SEGMENT_PROD": F.PRODUCT,
    "L2_POOL_2D": F.NORM,
    "SOFTMAX": F.SOFTMAX,
    "LOG_SOFTMAX": F.LOG_SOFTMAX,
    "L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION": F.NORMALIZE,
    "RESIZE_BILINEAR": Semantics(F.INTERPOLATE, pinned=(1,)),
    "RANGE": F.RANGE,
    "RANDOM_UNIFORM": F.UNIFORM,
    "RANDOM_STANDARD_NORMAL": F.NORMAL,
    "MULTINOMIAL": F.CATEGORICAL,
}

BUILTINS = OperatorTable(_ROWS)


def semantics(
    builtin: str, options: Mapping[str, Any], inputs: Sequence[bool], outputs: Sequence[bool]
) -> Semantics:
    """`inputs` and `outputs` say which of the node's tensors are quantized."""
    found = BUILTINS.semantics(builtin, Use(options))
    if (fused := options.get("fused_activation_function", 0)) in _ACTIVATIONS:
        found = replace(found, activation=_ACTIVATIONS[fused])
    if fused in _BOUNDS:
        low, high = _BOUNDS[fused]
        found = replace(found, open=found.open | Open.NAN_IN_ACTIVATION, low=low, high=high)
    quantized = Quantized.OPERANDS if any(inputs) else Quantized.NO
    if any(outputs):
        # Quantized results saturate.
        return replace(found, quantized=quantized | Quantized.RESULTS, open=found.open & ~_DIVIDING)
    if any(inputs[1:]) and not inputs[0]:
        # A hybrid kernel, which has quantized weights between float tensors.
        quantized |= Quantized.ON_ARRIVAL
    return replace(found, quantized=quantized) if quantized else found
