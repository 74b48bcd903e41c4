"""What ONNX Runtime's optimizer saves at its highest level: tensors with their channels in blocks.

Such a tensor has the shape (N, C, H, W), but its elements lie in the order (N, C / block, H, W, block).
"""

import functools

import numpy as np
import onnx

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference import pooling
from opdiff.formats.onnx.reference.operation import Compute, Operation, in_domain, require
from opdiff.formats.onnx.reference.products import fused_conv
from opdiff.formats.onnx.stand_in import StandIn

DOMAIN = "com.microsoft.nchwc"


@functools.cache
def block_size() -> int:
    """No file states it. It is the processor's vector width, to which ONNX Runtime pads the channels."""
    node = onnx.helper.make_node("ReorderInput", ["x"], ["y"], domain=DOMAIN)
    (padded,) = StandIn(node, {"": 13, DOMAIN: 1}, ()).run({"x": np.zeros((1, 4, 1, 1), np.float32)})
    return int(padded.shape[1])


def _blocked(x: Array) -> Array:
    split = x.reshape(len(x), x.shape[1] // block_size(), block_size(), *x.shape[2:])
    return np.moveaxis(split, 2, -1).reshape(x.shape)


def _plain(x: Array) -> Array:
    split = x.reshape(len(x), x.shape[1] // block_size(), *x.shape[2:], block_size())
    return np.moveaxis(split, -1, 2).reshape(x.shape)


def reorder_input(op: Operation, x: Array) -> Array:
    x = np.moveaxis(x, -1, 1) if op.get("channels_last") else x
    return _blocked(np.pad(x, [(0, 0), (0, -x.shape[1] % block_size()), *[(0, 0)] * (x.ndim - 2)]))


def reorder_output(op: Operation, x: Array) -> Array:
    kept = _plain(x)[:, : op["channels"]]
    return np.moveaxis(kept, 1, -1) if op.get("channels_last") else kept


def conv(op: Operation, x: Array, w: Array, bias: Array | None = None, added: Array | None = None) -> Array:
    """A first layer, which has too few channels for a block, reads a plain tensor."""
    require(w.ndim == 4, "the weights are not two-dimensional")
    block, (maps, channels) = block_size(), w.shape[:2]
    inner = block if channels >= block else 1
    split = w.reshape(maps // block, channels // inner, *w.shape[2:], inner, block)
    weights = split.transpose(0, 5, 1, 4, 2, 3).reshape(w.shape)
    x = _plain(x) if channels >= block or op.get("group", 1) > 1 else x
    return _blocked(fused_conv(op, x, weights, bias, None if added is None else _plain(added)))


def _on_plain(compute: Compute) -> Compute:
    return lambda op, x: _blocked(compute(op, _plain(x)))


def upsample(op: Operation, x: Array) -> Array:
    require(op.get("mode", "nearest") == "nearest", "only the nearest mode has a kernel")
    return x.repeat(op["scales"][2], 2).repeat(op["scales"][3], 3)


KERNELS = in_domain(
    DOMAIN,
    ReorderInput=reorder_input,
    ReorderOutput=reorder_output,
    Conv=conv,
    MaxPool=_on_plain(pooling.max_pool),
    AveragePool=_on_plain(pooling.average_pool),
    GlobalMaxPool=_on_plain(lambda op, x: x.max((2, 3), keepdims=True)),
    GlobalAveragePool=_on_plain(lambda op, x: x.mean((2, 3), np.float64, keepdims=True).astype(x.dtype)),
    Upsample=_on_plain(upsample),
)
