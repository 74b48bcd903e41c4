"""Running one ONNX node, or a model, on values as a test would write them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from opdiff.core.case import RunModel
from opdiff.core.errors import UsageError
from opdiff.core.model import Model, TensorSpec
from opdiff.core.tensors import Array, Tensors, as_array, as_dtype, as_sequence, is_nothing
from opdiff.formats.onnx import onnx_model
from opdiff.frameworks import lazy

onnx = lazy("onnx")

# Recent, and taken by every runtime as it is.
USUAL_OPSET = 21
# ONNX Runtime starts here, and older definitions have too little inference to reject anything.
_OLDEST_OPSET = 7
# No input that decides a shape is longer.
_SHAPE_LIKE_SIZE = 64
_TYPES_FOR_PYTHON = {
    "i": ("int64", "int32", "float", "double"),
    "f": ("float", "double", "float16"),
}


class Outputs(tuple[Any, ...]):
    """Values in order, which can also be read by name: `outputs[0]`, `outputs["y"]` or `outputs.y`."""

    names: tuple[str, ...]

    def __new__(cls, values: Iterable[Any], names: Iterable[str] = ()) -> Self:
        outputs = super().__new__(cls, values)
        outputs.names = tuple(names)
        return outputs

    def __getitem__(self, key: Any) -> Any:
        return self._asdict()[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("names", ()):
            raise AttributeError(name)
        return self[name]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self.names, self, strict=True))


def run_node(
    run: RunModel, node: Any, inputs: Any, *, opset: int | None = None, near: int = USUAL_OPSET
) -> Outputs:
    """`inputs` go by name or by position. Without `opset`, the node gets one near `near` that allows it."""
    if not isinstance(node, onnx.NodeProto):
        raise UsageError(f"node must be an onnx.NodeProto, not {type(node).__name__}")
    if opset is not None and opset not in range(1, _newest_opset() + 1):
        raise UsageError(f"opset must be a number from 1 to {_newest_opset()}, not {opset!r}")
    given = _by_name(node, inputs)
    candidates = (_one_node_model(node, given, each) for each in ([opset] if opset else _opsets_from(near)))
    proto, feeds = next(candidates)
    if flaw_in(proto):
        proto, feeds = next((each for each in candidates if not flaw_in(each[0])), (proto, feeds))
    model = onnx_model.from_proto(proto)
    return _outputs(model, run(model, feeds))


def run_model(run: RunModel, model: Model, inputs: Any) -> Outputs:
    """`inputs` are a dictionary, a list in the model's order, or the only input."""
    specs = model.signature().inputs
    names = [spec.name for spec in specs]
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            raise UsageError(f"the model takes {len(names)} inputs ({', '.join(names)}), not {len(values)}")
        inputs = dict(zip(names, values, strict=True))
    _require(names, inputs)
    return _outputs(model, run(model, {spec.name: _fed_as(spec, inputs[spec.name]) for spec in specs}))


