"""The scales by which an ONNX model itself converts its inputs and outputs."""

from typing import Any

import onnx

from opdiff.core.model import Model, Steps
from opdiff.formats.onnx import onnx_model


def edge_steps(model: Model) -> dict[str, Steps]:
    if not {"QuantizeLinear", "DequantizeLinear"}.intersection(model.ops):
        return {}
    graph, signature = onnx_model.outline(model).graph, model.signature()
    stored = {each.name: each for each in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    inputs, outputs = ({spec.tensor: spec for spec in side} for side in (signature.inputs, signature.outputs))
    found = {}
    for node in (each for each in graph.node if each.op_type in ("QuantizeLinear", "DequantizeLinear")):
        spec = inputs.get(node.input[0])
        if spec is None and node.op_type == "QuantizeLinear":
            spec = outputs.get(node.output[0])
        scale, zero_point = (_single(stored.get(name)) for name in (*node.input, "")[1:3])
        if spec is not None and scale is not None:
            own = spec.dtype if "int" in spec.dtype else "uint8"
            dtype = own if zero_point is None else zero_point.dtype.name
            found[spec.tensor] = Steps(dtype, float(scale), int(zero_point or 0))
    return found


def _single(tensor: Any) -> Any:
    if tensor is None or not tensor.data_type or any(size != 1 for size in tensor.dims):
        return None
    return onnx.numpy_helper.to_array(tensor).reshape(())
