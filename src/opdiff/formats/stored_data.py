"""The data in a model's file, wherever it is stored, so that one can tell what publishing it would reveal.

Names, numeric scalars, shapes and indices, and attributes that only lay out an operator do not count.
Anything else does, so a kind of data that is not foreseen here is listed rather than missed.
"""

import hashlib
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opdiff.core.model import Format, Model
from opdiff.core.tensors import Array
from opdiff.formats import graphdef, onnx_model, saved_model, tflite_model
from opdiff.frameworks import lazy

onnx = lazy("onnx")
tf = lazy("tensorflow")

# Paddings for both ends of eight axes.
_LONGEST_SHAPE = 16
# The inputs, as "operator:position", that take a shape, axes or indices.
_ONNX_SHAPES = (
    r"(Reshape|Expand|Tile|Squeeze|Unsqueeze|Split|Reduce\w+|Gather|CenterCropPad|Col2Im|AffineGrid):[12]"
    r"|Slice:[1-4]|Pad:[13]|Resize:3|ConstantOfShape:0"
)
_TF_SHAPES = (
    r"(Reshape|BroadcastTo|Tile|Transpose|Pad(V2)?|MirrorPad|ReverseV2|SplitV|Gather(V2)?|Resize\w+):1"
    r"|(Sum|Mean|Max|Min|Prod|All|Any):1|(Slice|StridedSlice|SpaceToBatchND|BatchToSpaceND|Roll):[1-3]"
    r"|(Fill|Conv[23]DBackpropInput(V2)?):0"
)
_TFLITE_SHAPES = (
    r"(RESHAPE|BROADCAST_TO|TILE|TRANSPOSE|PAD(V2)?|MIRROR_PAD|REVERSE_V2|SPLIT_V|GATHER|RESIZE_\w+):1"
    r"|(SUM|MEAN|REDUCE_\w+):1|(SLICE|STRIDED_SLICE|SPACE_TO_BATCH_ND|BATCH_TO_SPACE_ND):[1-3]"
    r"|(FILL|TRANSPOSE_CONV):0"
)
_SCALES = (
    r"(QuantizeLinear|DequantizeLinear|QLinear\w+):[1-9]\d*|(FakeQuant\w+|QuantizeAndDequantize\w*):[12]"
)
# The lists and texts among attributes that lay an operator out, or choose among fixed ways.
_LAYOUT_ATTRIBUTES = re.compile(
    r"axes|axis|perm|pads|strides|dilations|rates|ksizes?|(kernel|output)_shape|(output_|explicit_)?paddings?"
    r"|auto_pad|split|starts|ends|squeeze_dims|data_format|(\w+_)?mode|direction|activations|approximate"
    r"|reduction|equation|keep_aspect_ratio_policy|config|config_proto|executor_type|_\w+"
)
_TFLITE_STAMPS = (b"min_runtime_version", b"CONVERSION_METADATA")


@dataclass(frozen=True)
class Datum:
    """`digest` is that of a numeric tensor's elements, by which a known one can be recognized."""

    kind: str
    digest: bytes = b""


def digest(value: Array | bytes) -> bytes:
    return hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).digest()


def stored_data(path: Path) -> Iterator[Datum]:
    """Of an .onnx or .tflite file, or a SavedModel's folder."""
    if path.is_dir():
        return _in_saved_model(path)
    return {".onnx": _in_onnx, ".tflite": _in_tflite}[path.suffix](path)


def _tensor(
    dtype: str, size: int, content: Array | bytes, uses: Sequence[str], shapes: str
) -> Iterator[Datum]:
    """`uses` are the inputs that it feeds, and `shapes` matches those that take no weights."""
    is_shape = dtype in ("int32", "int64") and size <= _LONGEST_SHAPE and uses
    if dtype in ("object", "string"):
        yield Datum("strings")
    elif any(re.fullmatch(_SCALES, use) for use in uses):
        yield Datum("quantization scales", digest(content))
    elif size > 1 and not (is_shape and all(re.fullmatch(shapes, use) for use in uses)):
        yield Datum("integer constants" if "int" in dtype else "weights", digest(content))


def _array(value: Array, uses: Sequence[str], shapes: str) -> Iterator[Datum]:
    return _tensor(value.dtype.name, value.size, value, uses, shapes) if value.size else iter(())


def _uses(nodes: Iterable[tuple[str, Iterable[Any]]]) -> dict[Any, list[str]]:
    uses = defaultdict(list)
    for op, inputs in nodes:
        for position, tensor in enumerate(inputs):
            uses[tensor].append(f"{op}:{position}")
    return uses


