"""Which indices argmax and top-k may give: those of every element that the budget lets take the place."""

import numpy as np

from opdiff.core.semantics import Function, Open
from opdiff.core.tensors import Array
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, widen
from opdiff.judge.precision import rounds
from opdiff.judge.probing import Estimates, Operation, furthest, together

# Where more elements than this contend for one place, any index is accepted.
MOST_CONTENDERS = 64


def rank(operation: Operation, source: Estimate) -> Estimates:
    outputs, ties = operation.outputs, Open.TIES in operation.semantics.open
    results = {slot: Estimate(value) for slot, value in outputs.items()}
    if not source.value.size or not source.value.ndim or not (ties or source.noisy):
        return results
    radius = np.zeros(source.value.shape) if source.radius is None else source.radius
    if operation.function is Function.ONE_HOT_MAX:
        return {0: Estimate(outputs[0], _contested(source.value, radius, operation.axes()))}
    with_values = operation.function is Function.TOP_K
    if with_values and source.noisy:
        results[0].radius = furthest(outputs[0], [each[0] for each in operation.probe(together({0: source}))])
    slot = 1 if with_values else 0
    if slot in outputs and outputs[slot].size:
        values, axes = source.value, operation.axes()
        if len(axes) > 1:  # The index is into the flattened tensor.
            values, radius, axes = values.ravel(), radius.ravel(), (0,)
        results[slot] = _indices(outputs[slot], values, radius, axes[0], ties=ties)
    return results


def _contested(values: Array, radius: Array, axis: tuple[int, ...]) -> Array:
    """1 for the elements that may be the largest, wherever there are several."""
    wide = widen(values)
    may_win = wide + radius >= (wide - radius).max(axis, keepdims=True)
    uncertain = (may_win.sum(axis, keepdims=True) > 1) & (may_win & (radius > 0)).any(axis, keepdims=True)
    return np.asarray(may_win & uncertain, np.float32)


def _indices(chosen: Array, values: Array, radius: Array, axis: int, *, ties: bool) -> Estimate:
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
    low = high = picks
    for offset in range(1, min(length, MOST_CONTENDERS + 1)):
        near = np.zeros(picks.shape, bool)
        for place in (places - offset, places + offset):
            rival = np.take_along_axis(order, np.clip(place, 0, length - 1), -1)
            distance = gap(value, np.take_along_axis(rows, rival, -1))
            reach = own + np.take_along_axis(radii, rival, -1)
            inside = (place >= 0) & (place < length)
            contends = inside & (distance <= reach) & ((reach > 0) | ties)
            low, high = (
                np.where(contends, np.minimum(low, rival), low),
                np.where(contends, np.maximum(high, rival), high),
            )
            near |= inside & (distance <= widest) & ((widest > 0) | ties)
        if not near.any():
            break
    else:
        if length > MOST_CONTENDERS + 1:
            low, high = np.where(near, 0, low), np.where(near, length - 1, high)
    low, high = (
        np.moveaxis(each, -1, axis).reshape(chosen.shape).astype(chosen.dtype) for each in (low, high)
    )
    return Estimate(chosen, furthest(chosen, (low, high)), ends=(low, high))
