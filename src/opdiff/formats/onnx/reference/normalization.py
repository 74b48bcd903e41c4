"""Softmax and its kin, batch normalization, and ONNX Runtime's fused layer normalizations."""

import math
from collections.abc import Callable

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.operation import MICROSOFT, Operation, in_domain, require, widened

# A default is a float32 like any attribute, which shows in float64.
_EPSILON = float(np.float32(1e-5))


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _hardmax(x: Array, axis: int) -> Array:
    result = np.zeros_like(x)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _by_rows(function: Callable[[Array, int], Array]) -> Callable[[Operation, Array], Array]:
    def compute(op: Operation, x: Array) -> Array:
        if op.opset >= 13:
            return function(widened(x), op.get("axis", -1)).astype(x.dtype, copy=False)
        # Before, a row is everything from `axis` on.
        axis = range(x.ndim)[op.get("axis", 1)]
        rows = widened(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return function(rows, 1).reshape(x.shape).astype(x.dtype, copy=False)

    return compute


def batch_normalization(op: Operation, x: Array, *parameters: Array) -> Array | None:
    """Training is left to onnx.reference from opset 14, and before that its outputs are not defined."""
    if op.get("training_mode"):
        return None
    require(op.outputs == 1, "the statistics are outputs only in training")
    # Without `spatial`, they have a value for each element of a sample.
    scale, bias, mean, variance = (
        widened(each).reshape(each.shape + (1,) * (x.ndim - 1 - each.ndim)) for each in parameters
    )
    return np.asarray(
        (widened(x) - mean) / np.sqrt(variance + op.get("epsilon", _EPSILON)) * scale + bias, x.dtype
    )


def _normalized(x: Array, epsilon: float, gamma: Array, beta: Array | None, *, centred: bool) -> Array:
    if centred:
        x = x - x.mean(-1, keepdims=True)
    result = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * widened(gamma)
    return np.asarray(result if beta is None else result + widened(beta))


def simplified_layer_normalization(op: Operation, x: Array, scale: Array) -> Array:
    axis = op.get("axis", -1)
    rows = widened(x).reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    result = _normalized(rows, op.get("epsilon", _EPSILON), scale.ravel(), None, centred=False)
    return result.reshape(x.shape).astype(scale.dtype, copy=False)


def _with_skip(
    op: Operation, x: Array, skip: Array, gamma: Array, beta: Array | None, bias: Array | None, centred: bool
) -> tuple[Array, None, None, Array]:
    """The two outputs in between are for training."""
    total = widened(x) + widened(skip) + (0 if bias is None else widened(bias))
    result = _normalized(total, op.get("epsilon", 1e-12), gamma, beta, centred=centred)
    return result.astype(x.dtype, copy=False), None, None, total.astype(x.dtype, copy=False)


def embed_layer_normalization(
    op: Operation,
    ids: Array,
    segments: Array | None,
    words: Array,
    positions: Array,
    segment_table: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
) -> tuple[Array, Array, Array]:
    places = np.arange(ids.shape[1]) if position_ids is None else position_ids
    lookups = [(words, ids), (positions, places), (segment_table, segments)]
    rows = [(table, index) for table, index in lookups if table is not None and index is not None]
    require(all((index >= 0).all() for _, index in rows), "an index is negative")
    total = np.asarray(sum(widened(table[index]) for table, index in rows))
    result = _normalized(total, op.get("epsilon", 1e-12), gamma, beta, centred=True)
    lengths = np.zeros(len(ids)) if mask is None else (mask == 1).sum(1)
    return result.astype(words.dtype), lengths.astype(np.int32), total.astype(words.dtype)


KERNELS = {
    **in_domain(
        "",
        Softmax=_by_rows(softmax),
        LogSoftmax=_by_rows(_log_softmax),
        Hardmax=_by_rows(_hardmax),
        BatchNormalization=batch_normalization,
        # ONNX Runtime puts this one in the default domain.
        SimplifiedLayerNormalization=simplified_layer_normalization,
    ),
    **in_domain(
        MICROSOFT,
        SkipLayerNormalization=lambda op, x, skip, gamma, beta=None, bias=None: _with_skip(
            op, x, skip, gamma, beta, bias, True
        ),
        SkipSimplifiedLayerNormalization=lambda op, x, skip, gamma, bias=None: _with_skip(
            op, x, skip, gamma, None, bias, False
        ),
        EmbedLayerNormalization=embed_layer_normalization,
    ),
}
