"""ONNX's operators as functions of arrays. They take what those of a suite's `case.op` do."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from opdiff.formats.onnx.builder import as_attribute
from opdiff.formats.onnx.kernels import Context, Kernel
from opdiff.suites.values import given


class Operators:
    def __init__(self, opset: int) -> None:
        self._opset = opset

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return functools.partial(self._call, op)

    def _call(self, op: str, /, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Raises whatever the reference does, and ValueError for what the operator's schema forbids."""
        arrays = [
            each if each is None or isinstance(each, np.ndarray) else given(each, None) for each in inputs
        ]
        while arrays and arrays[-1] is None:
            arrays.pop()
        names = ["" if each is None else f"x{at}" for at, each in enumerate(arrays)]
        converted = {key: as_attribute(value) for key, value in attributes.items() if value is not None}
        node = onnx.helper.make_node(op, names, [f"y{at}" for at in range(outputs)], **converted)
        content = node.SerializeToString()
        if "domain" not in attributes:
            dtypes = tuple(None if each is None else each.dtype for each in arrays)
            _require_schema(op, self._opset, dtypes, frozenset(converted))
        with np.errstate(all="ignore"):
            results = _kernel(content, self._opset).by_specification(arrays)
        return results[0] if outputs == 1 else tuple(results)


@functools.lru_cache(maxsize=2048)
def _kernel(content: bytes, opset: int) -> Kernel:
    node = onnx.NodeProto.FromString(content)
    return Kernel(node, Context({node.domain: 1, "": opset}, [], fallback=True))


@functools.cache
def _require_schema(op: str, opset: int, dtypes: tuple[Any, ...], attributes: frozenset[str]) -> None:
    schema = onnx.defs.get_schema(op, opset)
    if schema.deprecated or not attributes.issubset(schema.attributes) or len(dtypes) > schema.max_input:
        raise ValueError(f"{op} has no such form in opset {opset}")
    bound: dict[str, Any] = {}
    for at, dtype in enumerate(dtypes):
        formal = schema.inputs[min(at, len(schema.inputs) - 1)]
        if dtype is not None:
            name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype)).lower()
            if f"tensor({name})" not in formal.types or bound.setdefault(formal.type_str, name) != name:
                raise ValueError(f"{op} takes no {name} as its {formal.name} in opset {opset}")
