"""Outputs whose elements may come in any order along an axis: finding them, and lining an answer up."""

from collections.abc import Mapping, Sequence

import numpy as np

from opdiff.core.expectation import AnyOrder, Expectation, Expectations
from opdiff.core.tensors import Array, Tensors, is_inexact
from opdiff.judge.distance import budgets_used, gap, least_used
from opdiff.judge.estimate import Estimate, widen

# The first moves every element far. The second reverses the rows, and turns each by its own amount.
SHUFFLES = 2


def shuffled(estimate: Estimate, axis: int, number: int) -> Estimate:
    shape, length = list(estimate.value.shape), estimate.value.shape[axis]
    shape[axis] = 1
    rows = estimate.value.size // length
    places = np.indices(estimate.value.shape)[axis]
    # Counting the ones of its number gives the rows turns that repeat along no axis.
    turns = np.array([row.bit_count() for row in range(rows)])
    order = turns.reshape(shape) - 1 - places if number else places + length // 2
    return taken(estimate, order % length, axis)


def turned(estimate: Estimate, axis: int, turn: int) -> Estimate:
    return estimate.mapped(lambda each: np.roll(each, turn, axis))


def _ranks(value: Array, axis: int) -> Array:
    return np.argsort(widen(value) if is_inexact(value.dtype) else value, axis, kind="stable")


def order_like(wanted: Array, got: Array, axis: int) -> Array:
    """The places in `got` of the elements that rank as those of `wanted` do."""
    return np.take_along_axis(_ranks(got, axis), np.argsort(_ranks(wanted, axis), axis), axis)


def _agree(first: Estimate, second: Estimate) -> bool:
    reach = sum(each.radius for each in (first, second) if each.radius is not None)
    return first.value.shape == second.value.shape and bool((gap(first.value, second.value) <= reach).all())


def classified(runs: Mapping[str, Sequence[Estimate]]) -> tuple[dict[str, AnyOrder], list[str]]:
    """The outputs that a shuffle only reorders, and those that it changes in another way.

    Each has its estimate without a shuffle, and then with each.
    """

    def follows(name: str, key: str, axis: int) -> bool:
        (own, *others), (leader, *moved) = runs[name], runs[key]
        if any(each.value.shape != leader.value.shape for each in (own, *others, *moved)):
            return False
        orders = (order_like(leader.value, each.value, axis) for each in moved)
        return all(
            _agree(own, taken(other, order, axis)) for other, order in zip(others, orders, strict=True)
        )

    orders: dict[str, AnyOrder] = {}
    changed = []
    # Indices lead, since no two of a row are equal.
    for name in sorted(runs, key=lambda name: is_inexact(runs[name][0].value.dtype)):
        own, *others = runs[name]
        if own.value.dtype.kind == "O":
            changed.append(name)
        elif not all(_agree(own, other) for other in others):
            options = (*orders.values(), *(AnyOrder(axis, name) for axis in reversed(range(own.value.ndim))))
            if found := next((each for each in options if follows(name, each.group, each.axis)), None):
                orders[name] = found
            else:
                changed.append(name)
    return orders, changed


def taken(estimate: Estimate, order: Array, axis: int) -> Estimate:
    return estimate.mapped(lambda each: np.take_along_axis(each, order, axis))


def lined_up(expected: Expectations, actual: Tensors) -> Tensors:
    """`actual`, with each group of such outputs in the one order that suits their expectations best."""
    groups: dict[AnyOrder, list[str]] = {}
    for name, each in expected.items():
        if each.any_order and (each.value.shape, each.value.dtype) == (
            actual[name].shape,
            actual[name].dtype,
        ):
            groups.setdefault(each.any_order, []).append(name)
    arranged = dict(actual)
    for how, names in groups.items():
        key = how.group if how.group in names else names[0]
        order = order_like(expected[key].value, actual[key], how.axis)
        _mend(order, how.axis, [(expected[name], actual[name]) for name in names])
        arranged.update({name: np.take_along_axis(actual[name], order, how.axis) for name in names})
    return arranged


def _mend(order: Array, axis: int, members: Sequence[tuple[Expectation, Array]]) -> None:
    """Sorting pairs the wrong elements where a near tie let another one in. Those rows are matched anew."""
    wrong = np.any([least_used(want, np.take_along_axis(got, order, axis)) > 1 for want, got in members], 0)
    for row in map(tuple, np.argwhere(wrong.any(axis))):
        line = (*row[:axis], slice(None), *row[axis:])
        fits = np.all([_fits(want, got, line) for want, got in members], 0)
        if (matched := _matching(fits, order[line])) is None:
            return
        order[line] = matched


def _fits(want: Expectation, got: Array, line: tuple[int | slice, ...]) -> Array:
    """For each place of a row, which of the row's actual elements would be right there."""
    fits = []
    for each in want.answers:
        value, actual = np.broadcast_arrays(each.value[line][:, None], got[line])
        fits.append(
            budgets_used(value, actual, None if each.allowed is None else each.allowed[line][:, None])
        )
    return np.asarray(np.min(fits, 0) <= 1)


def _matching(fits: Array, start: Array) -> Array | None:
    """An element for each place, by augmenting paths from the pairs of `start` that fit."""
    chosen = np.where(fits[np.arange(len(start)), start], start, -1)
    for free in np.flatnonzero(chosen < 0).tolist():
        holders = {element: place for place, element in enumerate(chosen) if element >= 0}
        reached_from: dict[int, int] = {}
        queue, end = [free], -1
        while queue and end < 0:
            place = queue.pop()
            for element in np.flatnonzero(fits[place]).tolist():
                if element not in reached_from:
                    reached_from[element] = place
                    if element not in holders:
                        end = element
                        break
                    queue.append(holders[element])
        if end < 0:
            return None
        while end >= 0:
            place = reached_from[end]
            chosen[place], end = end, chosen[place]
    return chosen
