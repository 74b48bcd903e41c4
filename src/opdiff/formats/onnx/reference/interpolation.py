"""Filters, and reading an image between its pixels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from opdiff.core.tensors import Array

# The indices and weights that one neighbour of every point has along one axis.
Tap: TypeAlias = tuple[Array, Array]

CUBIC_COEFFICIENT = -0.75


def triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distance), 0))


def cubic(distance: Array, a: float = CUBIC_COEFFICIENT) -> Array:
    """Equation 4 of Keys, "Cubic convolution interpolation for digital image processing", in factors."""
    d = np.abs(distance)
    return np.where(
        d <= 1, (d - 1) * ((a + 2) * d * d - d - 1), np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0)
    )


def neighbours(points: Array, reach: int) -> list[Array]:
    """The `reach` whole coordinates on each side of each point."""
    return [np.floor(points) + step for step in range(1 - reach, reach + 1)]


def linear_taps(points: Array) -> list[Tap]:
    return [(at, triangle(points - at)) for at in neighbours(points, 1)]


def weighted_neighbours(image: Array, by_axis: Sequence[Sequence[Tap]]) -> Iterator[Array]:
    """The terms of an interpolation of `image`, whose first axis is channels. Pixels outside it are 0."""
    sizes = image.shape[1:]
    flat = image.reshape(len(image), math.prod(sizes))
    for corner in itertools.product(*by_axis):
        place, weight, inside = np.zeros((), np.int64), np.ones(()), np.ones((), bool)
        for (index, factor), size in zip(corner, sizes, strict=True):
            valid = (index >= 0) & (index < size)
            place = place * size + np.where(valid, index, 0).astype(np.int64)
            weight, inside = weight * factor, inside & valid
        yield np.where(inside, np.take(flat, place, 1), 0) * weight.astype(image.dtype)


def interpolated(image: Array, by_axis: Sequence[Sequence[Tap]]) -> Array:
    return np.asarray(sum(weighted_neighbours(image, by_axis)))
