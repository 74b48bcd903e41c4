"""The data in an ONNX file."""

from collections.abc import Iterator
from pathlib import Path

from opdiff.core.model_format import Datum
from opdiff.formats.onnx import onnx_model
from opdiff.formats.stored_data import in_array, in_attribute, uses_in
from opdiff.frameworks import lazy

onnx = lazy("onnx")

# The inputs, as "operator:position", that take a shape, axes or indices.
_SHAPES = (
    r"(Reshape|Expand|Tile|Squeeze|Unsqueeze|Split|Reduce\w+|Gather|CenterCropPad|Col2Im|AffineGrid):[12]"
    r"|Slice:[1-4]|Pad:[13]|Resize:3|ConstantOfShape:0"
)


def stored_data(path: Path) -> Iterator[Datum]:
    messages = list(onnx_model.messages(onnx.load(path)))
    nodes = [each for each in messages if isinstance(each, onnx.NodeProto)]
    uses = uses_in((node.op_type, node.input) for node in nodes)
    for node in nodes:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                attribute.t.name = node.output[0]
            elif node.op_type != "ConstantOfShape" and (attribute.HasField("t") or attribute.tensors):
                yield from in_attribute(attribute.name, True)
    for each in messages:
        if isinstance(each, onnx.TensorProto):
            yield from in_array(onnx.numpy_helper.to_array(each), uses[each.name], _SHAPES)
        elif isinstance(each, onnx.AttributeProto):
            yield from in_attribute(each.name, each.s, each.strings, each.ints, each.floats)
        elif isinstance(each, onnx.SparseTensorProto):
            yield Datum("sparse tensors")
        if isinstance(each, onnx.StringStringEntryProto) or getattr(each, "doc_string", False):
            yield Datum("metadata")
