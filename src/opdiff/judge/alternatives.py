"""The few answers that a specification allows where it does not settle on one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import ml_dtypes
import numpy as np

from opdiff.core.semantics import Function, Open, Operand
from opdiff.core.tensors import Array, is_float
from opdiff.judge.choices import Choices
from opdiff.judge.estimate import Estimate, magnitude, widen
from opdiff.judge.precision import arithmetic_of
from opdiff.judge.probing import Estimates, Operation

Results: TypeAlias = dict[int, Choices]
RANKING = (Function.ARG_EXTREMUM, Function.TOP_K, Function.ONE_HOT_MAX)


def around_nan(
    operation: Operation, inputs: Estimates, apply: Callable[[Estimates], Results]
) -> Iterator[Results]:
    """The results if NaN loses every comparison, and if it wins. `apply` runs the node on other inputs."""
    if Open.NAN not in operation.semantics.open:
        return
    masks = {slot: np.isnan(value) for slot, value in operation.inputs.items() if is_float(value.dtype)}
    if not any(mask.any() for mask in masks.values()):
        return
    winner = -np.inf if operation.semantics.smallest else np.inf
    if operation.function in RANKING:
        for end in (-winner, winner):
            yield _ranked(operation, apply({**inputs, 0: _tied(inputs[0], masks[0], end)}))
        return

    def without(end: float) -> Results:
        ends = {**dict.fromkeys(masks, end), **_no_bounds(operation)}
        return apply({**inputs, **{slot: inputs[slot].filled(masks[slot], ends[slot]) for slot in masks}})

    losing, winning = without(-winner), without(winner)
    if operation.function is Function.MIN_MAX:
        touched = _reached(operation, masks, winner)
        if len(masks) > 1:  # Of operands that are all NaN, none is left to take its place.
            alone = ~_reached(operation, {slot: ~mask for slot, mask in masks.items()}, winner)
            losing[0] = [each.filled(touched & alone, np.nan) for each in losing[0]]
    else:
        touched = np.any(np.broadcast_arrays(*masks.values()), 0)
    yield losing
    if operation.function is Function.CLIP:  # Either bound may be applied first.
        yield winning
    yield {**winning, 0: [losing[0][0].filled(touched, np.nan)]}


def _no_bounds(operation: Operation) -> dict[int, float]:
    """What a bound that is NaN amounts to if it is ignored."""
    bounds = ((operation.semantics.low, -np.inf), (operation.semantics.high, np.inf))
    return {bound.position: end for bound, end in bounds if isinstance(bound, Operand)}


def _reached(operation: Operation, masks: dict[int, Array], winner: float) -> Array:
    """The results of a minimum or maximum in which one of these elements takes part."""
    mark = np.sign(winner)
    marked = {slot: (mask * mark).astype(operation.inputs[slot].dtype) for slot, mask in masks.items()}
    return np.asarray(operation.probe([marked])[0][0] == mark)


def _tied(source: Estimate, nans: Array, end: float) -> Estimate:
    """With NaN at one end of the order. Any error lets equal elements contend, as NaNs may."""
    moved = source.filled(nans, end)
    radius = np.where(nans, 1.0, 0 if moved.radius is None or moved.representable else moved.radius)
    return replace(moved, radius=radius, ends=None, representable=False)


def _ranked(operation: Operation, results: Results) -> Results:
    """With NaN again among the values, where an infinity stood for it."""
    if operation.function is Function.TOP_K and 1 in results:
        nans, (axis,) = np.isnan(operation.inputs[0]), operation.axes()
        indices = results[1][0].value.astype(np.int64)
        along = indices if indices.ndim == nans.ndim else np.expand_dims(indices, axis)
        picked = np.take_along_axis(nans, along, axis).reshape(indices.shape)
        results[0] = [each.filled(picked, np.nan) for each in results[0]]
    return results


def around_infinity(operation: Operation, result: Estimate) -> Choices:
    """An infinity and the largest finite value, where a kernel may start from either."""
    conditions, value = operation.semantics.open, result.value
    if not conditions & (Open.UNBOUNDED_INFINITY | Open.ONLY_MINUS_INFINITY) or not is_float(value.dtype):
        return []
    source, largest = operation.inputs[0], float(ml_dtypes.finfo(value.dtype).max)
    if not np.isinf(source).any():
        return []
    wide = widen(value)
    if Open.ONLY_MINUS_INFINITY in conditions:
        mask = wide <= -largest
    else:
        no_low, no_high = (
            operation.parameter(each) is None for each in (operation.semantics.low, operation.semantics.high)
        )
        mask = np.isinf(source) & (((wide <= -largest) & no_low) | ((wide >= largest) & no_high))
    return [result.filled(mask, np.copysign(end, wide)) for end in (np.inf, largest)]


def around_activation(operation: Operation, result: Estimate) -> Choices:
    """The bounds of an activation, where the reference let NaN through it."""
    semantics = operation.semantics
    if Open.NAN_IN_ACTIVATION not in semantics.open or not is_float(result.value.dtype):
        return []
    bounds = (operation.parameter(each) for each in (semantics.low, semantics.high))
    return [result.filled(np.isnan(result.value), bound) for bound in bounds if bound is not None]


def other_reading(operation: Operation, source: Estimate, result: Estimate) -> Estimate | None:
    """The result under the other reading of a text that has two. A kernel keeps to one for all elements."""
    conditions = operation.semantics.open
    if Open.SAME_SIZE in conditions:
        scales = operation.parameter(operation.semantics.scale)
        same = scales is not None and source.value.shape == result.value.shape and np.any(scales != 1)
        return replace(source) if same else None
    if Open.WINDOW_PAST_PADDING not in conditions or ((factor := _to_other_divisor(operation)) == 1).all():
        return None
    other = result.mapped(lambda each: np.asarray(widen(each) * factor).astype(each.dtype))
    if other.radius is not None:  # Scaling it has rounded once more.
        unit = arithmetic_of(other.value.dtype).unit
        other.radius = other.radius + (factor != 1) * magnitude(other.value) * unit
    return other


def _to_other_divisor(operation: Operation) -> Array:
    """The factor from the reference's divisor to the other: the whole window, or its padded part."""
    window, source, result = operation.semantics.window, operation.inputs[0], operation.outputs[0]
    assert window
    # The shares of each window that lie within the padding, and on the input itself.
    padded = real = np.ones(())
    for axis in range(-len(window.sizes), 0):
        starts = np.arange(result.shape[axis]) * window.strides[axis] - window.before[axis]
        places = starts[:, None] + np.arange(window.sizes[axis]) * window.dilations[axis]
        padded = padded[..., None] * (places < source.shape[axis] + window.after[axis]).mean(1)
        real = real[..., None] * ((places >= 0) & (places < source.shape[axis])).mean(1)
    if (padded == 1).all():
        return padded
    of_ones = widen(operation.probe([{0: np.ones_like(source)}])[0][0])
    counts_all = np.abs(of_ones - real) < np.abs(of_ones - real / padded)
    return np.where(counts_all, 1 / padded, padded)
