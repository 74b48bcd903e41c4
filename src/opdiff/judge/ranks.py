"""Which indices argmax, top-k and pooling may give: those of every element that may take the place."""

import math

import numpy as np

from opdiff.core.semantics import Function, Open
from opdiff.core.tensors import Array
from opdiff.judge.any_order import order_like
from opdiff.judge.choices import MOST_CHOICES, MOST_WAYS, Choices
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, widen
from opdiff.judge.precision import rounds
from opdiff.judge.probing import Operation, furthest, together

# Where rivals for a place lie further from it in the order than this, any index is accepted.
FURTHEST_RIVAL = 64


def rank(operation: Operation, source: Estimate) -> dict[int, Choices]:
    outputs, radius = operation.outputs, source.radius
    results = {slot: [Estimate(value)] for slot, value in outputs.items()}
    if Open.TIES in operation.semantics.open:
        # Any error lets equal elements contend.
        radius = np.maximum(np.zeros(source.value.shape) if radius is None else radius, np.float64(1e-300))
    if not source.value.size or not source.value.ndim or radius is None:
        return results
    values, axes = source.value, operation.axes()
    if operation.function is Function.ONE_HOT_MAX:
        return {0: [Estimate(outputs[0], _contested(values, radius, axes))]}
    with_values = operation.function is Function.TOP_K
    if with_values and source.noisy:
        # The reference's order may be its own, and change with the values.
        probes = (each[0] for each in operation.probe(together({0: source})))
        ordered = (
            np.take_along_axis(each, order_like(outputs[0], each, axes[0]), axes[0])
            if each.ndim == values.ndim
            else each
            for each in probes
        )
        results[0][0].radius = furthest(outputs[0], ordered)
    slot = 1 if with_values else 0
    if slot in outputs and outputs[slot].size:
        if len(axes) > 1:  # The index is into the flattened tensor.
            values, radius, axes = values.ravel(), radius.ravel(), (0,)
        results[slot] = _indices(outputs[slot], values, radius, axes[0])
    return results


def in_windows(operation: Operation, source: Estimate) -> Choices | None:
    """A pooled maximum's indices, as one element of each window in turn rises and the others fall."""
    window = operation.semantics.window
    if window is None or math.prod(window.sizes) > MOST_WAYS:
        return None
    rank = len(window.sizes)
    places = np.indices(source.value.shape[-rank:])
    turns = np.ravel_multi_index(
        tuple(each // step for each, step in zip(places, window.dilations, strict=True)),
        window.sizes,
        mode="wrap",
    )
    edges = source.edges()
    moves = ({0: np.where(turns == turn, edges[1], edges[0])} for turn in range(math.prod(window.sizes)))
    probes = operation.probe(moves) if source.noisy else []
    return [Estimate(each[1]) for each in (operation.outputs, *probes)]


def _contested(values: Array, radius: Array, axis: tuple[int, ...]) -> Array:
    """1 for the elements that may be the largest, wherever there are several."""
    wide = widen(values)
    may_win = wide + radius >= (wide - radius).max(axis, keepdims=True)
    uncertain = (may_win.sum(axis, keepdims=True) > 1) & (may_win & (radius > 0)).any(axis, keepdims=True)
    return np.asarray(may_win & uncertain, np.float32)


def _indices(chosen: Array, values: Array, radius: Array, axis: int) -> Choices:
    shape = list(values.shape)
    shape[axis] = -1
    rows = np.moveaxis(widen(values) if rounds(values.dtype) else values, axis, -1)
    radii, picks = (
        np.moveaxis(radius, axis, -1),
        np.moveaxis(chosen.reshape(shape), axis, -1).astype(np.int64),
    )
    length = rows.shape[-1]
    order = np.argsort(rows, axis=-1, kind="stable")
    places = np.take_along_axis(np.argsort(order, axis=-1), picks, -1)
    value, own = np.take_along_axis(rows, picks, -1), np.take_along_axis(radii, picks, -1)
    widest = own + radii.max(-1, keepdims=True)
    rivals: list[Array] = []
    counts, near = np.zeros(picks.shape, np.int64), np.zeros(picks.shape, bool)
    for offset in range(1, min(length, FURTHEST_RIVAL + 1)):
        near = np.zeros(picks.shape, bool)
        for place in (places - offset, places + offset):
            rival = np.take_along_axis(order, np.clip(place, 0, length - 1), -1)
            distance = gap(value, np.take_along_axis(rows, rival, -1))
            reach = own + np.take_along_axis(radii, rival, -1)
            inside = (place >= 0) & (place < length)
            contends = inside & (distance <= reach) & (reach > 0)
            for count in np.unique(counts[contends]):
                if count == len(rivals):
                    rivals.append(picks)
                rivals[count] = np.where(contends & (counts == count), rival, rivals[count])
            counts += contends
            near |= inside & (distance <= widest) & (widest > 0)
        if not near.any():
            break

    def shaped(indices: Array) -> Array:
        return np.moveaxis(indices, -1, axis).reshape(chosen.shape).astype(chosen.dtype)

    # A place with too many rivals to list gets the span of their indices.
    endless = near & (length > FURTHEST_RIVAL + 1)
    crowded = endless | (counts >= MOST_CHOICES)
    first = Estimate(chosen)
    if crowded.any():
        low = np.where(endless, 0, np.where(crowded, np.min([picks, *rivals], 0), picks))
        high = np.where(endless, length - 1, np.where(crowded, np.max([picks, *rivals], 0), picks))
        first.ends = shaped(low), shaped(high)
        first.radius = furthest(chosen, first.ends)
    return [first, *(Estimate(shaped(each)) for each in rivals[: MOST_CHOICES - 1])]