def _attribute(name: str, *values: Any) -> Iterator[Datum]:
    if any(values) and not _LAYOUT_ATTRIBUTES.fullmatch(name):
        yield Datum(f"attribute {name}" if re.fullmatch(r"\w{1,40}", name, re.ASCII) else "attributes")


def _in_onnx(path: Path) -> Iterator[Datum]:
    messages = list(onnx_model.messages(onnx.load(path)))
    nodes = [each for each in messages if isinstance(each, onnx.NodeProto)]
    uses = _uses((node.op_type, node.input) for node in nodes)
    for node in nodes:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                attribute.t.name = node.output[0]
            elif node.op_type != "ConstantOfShape" and (attribute.HasField("t") or attribute.tensors):
                yield from _attribute(attribute.name, True)
    for each in messages:
        if isinstance(each, onnx.TensorProto):
            yield from _array(onnx.numpy_helper.to_array(each), uses[each.name], _ONNX_SHAPES)
        elif isinstance(each, onnx.AttributeProto):
            yield from _attribute(each.name, each.s, each.strings, each.ints, each.floats)
        elif isinstance(each, onnx.SparseTensorProto):
            yield Datum("sparse tensors")
        if isinstance(each, onnx.StringStringEntryProto) or getattr(each, "doc_string", False):
            yield Datum("metadata")


def _in_tflite(path: Path) -> Iterator[Datum]:
    content = path.read_bytes()
    model = tflite_model.parse(Model(Format.TFLITE, content, ()))
    ops = tflite_model.operator_names(tflite_model.schema.Model.GetRootAs(content, 0))
    buffers = [b"" if each.data is None else bytes(each.data) for each in model.buffers or ()]
    explained = {each.buffer for each in model.metadata or () if each.name in _TFLITE_STAMPS}
    for graph in model.subgraphs:
        operators = graph.operators or ()
        uses = _uses((ops[each.opcodeIndex], tflite_model.listed(each.inputs)) for each in operators)
        for index, tensor in enumerate(graph.tensors or ()):
            explained.add(tensor.buffer)
            if buffers[tensor.buffer]:
                dtype, size = tflite_model.dtype_of(tensor.type), math.prod(tflite_model.listed(tensor.shape))
                yield from _tensor(dtype, size, buffers[tensor.buffer], uses[index], _TFLITE_SHAPES)
            if tensor.sparsity is not None:
                yield Datum("sparse tensors")
            how = tensor.quantization
            if how and any(each is not None for each in (how.scale, how.min, how.max, how.details)):
                yield Datum("quantization scales")
        for operator in operators:
            custom = operator.customOptions is not None and len(operator.customOptions)
            if custom or operator.largeCustomOptionsSize or operator.builtinOptions2:
                yield Datum("operators' options")
    unexplained = any(data for index, data in enumerate(buffers) if index not in explained)
    if unexplained or zipfile.is_zipfile(path) or model.description not in (None, b"", b"MLIR Converted."):
        yield Datum("metadata")


def _in_saved_model(path: Path) -> Iterator[Datum]:
    for file in (each.relative_to(path) for each in path.rglob("*") if each.is_file()):
        if file.parts[0] not in ("saved_model.pb", "fingerprint.pb", "variables"):
            yield Datum("assets")
    if (path / "variables/variables.index").exists():
        names = {name for name, _ in tf.train.list_variables(str(path / "variables/variables"))}
        if names - {"_CHECKPOINTABLE_OBJECT_GRAPH"}:
            yield Datum("variables")
    for graph in saved_model.meta_graphs(path):
        # TensorFlow adds the functions that save and restore, and hands the first a list of the objects.
        saving = [
            each
            for each in graph.graph_def.node
            if each.name == graphdef.node_name(graph.saver_def.save_tensor_name)
        ]
        listing = {node.input[-1] for node in saving if node.op in graphdef.CALLS}
        yield from _in_tf_nodes([each for each in graph.graph_def.node if each.name not in listing])
        for function in graph.graph_def.library.function:
            if not re.match(r"__inference__traced_(save|restore)_", function.signature.name):
                yield from _in_tf_nodes(function.node_def)


def _in_tf_nodes(nodes: Sequence[Any]) -> Iterator[Datum]:
    uses = _uses((node.op, map(graphdef.node_name, node.input)) for node in nodes)
    for node in nodes:
        for name, value in sorted(node.attr.items()):
            if node.op == "Const" and name == "value":
                yield from _array(tf.make_ndarray(value.tensor), uses[node.name], _TF_SHAPES)
            else:
                held = value.list
                yield from _attribute(
                    name, value.s, value.HasField("tensor"), held.s, held.i, held.f, held.b, held.tensor
                )
