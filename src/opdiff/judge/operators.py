"""How each function rounds, whichever format it comes from.

Sources:
- TOSA: the precision requirements of each operator in the TOSA specification, 1.1 draft.
- WebNN: `operatorToleranceDict` and the earlier `PrecisionMetrics` in webnn/resources/utils.js of
  web-platform-tests.

Those bound one kernel against an exact result. Here both sides round, so a number is at least the tighter
source's, and mostly twice it. Their terms that grow with |x| are covered by the backward error that every
inexact operator gets. Their absolute bounds of 2^-10 to 2^-11.5 would hide real faults.

In 16 bits a function gets at most 2 ulps, unless WebNN gives its float16 kernel more: that is `half_ulps`.
WebNN's worst cases for softmax and the normalizations are left to the number of terms, as in float32.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

from opdiff.core.graph import Node
from opdiff.core.semantics import Function as F
from opdiff.core.tensors import Tensors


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
    "offset",  # the largest zero point times the scale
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
    half_ulps: float = 0
    least_floor: float = 0

    @property
    def inexact(self) -> bool:
        return bool(self.ulps or self.floor_ulps)


MOVE = Rule(Kind.MOVE)
# For subgraphs, transforms, linear algebra and all that is unknown. WebNN gives its least
# exact functions 32 ulps, and TOSA bounds a transform by the size of the whole signal.
GENERIC = Rule(Kind.FUSED, 32, 32, "rms")

# By the functions that share a rule.
_TABLE: dict[tuple[F, ...], Rule] = {
    (F.UNKNOWN, F.CONTROL_FLOW, F.DYNAMIC_QUANTIZE): GENERIC,
    # Its gates are accurate to 4 ulps of 1, as below, however small its outputs are.
    (F.RECURRENT,): replace(GENERIC, least_floor=4 / GENERIC.floor_ulps),
    # 0 ulps in WebNN.
    (F.IDENTITY, F.RESHAPE, F.MOVE, F.SHAPE, F.ONE_HOT, F.DROPOUT, F.MIN_MAX, F.RELU, F.CLIP): MOVE,
    (F.ABS, F.NEGATE, F.COMPLEX_PART): Rule(Kind.ELEMENTWISE),
    (F.EXACT, F.CATEGORY): Rule(Kind.FUSED),
    # Comparing a feature with a threshold rounds nothing.
    (F.TREES,): replace(GENERIC, exact=(0,)),
    # Half an ulp in TOSA for floor and ceil, which is to say exact.
    (F.STEP, F.EQUAL, F.NOT_EQUAL): Rule(Kind.STEP),
    # These divide and then jump. A remainder is often lowered to x - floor(x / y) * y.
    (F.WHOLE_QUOTIENT,): Rule(Kind.STEP, 1),
    (F.REMAINDER,): Rule(Kind.STEP, 1, 2, "input"),
    (F.QUANTIZE,): Rule(Kind.STEP, 1, exact=(1, 2)),
    (F.SOFT_THRESHOLD,): Rule(Kind.STEP, 1, 1, "input"),
    (F.QUANTIZE_TO_RANGE, F.FAKE_QUANTIZE): Rule(Kind.STEP, 4, 4, "peak", exact=(1, 2)),
    (F.CAST,): Rule(Kind.CAST),
    (F.ARG_EXTREMUM, F.TOP_K, F.ONE_HOT_MAX): Rule(Kind.RANK),
    # WebNN: 1 ulp.
    (F.ADD, F.SUBTRACT, F.MULTIPLY, F.SQUARE, F.AFFINE): Rule(Kind.ELEMENTWISE, 1),
    # Scaling the zero point first and subtracting it afterwards is right too.
    (F.DEQUANTIZE,): Rule(Kind.ELEMENTWISE, 2, 2, "offset", exact=(1, 2)),
    (F.DEQUANTIZE_FROM_RANGE,): Rule(Kind.ELEMENTWISE, 2, 2, "peak", exact=(1, 2)),
    # WebNN: 2 ulps for div and reciprocal, 1 for sqrt, 3 for softsign. TOSA: 2 for rsqrt.
    (F.DIVIDE, F.RECIPROCAL, F.SQRT, F.SQUARED_DIFFERENCE): Rule(Kind.ELEMENTWISE, 4),
    (F.ALGEBRAIC,): Rule(Kind.ELEMENTWISE, 4, half_ulps=3),
    # WebNN: 2 and 4 ulps. Both cancel at their lower knee.
    (F.HARD_SIGMOID,): Rule(Kind.ELEMENTWISE, 4, 1),
    (F.HARD_SWISH,): Rule(Kind.ELEMENTWISE, 8, 1, "input", half_ulps=4),
    # TOSA: 3 + 2|x| ulps for exp. WebNN: 32 ulps.
    (F.EXP, F.COSH, F.X_LOG_Y): Rule(Kind.ELEMENTWISE, 8),
    # WebNN's bounds are absolute, and TOSA's for sin is in proportion to |x|. Reducing the argument to a
    # quadrant costs an ulp of 1.
    (F.SIN, F.TAN): Rule(Kind.ELEMENTWISE, 8, 2, "fading"),
    # Neither source has it, so it gets the 32 ulps of WebNN's least exact functions.
    (F.ARCTANGENT,): Rule(Kind.ELEMENTWISE, 32),
    # TOSA: exp's 3 ulps, and 7.5 for each unit of |y log x|.
    (F.POWER,): Rule(Kind.ELEMENTWISE, 8, 8, "log", exact=(1,)),
    # TOSA: 5 ulps, but at least half an ulp of 1, for log; 12 + 8|x|, with the same floor, for tanh; 2 + 2|x|
    # for sigmoid. WebNN: 18 for elu and softplus. The floor here is 4 ulps of 1, since rational
    # approximations and exp(x) - 1 are accurate to a few ulps of 1, and not of a result near 0.
    (F.LOG, F.COS, F.SINH, F.INVERSE_TRIGONOMETRIC): Rule(Kind.ELEMENTWISE, 18, 4),
    (F.SIGMOID,): Rule(Kind.ELEMENTWISE, 18, 4, half_ulps=10),
    (F.ELU,): Rule(Kind.ELEMENTWISE, 18, 4, half_ulps=18),
    # Some kernels add a multiple of log 2 that is as large as x, and the sum cancels where x is negative.
    (F.SOFTPLUS,): Rule(Kind.ELEMENTWISE, 18, 4, "growing", half_ulps=18),
    # Kernels for tanh keep their relative accuracy near 0, and a full floor would hide tiny values.
    (F.TANH,): Rule(Kind.ELEMENTWISE, 18, 4, "fading", half_ulps=16),
    # TOSA: 5 ulps for erf. The usual five-term polynomial is off by 1.5e-7 before any rounding.
    (F.ERF,): Rule(Kind.ELEMENTWISE, 10, 8),
    # x times one of the functions above. WebNN: 18 ulps for gelu.
    (F.SELF_GATED,): Rule(Kind.ELEMENTWISE, 18, 8, "input", half_ulps=18),
    # These exist to be accurate near 0, so the floor stops at WebNN's 2^-10, taken as relative.
    (F.EXPM1, F.LOG1P): Rule(Kind.ELEMENTWISE, 18, 4, "capped"),
    # No source bounds these. They are series and continued fractions of the functions above.
    (F.SPECIAL,): Rule(Kind.ELEMENTWISE, 64, 16),
    # TOSA and WebNN bound these by the number of terms; see sums.py.
    (F.SUM, F.MATMUL, F.DENSE, F.CONVOLUTION, F.AVERAGE_POOL, F.SUM_OF_PRODUCTS): Rule(Kind.SUM, 1),
    # WebNN: 6 ulps for batch normalization at inference, which is elementwise.
    (F.BATCH_NORM,): Rule(Kind.ELEMENTWISE, 6, half_ulps=6),
    (F.BATCH_NORM_TRAINING,): replace(GENERIC, terms="channel"),
    # WebNN: 3 ulps for each term of softmax, and 1 or 2 for each term of a reduction, plus 18 for its log.
    (F.SOFTMAX,): Rule(Kind.FUSED, 16, terms="axis"),
    (F.LOG_SOFTMAX,): Rule(Kind.FUSED, 16, 8, terms="axis"),
    (F.LOG_SUM,): Rule(Kind.FUSED, 18, 8, terms="reduced", half_ulps=18),
    (F.PRODUCT, F.NORM): Rule(Kind.FUSED, 4, terms="reduced"),
    (F.RUNNING_PRODUCT, F.NORMALIZE): Rule(Kind.FUSED, 8, terms="axis"),
    # WebNN: 840 ulps for instance normalization, since subtracting the mean cancels. The floor covers that.
    (F.LAYER_NORM,): Rule(Kind.FUSED, 8, 4, "rms", "axis"),
    (F.CHANNEL_NORM,): Rule(Kind.FUSED, 8, 8, "rms", "channel"),
    # TOSA: 20 ulps of the largest input. WebNN: 84 ulps.
    (F.INTERPOLATE,): Rule(Kind.FUSED, 84, 20, "peak", half_ulps=10),
    # Stepping by addition and multiplying the index are both right.
    (F.RANGE,): Rule(Kind.FUSED, 2, 2, "peak", "axis", pinned=(0, 1, 2)),
    (F.UNIFORM, F.UNIFORM_INTEGER, F.NORMAL, F.TRUNCATED_NORMAL, F.CATEGORICAL, F.SHUFFLE): Rule(Kind.RANDOM),
}
RULES = {function: rule for functions, rule in _TABLE.items() for function in functions}


def draws_at_random(node: Node) -> bool:
    return RULES[node.semantics.function].kind is Kind.RANDOM


def _divides_by_exp_plus_one(node: Node, producers: Mapping[str, Node], constants: Tensors) -> bool:
    def made_by(name: str, *functions: F) -> bool:
        return name in producers and producers[name].semantics.function in functions

    def is_one(name: str) -> bool:
        while made_by(name, F.IDENTITY, F.RESHAPE, F.CAST):
            name = producers[name].inputs[0]
        return name in constants and bool((constants[name] == 1).all())

    divisor = node.inputs[-1]
    terms = producers[divisor].inputs if made_by(divisor, F.ADD) else ()
    return any(made_by(name, F.EXP) for name in terms) and any(map(is_one, terms))


def rule_for(node: Node, producers: Mapping[str, Node], constants: Tensors) -> Rule:
    """Its function's rule, unless what comes before or after that makes it another kind."""
    function = node.semantics.function
    rule = RULES[function]
    if function in (F.DIVIDE, F.RECIPROCAL) and _divides_by_exp_plus_one(node, producers, constants):
        # A sigmoid that is spelled out, which optimizers replace with their own.
        return replace(RULES[F.SIGMOID], floor="one" if function is F.RECIPROCAL else "input")
    # Only a rectifier leaves the sum of the terms' magnitudes as it is.
    if rule.kind is Kind.SUM and node.semantics.activation not in (None, F.RELU):
        return GENERIC
    return rule
