"""Values as onnx and ONNX Runtime hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, as_array, as_sequence, is_nothing, is_sequence


def to_native(value: Array | None, sequence: bool = False) -> Any:
    """With lists for sequences, None for an empty optional, and `str`."""
    if value is None or value.dtype.kind != "O":
        return value
    if is_nothing(value):
        return None
    if sequence or is_sequence(value):
        return [to_native(item) for item in value]
    texts = [item.decode() if isinstance(item, bytes) else item for item in value.flat]
    return np.array(texts, object).reshape(value.shape)


def from_native(value: Any) -> Array:
    if isinstance(value, list):
        return as_sequence([from_native(item) for item in value])
    if isinstance(value, dict):
        raise Unsupported("opdiff does not compare ONNX maps")
    return as_array(value)


def element_type(value: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(value.dtype))


def value_info(name: str, native: Any, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    if isinstance(native, list):
        kind = element_type(native[0]) if native else onnx.TensorProto.FLOAT
        return onnx.helper.make_tensor_sequence_value_info(name, kind, None)
    return onnx.helper.make_tensor_value_info(name, element_type(native), shape)
