"""The part of the onnx2tf converter that runs in onnx2tf's own environment."""

import functools
import importlib
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.frameworks import lazy
from opdiff.core.model import Signature, TensorSpec
from opdiff.core.tensors import Array, as_dtype, is_float
from opdiff.formats import graphdef

tf = lazy("tensorflow")
onnx = lazy("onnx")

# The ranks whose second axis onnx2tf takes for channels, and moves to the end.
CHANNEL_RANKS = (3, 4, 5)


@dataclass(frozen=True)
class Answer:
    """A serialized GraphDef, and its tensors by the names of the ONNX model's inputs and outputs."""

    graph: bytes
    inputs: dict[str, str]
    outputs: dict[str, str]
    notes: list[str]


def convert(content: bytes, signature: Signature) -> Answer:
    """Inputs and outputs keep ONNX's layout. Inside, the graph is as onnx2tf makes it by default."""
    model = _keras_model(content, signature)
    try:
        if len(model.outputs) != len(signature.outputs):
            made, wanted = len(model.outputs), len(signature.outputs)
            raise ToolError(f"it made {made} of the model's {wanted} outputs")
        moved = _channels_last_outputs(model, content, signature)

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
        )
    finally:
        lazy("tf_keras").backend.clear_session()


@functools.cache
def _onnx2tf() -> Any:
    module: Any = importlib.import_module("onnx2tf.onnx2tf")
    # It would download photographs as sample inputs. Any values serve to tell layouts apart.
    module.download_test_image_data = lambda: np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    return module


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


def _first_order(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _channels_first(tensor: Any) -> Any:
    return tf.transpose(tensor, _first_order(len(tensor.shape)))


def _channels_last_outputs(model: Any, content: bytes, signature: Signature) -> list[bool]:
    """onnx2tf does not say which outputs it left with their channels last.

    The shape tells, or else the values on sample inputs. An output that fits neither way stays as it is.
    """
    sampled = functools.cache(lambda: _sample_outputs(model, content, signature))
    moved = []
    for index, (spec, tensor) in enumerate(zip(signature.outputs, model.outputs, strict=True)):
        if tensor.shape.rank not in CHANNEL_RANKS:
            moved.append(False)
            continue
        declared, order = graphdef.tensor_shape(spec), _first_order(tensor.shape.rank)
        fits_moved = declared.is_compatible_with([tensor.shape[axis] for axis in order])
        if not (fits_moved and declared.is_compatible_with(tensor.shape)):
            moved.append(fits_moved)
        elif pairs := sampled():
            right, made = pairs[index]
            moved.append(_distance(right, made.transpose(order)) < _distance(right, made))
        else:
            moved.append(any(len(each.shape or ()) in CHANNEL_RANKS for each in signature.inputs))
    return moved


def _sample_outputs(model: Any, content: bytes, signature: Signature) -> list[tuple[Array, Array]] | None:
    random = np.random.default_rng(0)
    inputs = {spec.tensor: _sample(spec, random) for spec in signature.inputs}
    try:
        right = lazy("onnxruntime").InferenceSession(content).run(None, inputs)
        made = [np.asarray(each) for each in _called(model, list(inputs.values()))]
    except Exception:
        return None
    return list(zip(right, made, strict=True))


def _sample(spec: TensorSpec, random: np.random.Generator) -> Array:
    shape = [size if isinstance(size, int) else 3 for size in spec.shape or ()]
    dtype = as_dtype(spec.dtype)
    return np.array(random.uniform(0.1, 4, shape) if is_float(dtype) else random.integers(0, 2, shape), dtype)


def _distance(right: Array, made: Array) -> float:
    if right.shape != made.shape:
        return np.inf
    if right.dtype.kind == "O":
        return float(np.sum(right.astype(bytes) != made.astype(bytes)))
    return float(np.nansum(np.abs(np.nan_to_num(right.astype(complex) - made.astype(complex)))))
