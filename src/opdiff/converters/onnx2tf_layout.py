"""Where onnx2tf leaves each tensor's channels, from shapes and its own records. Never from values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

# None is a size, or a rank, that is not known.
Sizes: TypeAlias = tuple[int | None, ...] | None

# The ranks whose second axis onnx2tf takes for channels, and moves to the end.
CHANNEL_RANKS = (3, 4, 5)

# It gives the results of these the layout of their operands.
_KEEPING = frozenset(
    """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BatchNormalization BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip Concat Cos Cosh CumSum DequantizeLinear Div Dropout
    DynamicQuantizeLinear Elu Equal Erf Exp Expand Floor Gather Gelu Greater GreaterOrEqual GroupNorm
    HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu
    Less LessOrEqual Log LogSoftmax LpNormalization Max Mean MeanVarianceNormalization Min Mish Mod Mul Neg
    Not Or PRelu Pad Pow QuantizeLinear Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Slice Softmax Softplus Softsign Split Sqrt Sub Sum Tan Tanh ThresholdedRelu Tile Where
    Xor""".split()  # noqa: SIM905
)
# It puts the results of these in ONNX's layout, if it knows that of their operands.
_RESTORING = frozenset({"Transpose", "Reshape"})


class Layout(Enum):
    FIRST = auto()  # as in ONNX
    LAST = auto()
    # Last, since the input was fed so. Its sizes are equal, and some of onnx2tf's operators take it as first.
    FED_LAST = auto()
    EITHER = auto()  # the order moves no element
    UNKNOWN = auto()


@dataclass(frozen=True)
class Tensor:
    """`marked_last` is onnx2tf's own mark. Its absence says nothing: most operators only pass it on."""

    onnx_sizes: Sizes
    tf_sizes: Sizes
    marked_last: bool = False


@dataclass(frozen=True)
class Node:
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]


def first_order(rank: int) -> list[int]:
    """The transposition that brings channels from the end to ONNX's place."""
    return [0, rank - 1, *range(1, rank - 1)]


def layouts(inputs: Iterable[str], nodes: Iterable[Node], tensors: Mapping[str, Tensor]) -> dict[str, Layout]:
    """For the model's inputs and the results of its nodes, which come in order."""
    found = {name: _by_shape(tensors[name]) or Layout.FED_LAST for name in inputs}
    for node in nodes:
        operands = [(found[name], tensors[name]) for name in node.inputs if name in found]
        for name in filter(tensors.__contains__, node.outputs):
            found[name] = _of_result(node.op, operands, tensors[name])
    return found


def _of_result(op: str, operands: Sequence[tuple[Layout, Tensor]], result: Tensor) -> Layout:
    doubtful = any(layout in (Layout.FED_LAST, Layout.UNKNOWN) for layout, _ in operands)
    if not has_channels(result):
        # It has no layout of its own, but a later Reshape inherits the doubt.
        return Layout.UNKNOWN if doubtful else Layout.FIRST
    if told := _by_shape(result):
        return told
    if result.marked_last:
        return Layout.LAST
    if op == "Constant":
        return Layout.EITHER
    if op == "MatMul" or not operands or (op in _RESTORING and not doubtful):
        return Layout.FIRST
    rank = len(result.tf_sizes or ())
    given = {layout for layout, each in operands if len(each.tf_sizes or ()) == rank} - {Layout.EITHER}
    if op in _KEEPING and given == {Layout.LAST, Layout.FED_LAST}:
        return Layout.FED_LAST
    return given.pop() if op in _KEEPING and len(given) == 1 else Layout.UNKNOWN


def has_channels(tensor: Tensor) -> bool:
    return len(tensor.tf_sizes or ()) in CHANNEL_RANKS


def _by_shape(tensor: Tensor) -> Layout | None:
    """A shape that fits neither way is wrong, and is left as it is for the judge to report."""
    declared, made = tensor.onnx_sizes, tensor.tf_sizes
    if made is None or not has_channels(tensor):
        return Layout.FIRST
    moved = tuple(made[axis] for axis in first_order(len(made)))
    if moved == made and (0 in made or made[1] == 1):
        return Layout.EITHER
    if declared is None:
        return None
    if not _fits(declared, moved):
        return Layout.FIRST
    if not _fits(declared, made):
        return Layout.LAST
    # Both fit through sizes that are not known, and onnx2tf itself goes by where those stand.
    if (declared == moved) != (declared == made):
        return Layout.LAST if declared == moved else Layout.FIRST
    return None


def _fits(declared: Sequence[int | None], made: Sequence[int | None]) -> bool:
    return len(declared) == len(made) and all(
        one is None or other is None or one == other for one, other in zip(declared, made, strict=True)
    )
