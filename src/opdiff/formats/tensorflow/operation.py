"""The nodes of a GraphDef, read without importing it, which takes longer than running a small graph."""

import functools
from typing import Any

from opdiff.frameworks import lazy

tf = lazy("tensorflow")
op_def_registry = lazy("tensorflow.python.framework.op_def_registry")

_LISTS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


class Operation:
    """`attributes` are AttrValues, with the defaults. Tensors go by their full names, such as "add:0"."""

    def __init__(self, node: Any, op_def: Any) -> None:
        self.name: str = node.name
        self.type: str = node.op
        self.op_def = op_def
        defaults = {each.name: each.default_value for each in op_def.attr if each.HasField("default_value")}
        self.attributes: dict[str, Any] = defaults | dict(node.attr.items())
        self.inputs: list[str] = [
            each if ":" in each else f"{each}:0" for each in node.input if each[0] != "^"
        ]
        self.has_control_inputs = len(self.inputs) < len(node.input)
        dtypes = (dtype for declared in op_def.output_arg for dtype in self._dtypes_of(declared))
        self.outputs: dict[str, Any] = {f"{self.name}:{at}": dtype for at, dtype in enumerate(dtypes)}

    def _dtypes_of(self, declared: Any) -> list[Any]:
        if declared.type_list_attr:
            return list(self.get_attr(declared.type_list_attr))
        dtype = self.get_attr(declared.type_attr) if declared.type_attr else _dtype(declared.type)
        count: int = self.get_attr(declared.number_attr) if declared.number_attr else 1
        return [dtype._as_ref if declared.is_ref else dtype] * count

    def get_attr(self, name: str) -> Any:
        """As `tf.Operation` gives it."""
        value = self.attributes[name]
        kind = value.WhichOneof("value")
        if kind == "list":
            kind = next((each for each in _LISTS if getattr(value.list, each)), "s")
            return list(map(_dtype, value.list.type) if kind == "type" else getattr(value.list, kind))
        return [] if kind is None else _dtype(value.type) if kind == "type" else getattr(value, kind)


@functools.cache
def _dtype(number: int) -> Any:
    return tf.as_dtype(number)


def operations_of(graph_def: Any) -> dict[str, Operation]:
    functions = {each.signature.name: each.signature for each in graph_def.library.function}
    found = {}
    for node in graph_def.node:
        if (op_def := functions.get(node.op) or op_def_registry.get(node.op)) is None:
            raise tf.errors.NotFoundError(None, None, f"Op type not registered '{node.op}'")
        found[node.name] = Operation(node, op_def)
    return found
