"""Merging ONNX models."""

from collections.abc import Sequence

from opdiff.core.model import Model
from opdiff.core.model_format import PackTraits, digest
from opdiff.formats.onnx import onnx_model
from opdiff.frameworks import lazy

onnx = lazy("onnx")

# These depend on the rest of the graph.
_UNPACKABLE = ("Random", "Multinomial", "Bernoulli", "Dropout", "Var")


def traits(model: Model) -> PackTraits | None:
    if any(word in op for op in model.ops for word in _UNPACKABLE):
        return None
    proto = onnx_model.parse(model)
    attributes = [attribute for node in proto.graph.node for attribute in node.attribute]
    if proto.functions or proto.graph.sparse_initializer or any(each.HasField("g") for each in attributes):
        return None
    floats = (
        onnx.TensorProto.FLOAT,
        onnx.TensorProto.FLOAT16,
        onnx.TensorProto.DOUBLE,
        onnx.TensorProto.BFLOAT16,
    )
    tensors = [*proto.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
    for tensor in tensors:
        tensor.ClearField("name")
    opsets = tuple(sorted((each.domain, each.version) for each in proto.opset_import))
    constants = frozenset(digest(each.SerializeToString()) for each in tensors if each.data_type in floats)
    return PackTraits((proto.ir_version, opsets), constants)


def merge(models: Sequence[Model], prefixes: Sequence[str]) -> bytes:
    merged = onnx_model.parse(models[0])
    merged.ClearField("graph")
    for model, prefix in zip(models, prefixes, strict=True):
        graph = onnx_model.parse(model).graph
        merged.graph.MergeFrom(onnx.compose.add_prefix_graph(graph, prefix, inplace=True))
    return bytes(merged.SerializeToString(deterministic=True))
