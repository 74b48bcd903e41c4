"""The NumPy pooling from which onnx-tensorflow's tests take their expected values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff.core.tensors import Array


def py_pool(
    input: Array,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Sequence[int] | str | bytes | None = None,
    ceil_mode: bool = False,
    pooling_type: str | bytes = "MAX",
    include_indices: bool = True,
    p: int = 2,
) -> Any:
    """Pools NC... data. Padding never counts, and strides default to the kernel, unlike ONNX's."""
    sizes = input.shape[2:]
    strides = kernel_shape if strides is None else strides
    dilations = [1] * len(sizes) if dilations is None else dilations
    spans = [(kernel - 1) * dilation + 1 for kernel, dilation in zip(kernel_shape, dilations, strict=True)]
    pads = _pads(padding, sizes, spans, strides)
    axes = [_windows(*axis, ceil_mode) for axis in zip(sizes, spans, strides, dilations, pads, strict=True)]
    positions = np.arange(input.size).reshape(input.shape)
    pooled = np.zeros((*input.shape[:2], *map(len, axes)), input.dtype)
    indices = np.zeros(pooled.shape, np.int64)
    kind = _text(pooling_type)
    for place in np.ndindex(pooled.shape[2:]):
        window = (..., *np.ix_(*(axis[index] for axis, index in zip(axes, place, strict=True))))
        values = input[window].reshape(*input.shape[:2], -1)
        pooled[..., *place] = _reduced(values, kind, p)
        if kind == "MAX" and include_indices:
            indices[..., *place] = _position_of_max(values, positions[window].reshape(values.shape))
    return (pooled, indices) if include_indices else pooled


def _text(value: str | bytes) -> str:
    return (value.decode() if isinstance(value, bytes) else value).upper()


def _pads(
    padding: Any, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]
) -> list[tuple[int, int]]:
    mode = _text(padding) if isinstance(padding, str | bytes) else ""
    if mode.startswith("SAME"):
        axes = zip(sizes, spans, strides, strict=True)
        totals = [max((size - 1) // stride * stride + span - size, 0) for size, span, stride in axes]
        halves = [(total // 2, total - total // 2) for total in totals]
        return [(more, less) if mode == "SAME_LOWER" else (less, more) for less, more in halves]
    if mode or padding is None:
        return [(0, 0)] * len(sizes)
    return list(zip(padding[: len(sizes)], padding[len(sizes) :], strict=True))


def _windows(
    size: int, span: int, stride: int, dilation: int, pads: tuple[int, int], ceil: bool
) -> list[Array]:
    """Along one axis, the indices that each window takes from the input."""
    padded = size + sum(pads)
    starts = range(0, padded - span + (stride if ceil else 1), stride)
    taps = (np.arange(start, start + span, dilation) - pads[0] for start in starts if start < padded)
    return [each[(each >= 0) & (each < size)] for each in taps]


def _reduced(values: Array, kind: str, p: int) -> Any:
    """Sums run in the input's precision and order, as files compare them to the last digit."""
    if kind == "AVG":
        return np.cumsum(values, -1)[..., -1] / values.shape[-1]
    if kind == "LP":
        return np.cumsum(np.abs(values**p), -1)[..., -1] ** (1 / p)
    limits: Any = np.iinfo if values.dtype.kind in "iu" else np.finfo
    return values.max(-1, initial=limits(values.dtype).min)


def _position_of_max(values: Array, positions: Array) -> Any:
    if not values.size:
        return -1
    return np.take_along_axis(positions, values.argmax(-1, keepdims=True), -1)[..., 0]
