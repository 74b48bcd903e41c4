"""onnx-tensorflow's front end, which tf2onnx has succeeded."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from opdiff.converters.tf2onnx import Tf2Onnx
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model
from opdiff.formats.onnx import onnx_model, onnx_node
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")
tf2onnx = lazy("tf2onnx")


def graph_to_onnx(
    file_opset: int,
    graph_def: Any,
    output: str | Sequence[str],
    opset: int | Sequence[tuple[str, int]] = 0,
    producer_name: str = "onnx-tensorflow",
    graph_name: str = "graph",
    ignore_unimplemented: bool = False,
    optimizer_passes: object = None,
) -> Any:
    """Inputs are named after placeholders, and outputs after their node: "split", "split:1" and so on."""
    model = _pruned(graph_def, [output] if isinstance(output, str) else output)
    version = (opset if isinstance(opset, int) else dict(opset).get("", 0)) or file_opset
    try:
        proto = onnx_model.parse(Tf2Onnx().convert(model, {"opset": str(version)}, ()))
    except ToolError as error:
        if not any(re.search(pattern, str(error)) for pattern in Tf2Onnx.declines):
            raise ToolError(f"tf2onnx: {error}", error.log) from error
        if not ignore_unimplemented:
            raise Unsupported(f"tf2onnx: {error}") from error
        proto = _with_unknown_nodes_kept(model, version)
    else:
        if flaw := onnx_node.flaw_in(proto):
            raise ToolError(f"tf2onnx: its model is not valid ONNX: {flaw}")
    signature = model.signature()
    _rename(proto, {spec.tensor: spec.name for spec in (*signature.inputs, *signature.outputs)})
    proto.producer_name, proto.graph.name = producer_name, graph_name
    return proto


def _pruned(graph_def: Any, nodes: Sequence[str]) -> Model:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.graph_util.extract_sub_graph(graph_def, list(nodes)), name="")
    fed = {op.name: op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"}
    tensors = [tensor for name in nodes for tensor in graph.get_operation_by_name(name).outputs]
    return graphdef.from_graph(graph_def, fed, {tensor.name.removesuffix(":0"): tensor for tensor in tensors})


def _with_unknown_nodes_kept(model: Model, opset: int) -> Any:
    signature = model.signature()
    inputs, outputs = ([spec.tensor for spec in specs] for specs in (signature.inputs, signature.outputs))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graphdef.parse(model), name="")
        converted = tf2onnx.tfonnx.process_tf_graph(
            graph, continue_on_error=True, opset=opset, input_names=inputs, output_names=outputs
        )
    return converted.make_model("")


def _rename(proto: Any, names: Mapping[str, str]) -> None:
    """A tensor inside the graph that has one of the new names gets out of its way."""
    names = {new: f"{new}__inner" for new in names.values()} | dict(names)
    nodes = list(onnx_model.all_nodes(proto))
    for graph in (proto.graph, *(each for node in nodes for each in onnx_model.subgraphs(node))):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = names.get(value.name, value.name)
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
