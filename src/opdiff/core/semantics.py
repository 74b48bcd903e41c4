"""What a node means, in terms that all formats share. A format gives it; the judge and the diagnosis read it.

`Semantics(Function.ADD)` is enough for most operators. The first operand is the data, unless a function
says otherwise.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any, TypeAlias

from opdiff.core.tensors import Array


class Function(Enum):
    """A mathematical function, or a family whose members round alike."""

    # Nothing is known of it. It gets the generic rule, and the result says so.
    UNKNOWN = auto()
    # Branches and loops, which get the generic rule too, unless the graph can unroll them.
    CONTROL_FLOW = auto()  # the first operand of a conditional chooses among its `branches`

    # These move or select elements.
    IDENTITY = auto()  # each output is the operand at its position
    RESHAPE = auto()  # the same elements in the same order
    MOVE = auto()  # any other copying: transposing, slicing, joining, padding, gathering, selecting
    SHAPE = auto()  # reads only the shape of its operands
    ONE_HOT = auto()  # (indices, depth)
    DROPOUT = auto()  # (x, ratio, whether it is training); without the last it copies
    MIN_MAX = auto()  # the smallest or largest of operands, of axes, of segments or of a `window`
    RELU = auto()
    CLIP = auto()  # `low`, `high`
    # Mixes elements in any way that rounds nothing: bits, text, integer products, containers.
    EXACT = auto()
    CATEGORY = auto()  # looks its elements up among the keys that `Graph.categories` gives

    # Elementwise, with NumPy's broadcasting.
    ABS = auto()
    NEGATE = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    SQUARE = auto()
    SQUARED_DIFFERENCE = auto()
    DIVIDE = auto()
    POWER = auto()

    # Elementwise in the first operand.
    COMPLEX_PART = auto()  # takes complex numbers apart, joins or conjugates them
    AFFINE = auto()  # one other sum or product, such as adding a bias or a leaky slope
    RECIPROCAL = auto()
    SQRT = auto()
    ALGEBRAIC = auto()  # two or three roots, quotients or products
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    X_LOG_Y = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ARCTANGENT = auto()
    INVERSE_TRIGONOMETRIC = auto()  # the others, and the inverse hyperbolic functions
    ERF = auto()
    SPECIAL = auto()  # the gamma, beta, zeta and Bessel functions, and the inverse of erf
    SIGMOID = auto()
    HARD_SIGMOID = auto()  # `scale` is its slope
    HARD_SWISH = auto()
    ELU = auto()  # `scale` is how far below 0 it levels off, where that was set
    SOFTPLUS = auto()
    SELF_GATED = auto()  # x times a sigmoidal function of x, such as GELU and SiLU
    BATCH_NORM = auto()  # with given statistics

    # Elementwise, with jumps.
    STEP = auto()  # rounding to whole numbers, sign, order comparisons, logic, thresholds
    EQUAL = auto()
    NOT_EQUAL = auto()
    WHOLE_QUOTIENT = auto()  # (dividend, divisor), floored or truncated
    REMAINDER = auto()  # (dividend, divisor)
    SOFT_THRESHOLD = auto()
    CAST = auto()

    # Quantization. The parameters that are operands follow the data.
    QUANTIZE = auto()  # round(x / `scale`) + `offset`
    DEQUANTIZE = auto()  # (x - `offset`) * `scale`
    QUANTIZE_TO_RANGE = auto()  # the kernel derives its factor from `low` and `high`, or from a tensor's type
    DEQUANTIZE_FROM_RANGE = auto()
    FAKE_QUANTIZE = auto()  # rounds to the levels from `low` to `high`, and stays a float
    DYNAMIC_QUANTIZE = auto()  # finds the range from the values

    # These give indices along `axis`, or into the flattened operand if that is None.
    ARG_EXTREMUM = auto()
    TOP_K = auto()  # the values, and then their indices
    ONE_HOT_MAX = auto()  # 1 at the largest element

    # Each output is a sum of products of the operands, with no negative coefficient.
    SUM = auto()  # over `axis`
    MATMUL = auto()
    DENSE = auto()  # a matrix product and a bias
    CONVOLUTION = auto()
    AVERAGE_POOL = auto()  # `window`
    SUM_OF_PRODUCTS = auto()  # any other: means, running sums, contractions, scattered sums

    # These mix elements in other ways.
    PRODUCT = auto()  # over `axis`
    RUNNING_PRODUCT = auto()
    NORM = auto()  # sums of powers, and their roots
    LOG_SUM = auto()  # the logarithm of a sum, also of exponentials
    SOFTMAX = auto()
    LOG_SOFTMAX = auto()
    NORMALIZE = auto()  # divides by a norm, and subtracts no mean
    RECURRENT = auto()  # a cell of gates, run over a sequence
    LAYER_NORM = auto()
    CHANNEL_NORM = auto()  # with the mean and variance of each channel or group of them
    BATCH_NORM_TRAINING = auto()
    INTERPOLATE = auto()  # resizes by `scale`, other than to the nearest element
    TREES = auto()  # combines the leaves that each row's features lead to
    RANGE = auto()  # evenly spaced numbers

    # Random.
    UNIFORM = auto()  # from `low` to `high`, or from 0 to 1
    UNIFORM_INTEGER = auto()  # from `low` to just below `high`
    NORMAL = auto()  # `offset` is the mean and `scale` the standard deviation
    TRUNCATED_NORMAL = auto()  # likewise, within two standard deviations
    CATEGORICAL = auto()  # an index into the last axis
    SHUFFLE = auto()  # along the first axis


# Their results are elements of their operands.
COPYING = (Function.IDENTITY, Function.RESHAPE, Function.MOVE)


class Open(Flag):
    """Where the format's specification leaves a result open. Elsewhere there is one right answer."""

    NEVER = 0

    # Any value is right.
    OVERFLOW = auto()  # of integers, in basic arithmetic, SUM and PRODUCT
    DIVISION_BY_ZERO = auto()  # of integers
    SHIFT_PAST_WIDTH = auto()  # the second operand is the amount
    CAST_OUT_OF_RANGE = auto()  # from a float to an integer
    NO_TERMS = auto()  # a reduction of no elements

    # One of a few values is.
    NAN = auto()  # in an ordering, NaN wins or is passed over
    NAN_IN_ACTIVATION = auto()  # it or its `activation` keeps NaN, or makes it its `low` or `high`
    TIES = auto()  # of equal elements, any may give its index
    ORDER = auto()  # TOP_K gives its elements in any order
    UNBOUNDED_INFINITY = auto()  # on a side with no `low` or `high`, it stays or becomes the largest float
    ONLY_MINUS_INFINITY = auto()  # the largest of nothing else is that, or the lowest float
    WINDOW_PAST_PADDING = auto()  # the divisor of a `window` counts what lies past the padding, or does not
    SAME_SIZE = auto()  # a `scale` other than 1 that rounds back to the same size resamples, or copies


