"""The attention operators of ONNX Runtime's transformer optimizer."""

import math

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.normalization import softmax
from opdiff.formats.onnx.reference.operation import MICROSOFT, Operation, in_domain, require, widened
from opdiff.formats.onnx.reference.products import product


def _heads(x: Array, count: int) -> Array:
    """From (batch, sequence, hidden) to (batch, heads, sequence, head size)."""
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _visible(mask: Array, batch: int, keys: int) -> Array:
    """A mask holds 0 for a hidden key, or else each sequence's end, and then perhaps its start."""
    if mask.ndim > 1:
        require(mask.ndim < 4, "no kernel for a mask of 4 dimensions")
        return np.asarray(mask.reshape(len(mask), 1, -1, keys) > 0)
    require(len(mask) in (batch, 2 * batch), "no kernel for a mask of this length")
    ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
    return np.asarray((np.arange(keys) < ends) & (np.arange(keys) >= (starts[0] if starts else 0)))


def _attended(op: Operation, q: Array, k: Array, v: Array, mask: Array | None, bias: Array | None) -> Array:
    (batch, heads, queries, size), keys = q.shape, k.shape[2]
    scores = q @ k.swapaxes(2, 3) * (op.get("scale") or 1 / math.sqrt(size))
    if bias is not None:
        scores += widened(bias)
    if mask is not None:
        scores += np.where(_visible(mask, batch, keys), 0, op.get("mask_filter_value", -10000.0))
    if op.get("unidirectional"):
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    return np.asarray(softmax(scores) @ v).swapaxes(1, 2).reshape(batch, queries, heads * v.shape[3])


def attention(
    op: Operation,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
) -> tuple[Array, Array | None]:
    op.refuse("do_rotary", "past_present_share_buffer")
    projected = product(widened(x), widened(weights)) + (0 if bias is None else widened(bias))
    sizes = op.get("qkv_hidden_sizes")
    q, k, v = (
        _heads(each, op["num_heads"]) for each in np.split(projected, np.cumsum(sizes[:2]) if sizes else 3, 2)
    )
    if past is not None:
        k, v = np.concatenate([widened(past), np.stack([k, v])], 3)
    present = np.stack([k, v]).astype(x.dtype) if op.outputs > 1 else None
    return _attended(op, q, k, v, mask, attention_bias).astype(x.dtype), present


def multi_head_attention(
    op: Operation,
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
) -> tuple[Array, ...]:
    require(query.ndim == 3 and key.ndim == value.ndim, "no kernel for packed inputs")
    require(not op.get("unidirectional") or key.shape[:2] == query.shape[:2], "no kernel for this alignment")
    biases = [0] * 3 if bias is None else np.split(widened(bias), [query.shape[2], 2 * query.shape[2]])
    # Keys and values that come split into heads have their bias already.
    q, k, v = (
        _heads(widened(each) + own, op["num_heads"]) if each.ndim == 3 else widened(each)
        for each, own in zip((query, key, value), biases, strict=True)
    )
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([widened(past_key), k], 2), np.concatenate([widened(past_value), v], 2)
    return tuple(each.astype(query.dtype) for each in (_attended(op, q, k, v, mask, attention_bias), k, v))


def _rotated(x: Array, positions: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """`x` is split into heads. The caches say how much of each head turns."""
    cos, sin, half = widened(cos[positions])[:, None], widened(sin[positions])[:, None], cos.shape[1]
    first, second = (
        (np.s_[0 : 2 * half : 2], np.s_[1 : 2 * half : 2])
        if interleaved
        else (np.s_[:half], np.s_[half : 2 * half])
    )
    result = x.copy()
    result[..., first] = x[..., first] * cos - x[..., second] * sin
    result[..., second] = x[..., second] * cos + x[..., first] * sin
    return result


def rotary_embedding(op: Operation, x: Array, positions: Array, cos: Array, sin: Array) -> Array:
    op.refuse("is_packed_batching")
    require((positions >= 0).all() and op.get("scale", 1) == 1, "a position is negative, or there is a scale")
    require(op.get("rotary_embedding_dim", 0) in (0, 2 * cos.shape[1]), "the caches do not fit")
    split = x if x.ndim == 4 else _heads(x, op.get("num_heads") or x.shape[2] // (2 * cos.shape[1]))
    if positions.size == 1:
        positions = positions.item() + np.arange(split.shape[2])[None]
    result = _rotated(widened(split), positions, cos, sin, op.get("interleaved")).astype(x.dtype)
    return result if x.ndim == 4 else result.swapaxes(1, 2).reshape(x.shape)


def group_query_attention(
    op: Operation,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_keys: Array,
    total: Array,
    cos: Array | None = None,
    sin: Array | None = None,
) -> tuple[Array, ...]:
    """Only for sequences without padding, since the rest of a cache is not defined."""
    known = {"num_heads", "kv_num_heads", "scale", "do_rotary", "rotary_interleaved", "local_window_size"}
    op.refuse(*(op.attributes.keys() - known))
    heads, shared, past = op["num_heads"], op["kv_num_heads"], 0 if past_key is None else past_key.shape[2]
    length = past + query.shape[1]
    require((last_keys == length - 1).all() and total.item() == length, "no kernel for padding")
    require(not 0 <= op.get("local_window_size", -1) < length, "no kernel for a local window")
    packed = query if key is None or value is None else np.concatenate([query, key, value], 2)
    q, k, v = np.split(_heads(widened(packed), heads + 2 * shared), [heads, heads + shared], 1)
    if op.get("do_rotary") and cos is not None and sin is not None:
        positions = np.arange(past, length)[None]
        q, k = (_rotated(each, positions, cos, sin, op.get("rotary_interleaved")) for each in (q, k))
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([widened(past_key), k], 2), np.concatenate([widened(past_value), v], 2)
    causal = Operation({"scale": op.get("scale"), "unidirectional": 1}, op.opset)
    result = _attended(causal, q, k.repeat(heads // shared, 1), v.repeat(heads // shared, 1), None, None)
    return tuple(each.astype(query.dtype) for each in (result, k, v))


KERNELS = in_domain(
    MICROSOFT,
    Attention=attention,
    MultiHeadAttention=multi_head_attention,
    GroupQueryAttention=group_query_attention,
    RotaryEmbedding=rotary_embedding,
)
