"""The expectations of a case: its right values with an error budget. Runs in a worker."""

from collections.abc import Callable, Sequence

from opdiff.core.case import Call
from opdiff.core.expectation import Expectations, Tolerance
from opdiff.core.model import Model
from opdiff.core.tensors import Tensors
from opdiff.judge.tolerance import fixed


def expectations(
    model: Model,
    calls: Sequence[Call],
    outputs: Sequence[Tensors],
    precision: str | None,
    run: Callable[[Sequence[Call]], list[Tensors]],
) -> list[Expectations]:
    tolerance = Tolerance(5e-2, 1e-2) if precision else Tolerance(1e-3, 1e-5)
    return [fixed(each, tolerance, f"rtol={tolerance.rtol:g} atol={tolerance.atol:g}") for each in outputs]


def for_converted(
    model: Model, converted: Model, calls: Sequence[Call], expected: Sequence[Expectations]
) -> list[Expectations]:
    return list(expected)
