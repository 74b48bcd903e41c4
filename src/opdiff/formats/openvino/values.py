"""Values as OpenVINO holds them."""

from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, as_array
from opdiff.formats import bits
from opdiff.frameworks import lazy

ov = lazy("openvino")

DTYPES = {
    "boolean": "bool",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    **{f"f{width}": f"float{width}" for width in (16, 32, 64)},
    **{f"i{width}": f"int{width}" for width in (2, 4, 8, 16, 32, 64)},
    **{f"u{width}": f"uint{width}" for width in (2, 4, 8, 16, 32, 64)},
}
ELEMENT_TYPES = {dtype: name for name, dtype in DTYPES.items()}


def to_tensor(array: Array) -> Any:
    if array.dtype.kind == "O":
        return ov.Tensor(array.astype(bytes))
    dtype = bits.name_of(array)
    if not hasattr(ov.Type, ELEMENT_TYPES.get(dtype, dtype)):
        raise Unsupported(f"OpenVINO has no {dtype}")
    tensor = ov.Tensor(getattr(ov.Type, ELEMENT_TYPES[dtype]), ov.Shape(list(array.shape)))
    if array.size:
        _memory(tensor)[:] = np.frombuffer(bits.to_bytes(array), np.uint8)
    return tensor


def to_array(tensor: Any) -> Array:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return as_array(tensor.bytes_data).reshape(tuple(tensor.shape))
    return bits.from_bytes(
        _memory(tensor).tobytes() if tensor.size else b"", DTYPES[name], tuple(tensor.shape)
    )


def _memory(tensor: Any) -> Any:
    return tensor.data.reshape(-1).view(np.uint8)
