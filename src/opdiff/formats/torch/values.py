"""Tensors as arrays, and back."""

from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, as_dtype
from opdiff.frameworks import lazy, threads

torch = lazy("torch")


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _is_native(name: str) -> bool:
    return not name.startswith(("bfloat", "float8"))


def is_dense(tensor: Any) -> bool:
    name = dtype_name(tensor.dtype)
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    known = hasattr(np, name) or not _is_native(name)
    return plain and known and not (tensor.is_nested or tensor.is_meta)


def to_array(tensor: Any) -> Array:
    """It may share the tensor's memory."""
    if not is_dense(tensor):
        what = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise Unsupported(f"a {what} {type(tensor).__name__} of {dtype_name(tensor.dtype)} has no array")
    name, plain = dtype_name(tensor.dtype), tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    if _is_native(name):
        return np.asarray(plain.numpy())
    bits = torch.uint8 if plain.itemsize == 1 else torch.int16
    return np.asarray(plain.view(bits).numpy()).view(as_dtype(name))


def to_tensor(array: Array) -> Any:
    """It may share the array's memory."""
    name = array.dtype.name
    if not hasattr(torch, name) or array.dtype.kind == "O":
        raise Unsupported(f"PyTorch has no {'string' if array.dtype.kind == 'O' else name} tensors")
    plain = np.require(array, requirements=["C", "W", "A"])
    if not plain.size or any(stride < 0 for stride in plain.strides):
        plain = plain.copy()
    if not plain.size:
        return torch.empty(plain.shape, dtype=getattr(torch, name))
    # NumPy leaves the stride of an axis of length 1 open, and PyTorch reads a memory format from it.
    flat = plain.reshape(-1) if _is_native(name) else plain.reshape(-1).view(f"i{plain.itemsize}")
    return torch.from_numpy(flat).view(getattr(torch, name)).view(plain.shape).detach()


def settle() -> None:
    """For a worker. The fused Transformer layers differ from the plain ones wherever an input is padding."""
    if torch.get_num_threads() != threads():
        torch.set_num_threads(threads())
    torch.backends.mha.set_fastpath_enabled(False)
