"""Operators that read a shape, change one, or make a tensor from one."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, Dimensions, Sizes, apply, hard_integers, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid


def _sizes(case: TensorFlowCase, sizes: Any, constant: bool) -> Any:
    return case.input("sizes", dtype="int32", values=sizes, constant=constant)


@tensorflow_suite(
    grid(op=["Shape", "Size", "ZerosLike", "OnesLike"], shape=["dynamic", "empty", "scalar"]),
    grid(op=["ZerosLike"], shape=["dynamic"], values=["nonfinite"]),
    grid(op=["Rank", "Shape"], shape=["unknown_rank"]),
)
def shape_of(case: TensorFlowCase, op: str, shape: str, values: str = "ordinary") -> Any:
    if shape == "unknown_rank":
        return apply(op, case.input("x", shapes=[(3,), (2, 1, 4)]))
    return apply(op, depth.operand(case, "x", shape, values=values))


@tensorflow_suite(
    grid(op=["Reshape"], change=[((2, 6), (3, -1)), ((1, 1), ()), ((2, 0), (0, 5))], constant=[True, False]),
    grid(op=["Reshape"], change=[((3, 0), (-1, 2)), ((2, 6), (1, 2, 1, 3, 1, 2, 1))]),
    grid(
        op=["BroadcastTo"],
        change=[((3, 1), (2, 3, 4)), ((), (2, 3)), ((1, 3), (0, 3))],
        constant=[True, False],
    ),
    grid(op=["Tile"], change=[((2, 3), (3, 2)), ((2, 3), (0, 2)), ((2, 3), (1, 1))], constant=[True, False]),
    grid(op=["Tile"], change=[((2, 1, 2, 1, 2, 1), (1, 2, 2, 1, 1, 3))]),
    grid(op=["Transpose"], change=[((3, 3, 3), (1, 2, 0))], constant=[True, False]),
    grid(op=["Transpose"], change=[((2, 1, 2, 1), (3, 2, 1, 0)), ((17, 9), (1, 0)), ((3, 3), (-1, 0))]),
    grid(op=["Transpose"], change=[((2,) * 6, (5, 0, 3, 1, 4, 2)), ((2,) * 7, (6, 4, 2, 0, 1, 3, 5))]),
    grid(op=["ReverseV2"], change=[((3, 3, 3), axes) for axes in [(-1,), (0, 1), (0, 2), (2, 1), ()]]),
    grid(op=["ExpandDims"], change=[((2, 3), -1), ((), 0), ((None, None), -3)]),
    grid(op=["ExpandDims"], change=[((2, 3), 1)], constant=[False]),
)
def rearrange(case: TensorFlowCase, op: str, change: tuple[Dimensions, Any], constant: bool = True) -> Any:
    """`change` holds the shape of the first operand and the value of the second."""
    return apply(op, case.input("x", change[0]), _sizes(case, change[1], constant))


@tensorflow_suite(
    grid(shape=[(1, 3, 1, 2)], axes=[(), (2,), (-4, 2)]),
    grid(shape=[(1, 1), (1, 0)], axes=[()]),
    grid(shape=[(None, 1, None)], axes=[(1,), ()]),
    ops=["Squeeze"],
)
def squeeze(case: TensorFlowCase, shape: Dimensions, axes: Sizes) -> Any:
    return apply("Squeeze", case.input("x", shape), axes)


@tensorflow_suite(
    grid(op=["SpaceToDepth"], block=[3], shape=[(1, 6, 3, 2)]),
    grid(op=["DepthToSpace"], block=[3], shape=[(1, 2, 1, 18)]),
)
def blocks(case: TensorFlowCase, op: str, block: int, shape: Sizes) -> Any:
    return apply(op, case.input("x", shape), block)


@tensorflow_suite(
    grid(op=["SpaceToBatchND", "BatchToSpaceND"], block=[(2,), (3, 2), (2, 1, 3)], constant=BOTH)
)
def batch_blocks(case: TensorFlowCase, op: str, block: Sizes, constant: bool) -> Any:
    x = case.input("x", (6 if op == "BatchToSpaceND" else 1, *(3 for _ in block), 2))
    return apply(
        op, x, block, _sizes(case, [[1, 2]] + [[size != 1, 2 * (size != 1)] for size in block[1:]], constant)
    )


@tensorflow_suite(
    grid(sizes=[(2, 3), (), (2, 0)], constant=[False]), hard_integers("int64", "uint8"), ops=["Fill"]
)
def fill(
    case: TensorFlowCase,
    sizes: Sizes = (2, 3),
    constant: bool = True,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    return apply("Fill", _sizes(case, sizes, constant), depth.operand(case, "value", "scalar", dtype, values))


@tensorflow_suite(
    grid(dtype=["int32"], steps=[(0, 10, 3), (7, -4, -2), (3, 3, 1)], constant=BOTH),
    grid(dtype=["int32"], steps=[(2**24 + 1, 2**24 + 9, 3), (-(2**30) - 9, 2**30 + 9, 2**29)]),
    grid(dtype=["int64"], steps=[(2**53 + 1, 2**53 + 9, 3)], constant=BOTH),
    grid(dtype=["float32"], steps=[(0.5, 3.1, 0.25), (1, -2, -0.75)], constant=BOTH),
    ops=["Range"],
)
def arange(case: TensorFlowCase, dtype: str, steps: tuple[float, ...], constant: bool = False) -> Any:
    named = zip(("start", "limit", "delta"), steps, strict=True)
    return apply("Range", *(case.input(name, (), dtype, value, constant=constant) for name, value in named))


@tensorflow_suite(grid(shapes=[((2, 1, 4), (3, 1)), ((), (2,)), ((0, 1), (1, 3))]), ops=["BroadcastArgs"])
def broadcast_shapes(case: TensorFlowCase, shapes: tuple[Sizes, Sizes]) -> Any:
    return apply(
        "BroadcastArgs", case.input("a", None, "int32", shapes[0]), case.input("b", None, "int32", shapes[1])
    )


@tensorflow_suite(
    grid(op=["MatrixDiag", "MatrixSetDiag", "MatrixDiagPart", "MatrixBandPart"])
    * (grid(values=["ordinary", "nonfinite"]) + hard_integers("int64")),
    grid(op=["MatrixBandPart"]) * one_at_a_time(band=[(-1, 0), (0, -1), (0, 2)]),
)
def diagonal(
    case: TensorFlowCase, op: str, band: Sizes = (1, 1), dtype: str = "float32", values: str = "ordinary"
) -> Any:
    x = case.input("x", (2, 3, 4), dtype, depth.draw(values))
    if op == "MatrixSetDiag":
        return apply(op, x, case.input("diagonal", (2, 3), dtype, depth.draw(values)))
    return apply(op, x, *band) if op == "MatrixBandPart" else apply(op, x)


@tensorflow_suite(grid(offset=[0, 1, -1]), ops=["MatrixDiagV3", "MatrixDiagPartV3", "MatrixSetDiagV3"])
def offset_diagonal(case: TensorFlowCase, offset: int) -> Any:
    x = case.input("x", (2, 4, 4))
    part = tf.linalg.diag_part(x, k=offset)
    return tf.linalg.diag(part, k=offset), tf.linalg.set_diag(x, -part, k=offset)