class Quantized(Flag):
    """How an operator that stands for a real function deals with quantized tensors."""

    NO = 0
    OPERANDS = auto()  # it reads some
    RESULTS = auto()  # it rescales to integers, and may be a step off
    ON_ARRIVAL = auto()  # it may round its first float operand to 8 bits


@dataclass(frozen=True, slots=True)
class Operand:
    """A parameter that is the node's input at this position."""

    position: int


Number: TypeAlias = float | Operand | None
# A slice stands for those of the first operand's axes, and None for all.
Axes: TypeAlias = int | tuple[int, ...] | slice | Operand | None


def resolve(parameter: Number | Axes, operands: Mapping[int, Array], default: Any = None) -> Any:
    """A parameter's value, given the node's inputs by position."""
    if isinstance(parameter, Operand):
        return operands.get(parameter.position, default)
    return default if parameter is None else parameter


@dataclass(frozen=True, slots=True)
class Lookup:
    """The operand at `indices` chooses places along `axis` of the one at `table`.

    With `coordinates`, its last axis holds one index for each of several axes from `axis` on.
    """

    table: int = 0
    indices: int = 1
    axis: int | Operand = 0
    coordinates: bool = False


@dataclass(frozen=True, slots=True)
class Window:
    """For each of the last axes: how many elements, their spacing, the stride, and both ends' padding."""

    sizes: tuple[int, ...]
    dilations: tuple[int, ...]
    strides: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Coordinates:
    """The operand at `position` holds places in the first one, and the result jumps between some places.

    `points` are how many samples are spread evenly from one such place to another, if any are.
    """

    position: int = 1
    points: Operand | None = None


@dataclass(frozen=True, slots=True)
class Semantics:
    """`Function` says which of the parameters from `axis` to `window` it has."""

    function: Function = Function.UNKNOWN
    open: Open = Open.NEVER
    axis: Axes = None
    low: Number = None
    high: Number = None
    scale: Number = None
    offset: Number = None
    window: Window | None = None
    lookup: Lookup | None = None
    coordinates: Coordinates | None = None
    # Its `indices` say how much of each sequence counts.
    lengths: Lookup | None = None
    branches: int = 0
    # Whether each element of a move's result is one of its first operand, as in a transposition or a slice.
    rearranges: bool = False
    # Whether a function that picks by size picks the smallest.
    smallest: bool = False
    # The positions of float operands that are settings, such as a region or a type, and so have no error.
    pinned: tuple[int, ...] = ()
    # A function that is fused to its result.
    activation: Function | None = None
    # The float type that it may accumulate or hold constants in, however wide its tensors are.
    working_type: str | None = None
    quantized: Quantized = Quantized.NO


UNKNOWN = Semantics()
