"""The sliding windows of pooling and convolution."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.operation import Operation, require


@dataclass(frozen=True, slots=True)
class Axis:
    """One spatial axis of `size` elements, with `count` windows."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    def positions(self) -> Array:
        """The input index of each tap of each window. Those in the padding are out of range."""
        starts = np.arange(self.count) * self.stride - self.before
        return np.asarray(starts + np.arange(self.kernel)[:, None] * self.dilation)

    def tap(self, index: int) -> slice:
        """What this tap reads of the padded input."""
        start = index * self.dilation
        return slice(start, start + self.count * self.stride, self.stride)


def steps(op: Operation, rank: int) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """Strides, dilations and explicit pads."""
    strides, dilations = op.get("strides") or [1] * rank, op.get("dilations") or [1] * rank
    pads = op.get("pads") if op.get("auto_pad", "NOTSET") in ("NOTSET", "") else None
    pads = pads or [0] * 2 * rank
    require(len(strides) == len(dilations) == rank == len(pads) / 2, "the attributes differ in rank")
    require(min(*strides, *dilations) > 0 <= min(pads), "a stride, dilation or pad is too small")
    return strides, dilations, pads


def axes_of(op: Operation, x: Array, kernel_shape: Sequence[int]) -> list[Axis]:
    rank, auto_pad = x.ndim - 2, op.get("auto_pad", "NOTSET")
    strides, dilations, pads = steps(op, rank)
    axes = []
    for size, kernel, stride, dilation, before, after in zip(
        x.shape[2:], kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        extent = (kernel - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            total = max(0, (count - 1) * stride + extent - size)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        elif op.get("ceil_mode") and auto_pad != "VALID":
            count = -(-(size + before + after - extent) // stride) + 1
            # A window that would start in the right padding is ignored.
            count -= (count - 1) * stride >= size + before
        else:
            count = (size + before + after - extent) // stride + 1
        require(count >= 0, "the kernel is larger than the padded input")
        axes.append(Axis(size, kernel, stride, dilation, before, after, count))
    return axes


def tap_indices(axes: Sequence[Axis]) -> list[Any]:
    """For each element of the kernel in row-major order, what it reads of the padded input."""
    slices = ([each.tap(index) for index in range(each.kernel)] for each in axes)
    return [(..., *where) for where in itertools.product(*slices)]


def taps(x: Array, axes: Sequence[Axis], fill: Any) -> list[Array]:
    """For each element of the kernel, a view of what it reads in every window."""
    widths = [(each.before, max(0, int(each.positions().max(initial=0)) + 1 - each.size)) for each in axes]
    if any(map(any, widths)):
        x = np.pad(x, [(0, 0)] * (x.ndim - len(axes)) + widths, constant_values=fill)
    return [x[where] for where in tap_indices(axes)]