def flaw_in(proto: Any) -> str | None:
    """Why ONNX itself rejects the model's nodes, if it does."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = proto.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in proto.opset_import}
    try:
        for node in proto.graph.node:
            # Alone, a subgraph that reads its surroundings would not pass.
            if not any(onnx_model.subgraphs(node)) or not _schema(node, onnx_model.opset_of(proto) or 1):
                onnx.checker.check_node(node, context)
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def model_of_graph(graph: Any, opsets: Mapping[str, int]) -> Any:
    """Under the oldest IR version that will do, since runtimes refuse one newer than they are."""
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    version = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=max(version, 4))


def _newest_opset() -> int:
    return int(onnx.defs.C.schema_version_map()[""][1])


def _opsets_from(near: int) -> list[int]:
    near = min(near, _newest_opset())
    return [near, *range(near - 1, _OLDEST_OPSET - 1, -1), *range(near + 1, _newest_opset() + 1)]


def _by_name(node: Any, inputs: Any) -> Mapping[str, Any]:
    """An input that the node leaves out may have a place among the values, or none."""
    present = [name for name in node.input if name]
    if isinstance(inputs, Mapping):
        _require(present, inputs)
        return inputs
    if not isinstance(inputs, list | tuple):
        raise UsageError(f"inputs must be a list or a dictionary, not {type(inputs).__name__}")
    for names in (node.input, present, dict.fromkeys(present)):
        if len(names) == len(inputs):
            return dict(zip(names, inputs, strict=True))
    raise UsageError(f"the node takes {len(present)} inputs ({', '.join(present)}), not {len(inputs)}")


def _require(names: Sequence[str], inputs: Mapping[str, Any]) -> None:
    if missing := [name for name in names if name not in inputs]:
        raise UsageError(f"no value for the input {missing[0]!r}")


def _one_node_model(original: Any, given: Mapping[str, Any], opset: int) -> tuple[Any, Tensors]:
    node = onnx.NodeProto()
    node.CopyFrom(original)
    node.input[:] = [name if name and given[name] is not None else "" for name in original.input]
    schema = _schema(node, opset)
    feeds, described = {}, {}
    for name, formal in zip(node.input, _formal_inputs(node, schema), strict=True):
        if name:
            feeds[name], described[name] = _typed(
                name, given[name], formal, _peer(node, schema, formal, given)
            )
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = onnx.helper.make_graph([node], node.op_type, list(described.values()), outputs)
    domains = {} if node.domain in onnx_model.DEFAULT_DOMAINS else {node.domain: _since(schema)}
    proto = model_of_graph(graph, {"": opset, **domains})
    _describe_outputs(proto, feeds)
    return proto, feeds


def _schema(node: Any, opset: int) -> Any:
    domain = "" if node.domain in onnx_model.DEFAULT_DOMAINS else node.domain
    try:
        return onnx.defs.get_schema(node.op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


def _since(schema: Any) -> int:
    return int(schema.since_version) if schema else 1


def _formal_inputs(node: Any, schema: Any) -> list[Any]:
    """The last may be variadic."""
    formals = list(schema.inputs) if schema and schema.inputs else [None]
    return [formals[min(index, len(formals) - 1)] for index in range(len(node.input))]


def _peer(node: Any, schema: Any, formal: Any, given: Mapping[str, Any]) -> Any:
    """The dtype of a NumPy input that must have the same type as this one."""
    for name, other in zip(node.input, _formal_inputs(node, schema), strict=True):
        tied = name and formal and other.type_str == formal.type_str and formal.is_homogeneous
        if tied and isinstance(given[name], np.ndarray | np.generic):
            return given[name].dtype
    return None


def _typed(name: str, value: Any, formal: Any, peer: Any) -> tuple[Array, Any]:
    """The value as it is fed, and its ValueInfoProto. A list is a sequence only where the node takes one."""
    allowed = set(formal.types) if formal else set()
    takes_tensors = not allowed or any(each.startswith("tensor") for each in allowed)
    takes_sequences = any("seq(" in each for each in allowed)
    is_list = isinstance(value, list)
    if (
        is_list
        and takes_sequences
        and (not takes_tensors or all(isinstance(item, np.ndarray) for item in value))
    ):
        items = [_tensor(item, set(), None) for item in value]
        element = _element_type(items[0].dtype if items else np.float32)
        return as_sequence(items), onnx.helper.make_tensor_sequence_value_info(name, element, None)
    tensor = _tensor(value, allowed, peer)
    return tensor, onnx.helper.make_tensor_value_info(name, _element_type(tensor.dtype), tensor.shape)


def _tensor(value: Any, allowed: set[str], peer: Any) -> Array:
    """Python's numbers have no width, so they take one that the node accepts."""
    array = as_array(value)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if hasattr(first, "dtype") or array.dtype.kind not in _TYPES_FOR_PYTHON:
        return array
    if peer is not None and (array.dtype.kind == "i" or peer.kind not in "iub"):
        return np.array(value, peer)
    choices = _TYPES_FOR_PYTHON[array.dtype.kind if array.size else "i"]
    chosen = next((each for each in choices if f"tensor({each})" in allowed), choices[0])
    return np.array(value, "float32" if chosen == "float" else chosen)


def _element_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _describe_outputs(proto: Any, feeds: Tensors) -> None:
    """Compilers need the outputs' shapes, which may follow only from the values of inputs."""
    informed = onnx.ModelProto()
    informed.CopyFrom(proto)
    informed.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name)
        for name, array in feeds.items()
        if array.dtype.kind in "iuf" and array.ndim <= 1 and array.size <= _SHAPE_LIKE_SIZE
    )
    inferred = onnx.shape_inference.infer_shapes(informed).graph
    types = {value.name: value.type for value in (*inferred.output, *inferred.value_info)}
    for output in proto.graph.output:
        output.type.CopyFrom(types[output.name])
        if output.type.WhichOneof("value") is None:
            output.ClearField("type")


def _fed_as(spec: TensorSpec, value: Any) -> Array:
    if value is None:
        return np.array(None, object)
    if spec.kind != "tensor" and isinstance(value, list):
        return as_sequence(value)
    return as_array(value) if hasattr(value, "dtype") else as_array(np.array(value, as_dtype(spec.dtype)))


def _outputs(model: Model, results: Tensors) -> Outputs:
    def plain(spec: TensorSpec) -> Any:
        array = results[spec.name]
        if is_nothing(array):
            return None
        holds_arrays = array.dtype.kind == "O" and spec.kind != "tensor" and spec.dtype != "string"
        return list(array) if spec.kind == "sequence" or holds_arrays else array

    specs = model.signature().outputs
    return Outputs(map(plain, specs), (spec.name for spec in specs))
