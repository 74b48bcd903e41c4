"""Elementwise formulas on large tensors, without a whole tensor for each intermediate result."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from opdiff.core.tensors import Array

P = ParamSpec("P")

# In elements. The processor's cache holds a few such blocks.
BLOCK = 1 << 16
LARGE = 16 * BLOCK


def blockwise(function: Callable[P, Array]) -> Callable[P, Array]:
    """For a function of positional arrays, of which the first has the result's shape."""

    @functools.wraps(function)
    def in_blocks(*arguments: Any, **options: Any) -> Array:
        first = arguments[0]
        if first.size < LARGE:
            return function(*arguments, **options)
        arrays = {at: each for at, each in enumerate(arguments) if isinstance(each, np.ndarray) and each.ndim}
        if any(each.shape != first.shape or not each.flags.c_contiguous for each in arrays.values()):
            return function(*arguments, **options)
        flat = {at: each.reshape(-1) for at, each in arrays.items()}
        result = None
        for start in range(0, first.size, BLOCK):
            some = slice(start, start + BLOCK)
            operands: Any = [flat[at][some] if at in flat else each for at, each in enumerate(arguments)]
            block = function(*operands, **options)
            if result is None:
                result = np.empty(first.size, block.dtype)
            np.copyto(result[some], block, "safe")
        assert result is not None
        return result.reshape(first.shape)

    return in_blocks
