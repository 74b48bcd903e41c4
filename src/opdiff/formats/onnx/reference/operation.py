"""What a kernel knows of its node, and what all kernels share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, DType, is_float


@dataclass(frozen=True, slots=True)
class Operation:
    """`attributes` hold text as `str`, tensors as arrays and subgraphs as `Body`.

    `outputs` counts up to the last one that is used, and `scope` has the outer tensors that subgraphs read.
    """

    attributes: Mapping[str, Any]
    opset: int
    outputs: int = 1
    scope: Mapping[str, Any] = field(default_factory=dict)

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def refuse(self, *names: str) -> None:
        """For attributes whose meaning the kernel lacks."""
        if given := [name for name in names if self.get(name)]:
            raise Unsupported(f"no kernel for {', '.join(given)}")


# Takes the operation and the inputs, with None for an omitted one. Gives one output or a tuple of them,
# or None to leave this use to onnx.reference.
Compute: TypeAlias = Callable[..., Any]
# By domain and name.
Table: TypeAlias = Mapping[tuple[str, str], Compute]

MICROSOFT = "com.microsoft"


def in_domain(domain: str, **kernels: Compute) -> Table:
    return {(domain, name): compute for name, compute in kernels.items()}


def widened(value: Array) -> Array:
    """In a type that BLAS has: float32 for narrower floats, and float64 for integers."""
    if is_float(value.dtype):
        return value.astype(np.float32) if value.dtype.itemsize < 4 else value
    return value if value.dtype.kind == "c" else value.astype(np.float64)


def along(axis: int, values: Array, rank: int) -> Array:
    """A vector that broadcasts along this axis."""
    shape = [1] * rank
    shape[axis] = -1
    return values.reshape(shape)


def with_bias(result: Array, bias: Array | None, dtype: DType) -> Array:
    """The bias has a value for each channel."""
    if bias is not None:
        result = result + along(1, widened(bias), result.ndim)
    return result.astype(dtype, copy=False)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def chunks(items: Sequence[Any], elements_each: int, most: int = 1 << 23) -> list[Any]:
    """Runs of the items that are small enough to hold at once."""
    step = max(1, most // max(1, elements_each))
    return [items[at : at + step] for at in range(0, len(items), step)]
