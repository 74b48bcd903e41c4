"""Small operators that onnx.reference lacks, or gets wrong in one respect."""

import math

import numpy as np
import onnx

from opdiff.core.tensors import Array, is_integer
from opdiff.formats.onnx.reference.normalization import softmax
from opdiff.formats.onnx.reference.operation import Operation, in_domain, require


def flatten(op: Operation, x: Array) -> Array:
    """It cannot flatten an empty tensor."""
    axis = op.get("axis", 1)
    require(-x.ndim <= axis <= x.ndim, "the axis is out of range")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def reduce_log_sum_exp(op: Operation, x: Array, axes: Array | None = None) -> Array | None:
    """It cannot reduce a scalar."""
    return None if x.ndim else x


def reduce_sum_square(op: Operation, x: Array, axes: Array | None = None) -> Array | None:
    """It widens 32-bit integers."""
    if not is_integer(x.dtype):
        return None
    chosen = tuple(op.get("axes", ()) if axes is None else axes.tolist())
    over = chosen if chosen or op.get("noop_with_empty_axes") else None
    return np.asarray(np.sum(x * x, over, x.dtype, keepdims=bool(op.get("keepdims", 1))))


def sequence_insert(op: Operation, items: list[Array], item: Array, at: Array | None = None) -> list[Array]:
    """It wraps the position after the last around to the first."""
    position = len(items) if at is None else at.item()
    require(abs(position) <= len(items), "the position is out of range")
    return [*items[:position], item, *items[position:]]


def scatter(op: Operation, x: Array, indices: Array, updates: Array) -> Array:
    """It has this only under its later name, ScatterElements."""
    result = x.copy()
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[op.get("axis", 0)] = indices
    result[tuple(places)] = updates
    return result


def string_normalizer(op: Operation, x: Array) -> Array:
    """It strips accents, and always matches stop words by case."""
    require(x.ndim == 1 or x.shape[:-1] == (1,), "the input is not one row")

    def in_case(text: str, action: str) -> str:
        if action == "NONE":
            return text
        # A locale maps letter to letter, so that ß does not become SS.
        change = {"LOWER": str.lower, "UPPER": str.upper}[action]
        return "".join(change(each) if len(change(each)) == 1 else each for each in text)

    folding = "NONE" if op.get("is_case_sensitive") else "LOWER"
    dropped = {in_case(word, folding) for word in op.get("stopwords", ())}
    action = op.get("case_change_action", "NONE")
    kept = [in_case(text, action) for text in x.flat if in_case(text, folding) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def multinomial(op: Operation, x: Array) -> Array:
    limits = softmax(x.astype(np.float64)).cumsum(1)
    draws = np.random.default_rng(0).random((len(x), op.get("sample_size", 1), 1))
    dtype = onnx.helper.tensor_dtype_to_np_dtype(op.get("dtype", onnx.TensorProto.INT32))
    return np.asarray((draws >= limits[:, None, :-1]).sum(2), dtype)


KERNELS = in_domain(
    "",
    Flatten=flatten,
    ReduceLogSumExp=reduce_log_sum_exp,
    ReduceSumSquare=reduce_sum_square,
    Scatter=scatter,
    SequenceInsert=sequence_insert,
    StringNormalizer=string_normalizer,
    Multinomial=multinomial,
)
