"""Matrix products."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, Dimensions, Sizes, apply, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise

BATCHES = [((2,), (2,)), ((2, 1), (3,)), ((None,), (None,)), ((2,), ())]


def _matrix(rows: int, columns: int, transposed: bool) -> tuple[int, int]:
    return (columns, rows) if transposed else (rows, columns)


@tensorflow_suite(
    pairwise(batches=BATCHES, adj_x=BOTH, adj_y=BOTH),
    grid(batches=[((2,), (2,)), ((None,), ())], adj_y=BOTH, constant=[True]),
    grid(batches=[((2,), (2,))], constant=BOTH, quantize=["int8"]),
    ops=["BatchMatMulV2"],
)
def batch_matmul(
    case: TensorFlowCase,
    batches: tuple[Dimensions, Dimensions],
    adj_x: bool = False,
    adj_y: bool = False,
    constant: bool = False,
) -> Any:
    x = case.input("x", (*batches[0], *_matrix(3, 4, adj_x)))
    y = case.input("y", (*batches[1], *_matrix(4, 5, adj_y)), constant=constant)
    return apply("BatchMatMulV2", x, y, adj_x=adj_x, adj_y=adj_y)


@tensorflow_suite(
    pairwise(transpose_a=BOTH, transpose_b=BOTH, constant=["none", "right", "left"]),
    grid(sizes=[(1, 1, 1), (3, 1, 5), (1, 17, 1), (9, 33, 17), (0, 4, 5), (3, 0, 5), (3, 4, 0)]),
    grid(sizes=[(3, 1, 5), (9, 33, 17), (3, 0, 5)], constant=["right"]),
    one_at_a_time(dtype=["float16", "float64", "bfloat16", "int32", "complex64"], values=["nan", "infinite"]),
    grid(dtype=["int64"], values=["beyond_32"]),
    # Dynamic-range quantization leaves weights of under 1,024 elements alone.
    grid(sizes=[(3, 33, 35)], constant=["right"], quantize=["int8", "int16x8", "dynamic-range", "float16"]),
    ops=["MatMul"],
)
def matmul(
    case: TensorFlowCase,
    sizes: Sizes = (3, 4, 5),
    transpose_a: bool = False,
    transpose_b: bool = False,
    constant: str = "none",
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    rows, inner, columns = sizes
    special = depth.draw(values, share=0.1)
    a = case.input("a", _matrix(rows, inner, transpose_a), dtype, special, constant=constant == "left")
    b = case.input("b", _matrix(inner, columns, transpose_b), dtype, constant=constant == "right")
    return apply("MatMul", a, b, transpose_a, transpose_b)


@tensorflow_suite(
    grid(
        shapes=[
            ((2, 1, 2, 3, 4), (3, 1, 4, 2)),
            ((2, 1, 2, 1, 3, 4), (2, 1, 2, 4, 2)),
            ((3, 4), (2, 4, 5)),
            ((2, 3, 4), (1, 1, 4, 5)),
            ((2, 1, 4), (2, 4, 1)),
            ((0, 3, 4), (1, 4, 5)),
            ((2, 3, 0), (2, 0, 5)),
        ],
        constant=BOTH,
    ),
    ops=["BatchMatMulV2"],
)
def batch_matmul_shapes(case: TensorFlowCase, shapes: tuple[Sizes, Sizes], constant: bool) -> Any:
    return apply("BatchMatMulV2", case.input("x", shapes[0]), case.input("y", shapes[1], constant=constant))


@tensorflow_suite(grid(dtype=["int8", "uint8"]), ops=["BatchMatMulV3"])
def widening_matmul(case: TensorFlowCase, dtype: str) -> Any:
    x = case.input("x", (2, 3, 4), dtype, depth.draw("extremes"))
    return apply("BatchMatMulV3", x, case.input("y", (2, 4, 5), dtype, depth.draw("extremes")), tf.int32)


# Equal sizes let a wrong permutation of axes through to the values.
@tensorflow_suite(
    grid(
        equation=["ij,jk->ik", "ij,kj->ki", "bij,bjk->bki", "bhid,bhjd->bhij", "bid,dhk->bihk", "ijk,kjl->li"]
    ),
    grid(equation=["i,j->ij", "i,i->", "ij,ij->j", "ij,k->ik", "...ij,...jk->...ik", "ii,ij->j"]),
    grid(equation=["ijk->kij", "ij->j", "ii->i", "ii->"]),
    grid(equation=["bid,dhk->bihk", "ijk,kjl->li"], constant=[True]),
    ops=["Einsum"],
)
def einsum(case: TensorFlowCase, equation: str, constant: bool = False) -> Any:
    terms = equation.partition("->")[0].replace("...", "z").split(",")
    operands = [
        case.input(f"x{at}", (3,) * len(term), constant=constant and at == 1) for at, term in enumerate(terms)
    ]
    return apply("Einsum", operands, equation)
