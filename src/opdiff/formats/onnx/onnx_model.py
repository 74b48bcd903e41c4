"""ONNX models."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.model import MAIN, Model, Shape, Signature, TensorSpec
from opdiff.core.tensors import DType, dtype_name
from opdiff.formats.common import HEAD, read_model_file, telling_ops
from opdiff.formats.names import Format
from opdiff.formats.onnx import external_data, ort_file
from opdiff.frameworks import lazy

onnx = lazy("onnx")

PLUMBING = frozenset({"Constant", "Identity"})
DEFAULT_DOMAINS = ("", "ai.onnx")


def from_proto(proto: Any) -> Model:
    return _described(proto, proto.SerializeToString(deterministic=True))


def outline(model: Model) -> Any:
    """A ModelProto of the caller's own, whose large external weights `external_data` can read."""
    if model.format == Format.ORT:
        return onnx.load_from_string(ort_file.as_onnx(model))
    if isinstance(model.content, Path):
        return external_data.read_outline(model.content)
    return onnx.load_from_string(model.content)


def parse(model: Model) -> Any:
    """A ModelProto of the caller's own, with any external data loaded."""
    return external_data.loaded(outline(model))


def in_one_message(model: Model, taker: str) -> Any:
    """`parse`, for what must be serialized whole. Raises Unsupported if it cannot be."""
    if external_data.is_too_large(proto := outline(model)):
        raise Unsupported(f"{taker} holds no model above 2 GB")
    return external_data.loaded(proto)


def read(path: Path) -> Model:
    from google.protobuf.message import DecodeError

    read_model_file(path, HEAD)
    try:
        proto = external_data.read_outline(path)
    except (DecodeError, ValueError, IndexError) as error:
        raise UsageError(f"{path} is not an ONNX model, or is cut short") from error
    if not proto.graph.output:
        raise UsageError(f"{path} is not an ONNX model, or is cut short: it has no graph with outputs")
    if proto.ir_version >= 3 and not proto.opset_import:
        raise UsageError(f"{path} is cut short or damaged: it names no opset")
    return replace(_described(proto, b""), content=path)


def read_ort(path: Path) -> Model:
    proto = outline(Model(Format.ORT, ort_file.checked(path), ()))
    return replace(_described(proto, b""), format=Format.ORT, content=path)


def keep_interface(proto: Any, signature: Signature) -> None:
    """Leaves the graph just the signature's inputs and outputs, for tools that match them by position."""
    for values, specs in ((proto.graph.input, signature.inputs), (proto.graph.output, signature.outputs)):
        by_name = {value.name: value.SerializeToString() for value in values}
        del values[:]
        for spec in specs:
            values.add().ParseFromString(by_name[spec.tensor])


def with_casts(model: Model, dtypes: Mapping[str, DType]) -> Model:
    """The model with other types for the inputs and outputs of these names."""
    proto, names = parse(model), {}
    for values, is_input in ((proto.graph.input, True), (proto.graph.output, False)):
        for value in (each for each in values if each.name in dtypes):
            inner, own = value.name, value.type.tensor_type.elem_type
            other = onnx.helper.np_dtype_to_tensor_dtype(dtypes[inner])
            value.name, value.type.tensor_type.elem_type = f"{inner} as {dtypes[inner]}", other
            names[value.name] = inner
            if is_input:
                proto.graph.node.insert(0, onnx.helper.make_node("Cast", [value.name], [inner], to=own))
            else:
                proto.graph.node.append(onnx.helper.make_node("Cast", [inner], [value.name], to=other))
    cast = from_proto(proto)
    own = cast.signature()
    inputs, outputs = (
        tuple(replace(spec, name=names.get(spec.name, spec.name)) for spec in side)
        for side in (own.inputs, own.outputs)
    )
    return replace(cast, signatures=(replace(own, inputs=inputs, outputs=outputs),))


def with_same_stamps(model: Model) -> Model:
    """A model that computes nothing, with this one's IR version and opsets."""
    proto = outline(model)
    value = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ())
    graph = onnx.helper.make_graph([], "empty", [value], [value])
    return from_proto(
        onnx.ModelProto(graph=graph, ir_version=proto.ir_version, opset_import=proto.opset_import)
    )


def opset_of(proto: Any) -> int | None:
    return next((entry.version for entry in proto.opset_import if entry.domain in DEFAULT_DOMAINS), None)


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(proto: Any) -> Iterator[Any]:
    """The nodes of a model's graph, subgraphs and functions."""
    for body in (proto.graph, *proto.functions):
        yield from _nested(body.node)


def _nested(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _nested(graph.node)


def _described(proto: Any, content: bytes) -> Model:
    graph = proto.graph
    stored = {tensor.name for tensor in graph.initializer}
    stored |= {tensor.values.name for tensor in graph.sparse_initializer}
    outputs = graph.output
    if not all(_tensor_type(value.type).elem_type for value in outputs):
        outputs = onnx.shape_inference.infer_shapes(proto).graph.output
    signature = Signature(
        MAIN,
        tuple(_spec(value) for value in graph.input if value.name not in stored),
        tuple({value.name: _output(value, graph) for value in outputs}.values()),
    )
    ops = telling_ops((node.op_type for node in all_nodes(proto)), PLUMBING)
    return Model(Format.ONNX, content, (signature,), ops)


def _tensor_type(described: Any) -> Any:
    while (kind := described.WhichOneof("value")) in ("sequence_type", "optional_type"):
        described = getattr(described, kind).elem_type
    return described.map_type.value_type.tensor_type if kind == "map_type" else described.tensor_type


def _spec(value: Any) -> TensorSpec:
    kinds: dict[str, Literal["tensor", "sequence", "optional"]] = {
        "sequence_type": "sequence",
        "optional_type": "optional",
    }
    tensor = _tensor_type(value.type)
    shape: Shape = None
    if tensor.HasField("shape"):
        shape = tuple(_dimension(dim) for dim in tensor.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
    kind = kinds.get(value.type.WhichOneof("value"), "tensor")
    return TensorSpec(value.name, dtype_name(dtype), shape, value.name, kind)


def _output(value: Any, graph: Any) -> TensorSpec:
    if not value.type.sequence_type.elem_type.HasField("map_type"):
        return _spec(value)
    name = value.name
    for node in (each for each in reversed(graph.node) if name in each.output):
        if node.op_type == "ZipMap":
            labels = (label for each in node.attribute for label in (*each.strings, *each.ints))
            keys = tuple(
                each.decode(errors="replace") if isinstance(each, bytes) else each for each in labels
            )
            return TensorSpec(value.name, "float32", (None, len(keys)), value.name, keys=keys)
        name = node.input[0] if node.op_type == "Identity" else name
    return _spec(value)


def _dimension(dim: Any) -> int | str | None:
    # Some exporters write -1 for a dynamic dimension.
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return dim.dim_param or None


def messages(root: Any) -> Iterator[Any]:
    """A protobuf message and all those within it, at any depth."""
    yield root
    # Unlike ListFields, this copies no tensor's bytes.
    for field in root.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(root, field.name)
        is_single = hasattr(value, "DESCRIPTOR")
        for each in ([value] if root.HasField(field.name) else []) if is_single else value:
            yield from messages(each)


def strip_comments(proto: Any) -> None:
    """Removes what no runtime reads, and where exporters leave their user's source code and paths."""
    for each in messages(proto):
        if getattr(each, "doc_string", False):
            each.ClearField("doc_string")
        if each is not proto and getattr(each, "metadata_props", False):
            each.ClearField("metadata_props")
