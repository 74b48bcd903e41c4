"""Results that the specifications leave open, where any value is right."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.tensors import Array, is_float, is_integer
from opdiff.judge.distance import gap
from opdiff.judge.operators import plain_name
from opdiff.judge.probing import Operands, Operation

_OVERFLOWING: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "pow": np.power,
    "squareddifference": lambda first, second: np.square(first - second),
}
_DIVIDING = ("div", "realdiv", "floordiv", "truncatediv")
_REMAINDERS = ("mod", "floormod", "truncatemod")
_ORDERING = frozenset(
    """max min maximum minimum reducemax reducemin maxpool maxpool2d maxpool3d globalmaxpool maxpoolwithargmax
    segmentmax segmentmin unsortedsegmentmax unsortedsegmentmin argmax argmin topk hardmax
    relu relu6 relu0to1 relun1to1 clip clipbyvalue""".split()  # noqa: SIM905
)


def open_elements(operation: Operation) -> Operands:
    """A mask for each output that has such elements."""
    name = plain_name(operation.node.op)
    masks: Operands = {}
    if name in _ORDERING:
        masks = _nan_in_an_ordering(operation)
    if 0 in operation.outputs and (check := _CHECKS.get(name)):
        masks[0] = masks.get(0, np.asarray(False)) | check(operation)
    return {
        slot: np.broadcast_to(mask, operation.outputs[slot].shape)
        for slot, mask in masks.items()
        if mask.any()
    }


def _nan_in_an_ordering(operation: Operation) -> Operands:
    holding = {
        slot: value
        for slot, value in operation.inputs.items()
        if is_float(value.dtype) and np.isnan(value).any()
    }
    if not holding:
        return {}
    low, high = (
        operation.probe(
            {slot: np.where(np.isnan(value), value.dtype.type(end), value) for slot, value in holding.items()}
        )
        for end in (-np.inf, np.inf)
    )
    return {
        slot: (gap(low[slot], high[slot]) > 0) | (gap(low[slot], value) > 0)
        for slot, value in operation.outputs.items()
    }


def _outside(exact: Array, result: Array) -> Array:
    limits = ml_dtypes.iinfo(result.dtype)
    # float64 cannot tell the last 64-bit integers from those past them, so the very edge counts as inside.
    return np.asarray((exact < float(limits.min)) | (exact > float(limits.max)) | np.isnan(exact))


def _integer_arithmetic(operation: Operation) -> Any:
    name, result = plain_name(operation.node.op), operation.outputs[0]
    # Before opset 7, ONNX broadcast along an `axis`, which NumPy does not.
    if not is_integer(result.dtype) or "axis" in operation.node.attributes:
        return False
    if any(operation.node.attributes.get("output_quantization", ())):
        return False
    operands = [value.astype(np.float64) for value in operation.inputs.values()]
    if name in _REMAINDERS:
        return operands[1] == 0
    return _outside(np.divide(*operands) if name in _DIVIDING else _OVERFLOWING[name](*operands), result)


def _integer_reduction(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    attributes = operation.node.attributes
    if (
        not is_integer(result.dtype)
        or source.size <= result.size
        or any(attributes.get("output_quantization", ()))
    ):
        return False
    axes = tuple(
        {int(axis) % source.ndim for axis in np.ravel(operation.inputs.get(1, attributes.get("axes", ())))}
    )
    reduce = np.prod if plain_name(operation.node.op).endswith("prod") else np.sum
    exact = np.asarray(reduce(source.astype(np.float64), axes or None))
    return exact.size == result.size and _outside(exact.reshape(result.shape), result)


def _shift_past_the_width(operation: Operation) -> Any:
    amount = operation.inputs[1]
    return (amount < 0) | (amount >= 8 * amount.dtype.itemsize)


def _cast_out_of_range(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    if not (is_float(source.dtype) and is_integer(result.dtype)):
        return False
    whole = np.trunc(source.astype(np.float64))
    return _outside(whole, result) | (whole >= float(ml_dtypes.iinfo(result.dtype).max + 1))


def _clip_without_a_bound(operation: Operation) -> Any:
    source, attributes = operation.inputs[0], operation.node.attributes
    if not is_float(source.dtype):
        return False
    has_low, has_high = (
        slot in operation.inputs or key in attributes for slot, key in ((1, "min"), (2, "max"))
    )
    return (np.isinf(source) & (source < 0) & (not has_low)) | (
        np.isinf(source) & (source > 0) & (not has_high)
    )


def _pool_of_minus_infinity(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    if not is_float(source.dtype) or not np.isinf(source).any():
        return False
    return result <= ml_dtypes.finfo(result.dtype).min


def _window_past_the_padding(operation: Operation) -> Any:
    attribute, source, result = operation.node.attributes.get, operation.inputs[0], operation.outputs[0]
    if not (attribute("ceil_mode") and attribute("count_include_pad")):
        return False
    kernel = attribute("kernel_shape", ())
    rank = len(kernel)
    strides, dilations = attribute("strides", [1] * rank), attribute("dilations", [1] * rank)
    pads = attribute("pads", [0] * 2 * rank)
    mask = np.zeros(result.shape, bool)
    for axis in range(rank):
        end = (result.shape[2 + axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
        if end > source.shape[2 + axis] + pads[axis] + pads[rank + axis]:
            np.moveaxis(mask, 2 + axis, 0)[-1:] = True
    return mask


def _resize_to_the_same_size(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    scales = operation.inputs.get(1 if len(operation.node.inputs) == 2 else 2)
    return scales is not None and source.shape == result.shape and bool((scales != 1).any())


_CHECKS: dict[str, Callable[[Operation], Any]] = {
    **dict.fromkeys((*_OVERFLOWING, *_DIVIDING, *_REMAINDERS), _integer_arithmetic),
    **dict.fromkeys(("cast", "castlike"), _cast_out_of_range),
    **dict.fromkeys(("maxpool", "maxpool2d", "maxpool3d"), _pool_of_minus_infinity),
    **dict.fromkeys(("sum", "prod", "reducesum", "reduceprod"), _integer_reduction),
    **dict.fromkeys(("leftshift", "rightshift"), _shift_past_the_width),
    "clip": _clip_without_a_bound,
    "averagepool": _window_past_the_padding,
    "resize": _resize_to_the_same_size,
}
