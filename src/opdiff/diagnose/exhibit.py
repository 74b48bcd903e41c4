"""The files of a reproducer that hold its model and tensors. Runs in a worker."""

import io
import re
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.converters.iree_import import OLDEST_OPSET
from opdiff.core.model import Format, Model, Signature, TensorSpec
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats import graphdef, onnx_model, onnx_opsets, saved_model
from opdiff.frameworks import lazy

tf = lazy("tensorflow")


def write_model(
    model: Model, folder: Path, stem: str, target: Target, lowered: str = ""
) -> tuple[Model, str]:
    """The model as it was written, with the names that its file gives its inputs and outputs, and that file.

    `lowered` is what ONNX Runtime needed done to the model's versions.
    """
    if model.format == Format.ONNX:
        proto = _for_onnx_target(model, target, lowered)
        (folder / f"{stem}.onnx").write_bytes(proto.SerializeToString())
        return _named(model, model.format, lambda role, at, spec: spec.tensor), f"{stem}.onnx"
    if model.format == Format.TFLITE:
        (folder / f"{stem}.tflite").write_bytes(model.read())
        return _named(model, model.format, lambda role, at, spec: spec.tensor), f"{stem}.tflite"
    if model.format == Format.SAVED_MODEL:
        with saved_model.folder(saved_model.as_default_signature(model)) as source:
            shutil.copytree(source, folder / stem)
        return _named(model, model.format, lambda role, at, spec: spec.name), stem
    # The names of tensors are not valid in a signature.
    written = _named(model, Format.SAVED_MODEL, lambda role, at, spec: f"{role}_{at}")
    _save(model, written.signature(), folder / stem)
    return written, stem


def _named(model: Model, written_as: str, name: Any) -> Model:
    def renamed(role: str, specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        names = [name(role, at, spec) for at, spec in enumerate(specs)]
        return tuple(replace(spec, name=own, tensor=own) for spec, own in zip(specs, names, strict=True))

    own = model.signature()
    signature = Signature(own.name, renamed("input", own.inputs), renamed("output", own.outputs))
    return Model(written_as, b"", (signature,))


def _for_onnx_target(model: Model, target: Target, lowered: str) -> Any:
    if version := re.search(r"IR version \d+ to (\d+)", lowered):
        model = onnx_opsets.with_ir_version(model, int(version[1]))[0]
    if opset := re.search(r"opset \d+ to (\d+)", lowered):
        model = onnx_opsets.lowered(model, "", int(opset[1]))[0]
    proto = onnx_model.parse(model)
    if target.runtime == "iree" and (onnx_model.opset_of(proto) or OLDEST_OPSET) < OLDEST_OPSET:
        proto = onnx_opsets.raised(proto, OLDEST_OPSET)
    proto.graph.name = "main"
    onnx_model.strip_comments(proto)
    return proto


def _save(model: Model, signature: Signature, path: Path) -> None:
    definition, own = graphdef.parse(model), model.signature()

    def serve(*inputs: Any) -> dict[str, Any]:
        fed = {spec.tensor: tensor for spec, tensor in zip(own.inputs, inputs, strict=True)}
        outputs = tf.import_graph_def(definition, fed, [spec.tensor for spec in own.outputs], name="")
        return {spec.name: tensor for spec, tensor in zip(signature.outputs, outputs, strict=True)}

    specs = [tf.TensorSpec(graphdef.tensor_shape(spec), spec.dtype, spec.name) for spec in signature.inputs]
    module = tf.Module()
    module.serve = tf.function(serve, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(path), signatures=module.serve.get_concrete_function())


def write_tensors(path: Path, tensors: Tensors) -> None:
    """As numpy.savez would, which cannot take a tensor that is named like one of its parameters."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in tensors.items():
            buffer = io.BytesIO()
            plain = value.astype(bytes) if value.dtype.kind == "O" else value
            np.save(
                buffer,
                plain if plain.dtype.isbuiltin != 2 else plain.view(f"V{plain.itemsize}"),
                allow_pickle=False,
            )
            archive.writestr(f"{name}.npy", buffer.getvalue())
