"""Choosing elements by a condition."""

from typing import Any

from opdiff import TensorFlowCase, grid, tensorflow_suite
from opdiff.catalog.tf.common import apply

# The shapes of the condition and of the two choices. Select lines a vector condition up with the rows.
LAYOUTS: dict[str, tuple[tuple[int | None, ...], ...]] = {
    "same": ((3, 5), (3, 5), (3, 5)),
    "scalars": ((), (), ()),
    "scalar-condition": ((), (3, 5), (3, 5)),
    "vector-condition": ((4,), (4, 4), (4, 4)),
    "dynamic": ((None, 3), (None, 3), (None, 3)),
}
BROADCASTS: dict[str, tuple[tuple[int | None, ...], ...]] = {
    "each-its-own-axis": ((4, 1, 1), (3, 1), (5,)),
    "rank-8": ((2, 1, 2, 1, 2, 1, 2, 1), (1, 2, 1, 2, 1, 2, 1, 2), (2, 2, 1, 1, 2, 2, 1, 1)),
}


@tensorflow_suite(grid(op=["Select", "SelectV2"], layout=LAYOUTS), grid(op=["SelectV2"], layout=BROADCASTS))
def where(case: TensorFlowCase, op: str, layout: str) -> Any:
    condition, x, y = (LAYOUTS | BROADCASTS)[layout]
    return apply(op, case.input("condition", condition, "bool"), case.input("x", x), case.input("y", y))
