"""The part of the onnx2tf converter that runs in onnx2tf's own environment."""

import functools
import importlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from opdiff.converters import onnx2tf_layout
from opdiff.converters.onnx2tf_layout import CHANNEL_RANKS, Layout, Node, Sizes, Tensor
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Signature
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")
onnx = lazy("onnx")
mock = lazy("unittest.mock")


@dataclass(frozen=True)
class Answer:
    """A serialized GraphDef, and its tensors by the names of the ONNX model's inputs and outputs.

    `other_orders` has, for each output whose layout cannot be told, the transposition that it may need.
    """

    graph: bytes
    inputs: dict[str, str]
    outputs: dict[str, str]
    notes: list[str]
    other_orders: dict[str, tuple[int, ...]]


def convert(content: bytes, signature: Signature) -> Answer:
    """Inputs and outputs keep ONNX's layout. Inside, the graph is as onnx2tf makes it by default."""
    with _recording() as record:
        model = _keras_model(content, signature)
    try:
        if len(model.outputs) != len(signature.outputs):
            made, wanted = len(model.outputs), len(signature.outputs)
            raise ToolError(f"it made {made} of the model's {wanted} outputs")
        layouts = _output_layouts(signature, record)
        moved = [layout in (Layout.LAST, Layout.FED_LAST) for layout in layouts]

        def run(*inputs: Any) -> list[Any]:
            outputs = _called(model, inputs)
            return [
                _channels_first(each) if last else each for each, last in zip(outputs, moved, strict=True)
            ]

        specs = [tf.TensorSpec(graphdef.tensor_shape(spec), spec.dtype) for spec in signature.inputs]
        function = tf.function(run, autograph=False).get_concrete_function(*specs)
        return Answer(
            graphdef.frozen_graph(function).SerializeToString(),
            {spec.name: tensor.name for spec, tensor in zip(signature.inputs, function.inputs, strict=False)},
            {
                spec.name: tensor.name
                for spec, tensor in zip(signature.outputs, function.outputs, strict=True)
            },
            [
                f"onnx2tf turned the {spec.dtype} input {spec.name} into {tensor.dtype.name}"
                for spec, tensor in zip(signature.inputs, model.inputs, strict=True)
                if tensor.dtype != tf.as_dtype(spec.dtype)
            ],
            {
                spec.name: tuple(onnx2tf_layout.first_order(tensor.shape.rank))
                for spec, tensor, layout in zip(signature.outputs, model.outputs, layouts, strict=True)
                if layout is Layout.UNKNOWN
            },
        )
    finally:
        lazy("tf_keras").backend.clear_session()


@functools.cache
def _onnx2tf() -> Any:
    module: Any = importlib.import_module("onnx2tf.onnx2tf")
    # It would download photographs as sample inputs. Any values serve to tell layouts apart.
    module.download_test_image_data = lambda: np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    return module


@dataclass
class _Record:
    """What onnx2tf keeps to itself: the nodes that it converted, and its notes on each tensor by name."""

    nodes: Sequence[Any] = ()
    tensors: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()


@contextmanager
def _recording() -> Iterator[_Record]:
    converter, record = _onnx2tf(), _Record()
    surgeon, get_outputs = converter.gs, converter.get_tf_model_outputs
    graphs = []

    def import_onnx(proto: Any) -> Any:
        graphs.append(surgeon.import_onnx(proto))
        return graphs[-1]

    def outputs(tf_layers_dict: Mapping[str, Any], output_names: Sequence[str]) -> Any:
        record.nodes, record.tensors, record.outputs = graphs[-1].nodes, tf_layers_dict, output_names
        return get_outputs(tf_layers_dict=tf_layers_dict, output_names=output_names)

    # Its other modules import graphs too, so only this one's view of the package changes.
    watched = SimpleNamespace(**{**vars(surgeon), "import_onnx": import_onnx})
    with mock.patch.multiple(converter, gs=watched, get_tf_model_outputs=outputs):
        yield record


def _keras_model(content: bytes, signature: Signature) -> Any:
    converter, proto = _onnx2tf(), onnx.load_from_string(content)
    # onnx2tf would start onnxsim three times as a program, and likewise go on if it fails.
    with suppress(Exception):
        proto = lazy("onnxsim").simplify(proto)[0]
    known = Path(converter.__file__).with_name("ops")
    if unknown := [node.op_type for node in proto.graph.node if not (known / f"{node.op_type}.py").exists()]:
        raise Unsupported(f"{unknown[0]} is not implemented")
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype.startswith(("bfloat", "float8", "float4")) or spec.dtype.endswith(("int4", "int2")):
            raise Unsupported(f"it has no {spec.dtype} inputs or outputs, such as {spec.name}")
    with tempfile.TemporaryDirectory() as folder:
        # It writes over the file that it is given.
        path = Path(folder, "model.onnx")
        onnx.save(proto, path)
        return converter.convert(
            input_onnx_file_path=str(path),
            output_folder_path=folder,
            output_signaturedefs=True,
            not_use_onnxsim=True,
            onnxruntime_output_memmap=False,
            disable_model_save=True,
            verbosity="error",
        )


def _called(model: Any, inputs: Sequence[Any]) -> list[Any]:
    """Its option to keep the inputs' layout goes wrong where dimensions are equal, so we transpose them."""
    fed = []
    for given, wanted in zip(inputs, model.inputs, strict=True):
        rank, tensor = wanted.shape.rank, tf.cast(given, wanted.dtype)
        fed.append(tf.transpose(tensor, [0, *range(2, rank), 1]) if rank in CHANNEL_RANKS else tensor)
    return list(tf.nest.flatten(model(fed)))


def _channels_first(tensor: Any) -> Any:
    return tf.transpose(tensor, onnx2tf_layout.first_order(len(tensor.shape)))


def _sizes(shape: Any) -> Sizes:
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in shape)


def _output_layouts(signature: Signature, record: _Record) -> list[Layout]:
    specs = list(zip(record.outputs, signature.outputs, strict=True))
    declared = {name: notes.get("shape") for name, notes in record.tensors.items()}
    declared |= {each.name: each.shape for node in record.nodes for each in node.outputs}
    declared |= {name: spec.shape for name, spec in specs if spec.is_static}
    tensors = {
        name: Tensor(
            _sizes(declared[name]), _sizes(getattr(notes["tf_node"], "shape", None)), bool(notes.get("nhwc"))
        )
        for name, notes in record.tensors.items()
        if "tf_node" in notes
    }
    inputs = [name for name, notes in record.tensors.items() if notes.get("optype") == "Input"]
    nodes = [
        Node(node.op, [each.name for each in node.inputs], [each.name for each in node.outputs])
        for node in record.nodes
    ]
    found = onnx2tf_layout.layouts(inputs, nodes, tensors)
    return [
        found.get(name, Layout.FIRST) if onnx2tf_layout.has_channels(tensors[name]) else Layout.FIRST
        for name in record.outputs
    ]
