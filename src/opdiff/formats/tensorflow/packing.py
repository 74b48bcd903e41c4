"""Merging TensorFlow graphs."""

from collections.abc import Sequence

from opdiff.core.model import Model
from opdiff.core.model_format import PackTraits, digest
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

# These depend on the rest of the graph, or refer to other nodes in ways that we do not rename.
_UNPACKABLE = ("Random", "Multinomial", "Switch", "Enter", "Table", "TensorArray", "Var")


def traits(model: Model) -> PackTraits | None:
    graph = graphdef.parse(model)
    if graph.library.function or any(word in op for op in model.ops for word in _UNPACKABLE):
        return None
    tensors = [node.attr["value"].tensor for node in graph.node if node.op == "Const"]
    floats = (tensor for tensor in tensors if tf.as_dtype(tensor.dtype).is_floating)
    return PackTraits(graph.versions.producer, frozenset(digest(each.SerializeToString()) for each in floats))


def merge(models: Sequence[Model], prefixes: Sequence[str]) -> bytes:
    merged = graphdef.parse(models[0])
    del merged.node[:]
    for model, prefix in zip(models, prefixes, strict=True):
        for node in graphdef.parse(model).node:
            node.name = prefix + node.name
            node.input[:] = [
                f"^{prefix}{name[1:]}" if name[0] == "^" else prefix + name for name in node.input
            ]
            node.attr.pop("_class", None)
            merged.node.append(node)
    return bytes(merged.SerializeToString(deterministic=True))
