"""Matrix products and determinants."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import EACH_KIND, Sizes, data, dynamic, table, typed
from opdiff.catalog.onnx.schemas import INTEGERS
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise

_MATMUL_SHAPES = table(
    "left right",
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 2)),
    ((1, 3, 4), (2, 4, 5)),
    ((2, 1, 2, 1, 3), (1, 2, 1, 3, 2)),
    ((3, 1), (1, 5)),
    ((1, 67), (67, 17)),
)


@onnx_suite(
    _MATMUL_SHAPES * grid(constant=["none", "right"]),
    grid(constant=["left", "both"]),
    typed(["MatMul"]) * grid(values=["ordinary"]),
    typed(["MatMul"], ("int32", "int64")),
    grid(values=["nan", "infinite"], constant=["none", "right"]),
    ops=["MatMul"],
)
def matmul(
    case: OnnxCase,
    left: Sizes = (5, 4),
    right: Sizes = (4, 3),
    dtype: str = "float32",
    values: str = "ordinary",
    constant: str = "none",
) -> Any:
    a = case.input("a", left, dtype, depth.draw(values, share=0.1), constant=constant in ("left", "both"))
    small = "small" if dtype in INTEGERS else "ordinary"
    return case.op.MatMul(
        a, data(case, right, dtype, small, name="b", constant=constant in ("right", "both"))
    )


@onnx_suite(
    table(
        "left right", ((2, 0), (0, 3)), ((0, 4), (4, 3)), ((2, 4), (4, 0)), ((0, 2, 4), (4, 3)), ((0,), (0,))
    ),
    ops=["MatMul"],
)
def matmul_empty(case: OnnxCase, left: Sizes, right: Sizes) -> Any:
    return case.op.MatMul(case.input("a", left), case.input("b", right))


@onnx_suite(grid(right_batch=[(2, 3), (2, 1), (1, 1)]), ops=["MatMul"])
def matmul_dynamic(case: OnnxCase, right_batch: Sizes) -> Any:
    b = dynamic(case, (right_batch[0], 4, 5), (right_batch[1], 4, 5), name="b")
    return case.op.MatMul(dynamic(case, (2, 3, 4), (3, 1, 4), name="a"), b)


@onnx_suite(
    pairwise(
        bias=[(5,), None, (), (3, 1), (1, 5), (3, 5)],
        trans_a=[0, 1],
        trans_b=[0, 1],
        scales=[(1.0, 1.0), (0.5, -2.0), (2.0, 0.0), (0.0, 1.0)],
        constant=[False, True],
    ),
    typed(["Gemm"]) * grid(values=["ordinary"]),
    grid(dtype=["int32", "int64"], scales=[(2.0, 3.0)]) + grid(opset=[11, 29]),
    grid(inner=[0, 1], scales=[(0.5, -2.0)]),
    ops=["Gemm"],
)
def gemm(
    case: OnnxCase,
    bias: Sizes | None = (5,),
    trans_a: int = 0,
    trans_b: int = 0,
    scales: tuple[float, float] = (1.0, 1.0),
    constant: bool = False,
    dtype: str = "float32",
    values: str = "ordinary",
    inner: int = 4,
) -> Any:
    a = data(case, (inner, 3) if trans_a else (3, inner), dtype, values, name="a")
    b = data(case, (5, inner) if trans_b else (inner, 5), dtype, name="b", constant=constant)
    c = None if bias is None else data(case, bias, dtype, name="c", constant=constant)
    return case.op.Gemm(a, b, c, alpha=scales[0], beta=scales[1], transA=trans_a, transB=trans_b)


_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bij,bkj->kbi", "ij,jk,kl->il", "bhid,bhjd->bhij", "i j, j k -> k i"),
    *("ij->ji", "ij->", "ijk->j", "ii->i", "iij->ji"),
    *("i,j->ij", "ij,ij->ij", "ij,kl->", "ij,k->ki", ",ij->ij"),
    # Without an arrow, the output has the indices that occur once, in the order of their ASCII codes.
    *("ij,jk", "kj,ji", "ji", "ii", "i,i", "iJ,Jk", "aB"),
    *("...ij,...jk->...ik", "...ij,jk", "i...->...", "...ii->...i", "i...j,j->...i"),
)


@onnx_suite(
    grid(equation=_EQUATIONS),
    typed(["Einsum"], EACH_KIND) * grid(equation=["ij,jk->ik"], values=["small"]),
    typed(["Einsum"], ("int32", "int64")) * grid(equation=["ij->i"]),
    grid(equation=["ij,jk->ik"], size=[0, 1]),
    ops=["Einsum"],
)
def einsum(
    case: OnnxCase, equation: str, dtype: str = "float32", values: str = "ordinary", size: int = 3
) -> Any:
    """`size` is that of the index j."""
    sizes = {"j": size, "k": 4, "l": 5, "B": 3, "1": 2, "2": 3}
    terms = equation.replace(" ", "").replace("...", "12").partition("->")[0].split(",")
    shapes = [tuple(sizes.get(index, 2) for index in term) for term in terms]
    operands = [data(case, shape, dtype, values, name=f"x{at}") for at, shape in enumerate(shapes)]
    return case.op.Einsum(*operands, equation=equation)


@onnx_suite(
    table(
        "equation left right",
        ("...ij,...jk->...ik", (2, 1, 3, 4), (1, 3, 4, 2)),
        ("...i,...i->...", (1, 4), (3, 4)),
    ),
    ops=["Einsum"],
)
def einsum_broadcast(case: OnnxCase, equation: str, left: Sizes, right: Sizes) -> Any:
    return case.op.Einsum(case.input("a", left), case.input("b", right), equation=equation)


@onnx_suite(
    grid(shape=[(2, 2), (1, 1), (3, 3), (2, 4, 4), (2, 2, 3, 3), (0, 2, 2)]),
    typed(["Det"], ("float16", "float64")),
    grid(values=["whole", "all_zero"]),
    ops=["Det"],
)
def determinant(
    case: OnnxCase, shape: Sizes = (4, 3, 3), dtype: str = "float32", values: str = "ordinary"
) -> Any:
    return case.op.Det(data(case, shape, dtype, values))
