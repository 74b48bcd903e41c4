"""Where float16 enters an ONNX model that was converted to it, in whole or in part."""

import onnx

from opdiff.core.model import Model
from opdiff.core.model_format import NarrowTensors
from opdiff.formats.onnx import onnx_model

HALF = onnx.TensorProto.FLOAT16


def narrow_tensors(model: Model) -> NarrowTensors | None:
    proto = onnx_model.outline(model)
    graph = proto.graph
    read = {name for node in onnx_model.all_nodes(proto) for name in node.input}
    read.update(each.name for each in graph.output)
    names = {each.name for each in graph.initializer if each.data_type == HALF} & read
    if not names:
        return None
    names.update(each.name for each in graph.input if each.type.tensor_type.elem_type == HALF)
    names.update(name for node in graph.node if _makes_half(node) for name in node.output)
    return NarrowTensors("float16", frozenset(names & read))


def _makes_half(node: onnx.NodeProto) -> bool:
    """Whether it casts to float16 or holds such a constant, itself or in a subgraph."""
    return any(
        (each.name == "to" and each.i == HALF)
        or each.t.data_type == HALF
        or any(weight.data_type == HALF for weight in each.g.initializer)
        or any(map(_makes_half, each.g.node))
        for each in node.attribute
    )
