"""Describing wrong values: the worst elements, and where in the tensor they lie."""

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.result import Element
from opdiff.core.tensors import Array, Tensors, is_inexact

WORST_ELEMENTS = 5
MOST_OPERANDS = 4
MOST_ALTERNATIVES = 3
PICTURE_ROWS, PICTURE_COLUMNS = 24, 48
LONGEST_TEXT = 60


def show(value: object) -> str:
    """An element as text on one line; NumPy prints the shortest digits that identify a float."""
    text = repr(value).removeprefix("b") if isinstance(value, bytes) else " ".join(str(value).split())
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."


def other_answers(expectation: Expectation, index: tuple[int, ...]) -> str:
    """What else would be right for an element, as words to follow its expected value."""
    _, *others = dict.fromkeys(show(each.value[index]) for each in expectation.answers)
    listed = others if len(others) <= MOST_ALTERNATIVES else [*others[:MOST_ALTERNATIVES], "..."]
    return "".join(f" or {each}" for each in listed) + (" (in any order)" if expectation.any_order else "")


def is_non_finite(array: Array) -> Array:
    return np.asarray(~np.isfinite(array)) if is_inexact(array.dtype) else np.zeros(array.shape, bool)


def worst_elements(
    expected: Array, actual: Array, allowed: Array | None, badness: Array, operands: Tensors
) -> tuple[Element, ...]:
    """The elements with the highest positive `badness`, and among equals the first."""
    flat = badness.ravel()
    # Sorting every wrong element of a large tensor would take seconds.
    least = np.partition(flat, -WORST_ELEMENTS)[-WORST_ELEMENTS] if flat.size > WORST_ELEMENTS else 0
    equals = np.flatnonzero(flat == least)[: WORST_ELEMENTS if least > 0 else 0]
    wrong = np.concatenate([np.flatnonzero(flat > max(least, 0)), equals])
    elements = []
    for place in wrong[np.argsort(-flat[wrong], kind="stable")[:WORST_ELEMENTS]]:
        index = tuple(int(axis) for axis in np.unravel_index(place, expected.shape))
        elements.append(
            Element(
                index,
                show(expected[index]),
                show(actual[index]),
                "0" if allowed is None else f"{float(allowed[index]):.3g}",
                {name: show(operand[index]) for name, operand in operands.items()},
            )
        )
    return tuple(elements)


def aligned_operands(inputs: Tensors, shape: tuple[int, ...]) -> Tensors:
    """The inputs, if together they broadcast to the output's shape, or else those that have it."""
    try:
        aligned = np.broadcast_shapes(*(value.shape for value in inputs.values())) == shape
    except ValueError:
        aligned = False
    own = {name: value for name, value in inputs.items() if aligned or value.shape == shape}
    return (
        {name: np.broadcast_to(value, shape) for name, value in own.items()}
        if len(own) <= MOST_OPERANDS
        else {}
    )


def picture(used: Array) -> tuple[str, ...]:
    """Digit n marks a cell whose worst element used up to 10^n budgets."""
    sizes = [size for size in used.shape if size > 1]
    grid = used.reshape(-1, sizes[-1] if sizes else 1)
    for axis, most in enumerate((PICTURE_ROWS, PICTURE_COLUMNS)):
        cells = min(most, grid.shape[axis])
        grid = np.maximum.reduceat(grid, np.arange(cells) * grid.shape[axis] // cells, axis=axis)
    digits = np.ceil(np.log10(np.clip(grid.astype(np.float64), 1, 1e9))).astype(int)
    return tuple("".join(map(str, row)) for row in digits)
