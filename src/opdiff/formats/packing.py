"""Merges independent models into one, keeping them apart by a prefix on every name."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opdiff.core.model import MAIN, Format, Model, Signature, TensorSpec
from opdiff.core.tensors import Array, Tensors
from opdiff.formats import graphdef, onnx_model
from opdiff.frameworks import lazy

onnx = lazy("onnx")
tf = lazy("tensorflow")

PREFIX_PATTERN = r"pack(\d+)_"
_LARGEST_MEMBER = 1 << 20
# These depend on the rest of the graph, or refer to other nodes in ways that we do not rename.
_LONERS = ("Random", "Multinomial", "Bernoulli", "Dropout", "Switch", "Enter", "Table", "TensorArray", "Var")


@dataclass(frozen=True)
class Traits:
    """Models of one `kind` can be merged. `constants` are digests of its floating-point constants."""

    kind: tuple[object, ...]
    constants: frozenset[bytes]


def _prefix(index: int) -> str:
    return f"pack{index}_"


def traits_of(models: Sequence[Model]) -> list[Traits | None]:
    """None for a model that must stay alone."""
    return [_traits(model) for model in models]


def _traits(model: Model) -> Traits | None:
    signature = model.signature()
    if (
        model.format not in (Format.GRAPHDEF, Format.ONNX)
        or model.stateful
        or len(model.signatures) > 1
        or not isinstance(model.content, bytes)
        or len(model.content) > _LARGEST_MEMBER
        or not signature.inputs
        or not all(spec.is_static for spec in signature.inputs)
        or any(
            spec.kind != "tensor" or spec.dtype == "string" for spec in signature.inputs + signature.outputs
        )
        or any(word in op for op in model.ops for word in _LONERS)
    ):
        return None
    found = _graphdef_traits(model) if model.format == Format.GRAPHDEF else _onnx_traits(model)
    if found is None:
        return None
    # One tensor whose shape is known only at run time changes how a runtime treats the whole graph.
    kind = (model.format, all(spec.is_static for spec in signature.outputs), found[0])
    digests = (hashlib.sha256(tensor.SerializeToString()).digest() for tensor in found[1])
    return Traits(kind, frozenset(digests))


def _graphdef_traits(model: Model) -> tuple[object, list[Any]] | None:
    graph = graphdef.parse(model)
    if graph.library.function:
        return None
    tensors = [node.attr["value"].tensor for node in graph.node if node.op == "Const"]
    return graph.versions.producer, [tensor for tensor in tensors if tf.as_dtype(tensor.dtype).is_floating]


def _onnx_traits(model: Model) -> tuple[object, list[Any]] | None:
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
    return (proto.ir_version, opsets), [tensor for tensor in tensors if tensor.data_type in floats]


def pack(models: Sequence[Model]) -> Model:
    def prefixed(index: int, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
        prefix = _prefix(index)
        return [replace(spec, name=prefix + spec.name, tensor=prefix + spec.tensor) for spec in specs]

    signatures = list(enumerate(model.signature() for model in models))
    signature = Signature(
        MAIN,
        tuple(spec for index, each in signatures for spec in prefixed(index, each.inputs)),
        tuple(spec for index, each in signatures for spec in prefixed(index, each.outputs)),
    )
    merged = _merge_graphdefs(models) if models[0].format == Format.GRAPHDEF else _merge_onnx(models)
    ops = tuple(dict.fromkeys(op for model in models for op in model.ops))
    return Model(models[0].format, merged.SerializeToString(deterministic=True), (signature,), ops)


def _merge_graphdefs(models: Sequence[Model]) -> Any:
    merged = graphdef.parse(models[0])
    del merged.node[:]
    for index, model in enumerate(models):
        prefix = _prefix(index)
        for node in graphdef.parse(model).node:
            node.name = prefix + node.name
            node.input[:] = [
                f"^{prefix}{name[1:]}" if name[0] == "^" else prefix + name for name in node.input
            ]
            node.attr.pop("_class", None)
            merged.node.append(node)
    return merged


def _merge_onnx(models: Sequence[Model]) -> Any:
    merged = onnx_model.parse(models[0])
    merged.ClearField("graph")
    for index, model in enumerate(models):
        graph = onnx_model.parse(model).graph
        merged.graph.MergeFrom(onnx.compose.add_prefix_graph(graph, _prefix(index), inplace=True))
    return merged


def merge(tensors: Sequence[Tensors]) -> Tensors:
    return {
        _prefix(index) + name: array for index, each in enumerate(tensors) for name, array in each.items()
    }


def split(tensors: Tensors, count: int) -> list[Tensors]:
    parts: dict[str, dict[str, Array]] = {_prefix(index): {} for index in range(count)}
    for name, array in tensors.items():
        head, _, own = name.partition("_")
        parts[f"{head}_"][own] = array
    return list(parts.values())


def member(converted: Model, index: int, entry: str) -> Model:
    """A converted pack, seen as one of its members under that member's own names."""
    prefix = _prefix(index)

    def own(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        return tuple(
            replace(spec, name=spec.name[len(prefix) :]) for spec in specs if spec.name.startswith(prefix)
        )

    whole = converted.signature()
    return replace(
        converted, signatures=(Signature(entry, own(whole.inputs), own(whole.outputs), whole.symbol),)
    )
