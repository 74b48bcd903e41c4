"""Matrix products."""

from typing import Any

from opdiff import TensorFlowCase, grid, pairwise, tensorflow_suite
from opdiff.catalog.tf.common import apply

BOTH = [False, True]
BATCHES = [((2,), (2,)), ((2, 1), (3,)), ((None,), (None,)), ((2,), ())]

Batch = tuple[int | None, ...]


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
    batches: tuple[Batch, Batch],
    adj_x: bool = False,
    adj_y: bool = False,
    constant: bool = False,
) -> Any:
    x = case.input("x", (*batches[0], *_matrix(3, 4, adj_x)))
    y = case.input("y", (*batches[1], *_matrix(4, 5, adj_y)), constant=constant)
    return apply("BatchMatMulV2", x, y, adj_x=adj_x, adj_y=adj_y)
