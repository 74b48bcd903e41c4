"""onnx2tf, which pins its own ONNX, NumPy and TensorFlow and so lives in an environment of its own."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from opdiff.converters import onnx2tf_child
from opdiff.core import foreign
from opdiff.core.errors import Unsupported
from opdiff.core.model import Model
from opdiff.core.plugins import Converter
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.onnx import onnx_model, onnx_opsets
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

# The last release for Python 3.11.
REQUIREMENT = "onnx2tf==1.29.24"
SETUP_COMMAND = "opdiff setup onnx2tf"
FOLDER_VARIABLE = "OPDIFF_ONNX2TF"
# Written last, so that an interrupted setup does not count.
READY = "opdiff-ready"
# What the ONNX Runtime that it pins can load. onnx2tf runs the model there to work out layouts.
NEWEST_OPSET, NEWEST_IR_VERSION = 23, 10
# Keras keeps a little of every model.
CONVERSIONS_PER_PROCESS = 400


def folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return (
        Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("opdiff") / "onnx2tf"
    )


def python() -> str:
    return str(folder() / "bin" / "python")


def version() -> str | None:
    """None if the environment has not been set up."""
    if not (folder() / READY).is_file() or not Path(python()).exists():
        return None
    return foreign.installed(python()).get("onnx2tf")


class Onnx2Tf(Converter):
    """Stops at a TensorFlow graph. From there, TFLite is one more step on the route, as it is for onnx2tf."""

    packages = ("tensorflow", "onnx")
    extra = "tensorflow"
    preload = ("tensorflow", "onnx")
    cost = 0.2
    guesses = True
    sources = (Format.ONNX,)
    produces = Format.GRAPHDEF
    declines = (
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|does(n't| not) support",
        r"not in list of allowed values|NotImplementedError",
    )

    def __init__(self) -> None:
        self._conversions = 0

    def python(self, target: Target) -> str | None:
        return python() if version() else None

    def versions(self, target: Target | None = None) -> Mapping[str, str]:
        return {**super().versions(), **({"onnx2tf": number} if (number := version()) else {})}

    def missing(self, target: Target | None = None) -> list[str]:
        return super().missing() + ([] if version() else [SETUP_COMMAND])

    def convert_in(
        self, python: str, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]
    ) -> Model:
        """Only a part of it runs there."""
        return self.convert(model, settings, calibration)

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        if not version():
            raise Unsupported(f"the route from ONNX to TensorFlow needs: {SETUP_COMMAND}")
        signature = model.signature()
        for spec in (*signature.inputs, *signature.outputs):
            if spec.kind != "tensor":
                raise Unsupported(
                    f"a TensorFlow graph has no {spec.kind} inputs or outputs, such as {spec.name}"
                )
        self._conversions += 1
        if self._conversions % CONVERSIONS_PER_PROCESS == 0:
            foreign.shared("onnx2tf", python()).close()
        content, notes = _old_enough(model)
        answer = foreign.shared("onnx2tf", python()).call(onnx2tf_child.convert, content, signature)
        graph_def = tf.compat.v1.GraphDef.FromString(answer.graph)
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(graph_def, name="")
        inputs, outputs = (
            {name: graph.get_tensor_by_name(tensor) for name, tensor in tensors.items()}
            for tensors in (answer.inputs, answer.outputs)
        )
        converted = graphdef.from_graph(graph_def, inputs, outputs)
        specs = tuple(
            replace(spec, other_order=answer.other_orders.get(spec.name, ()))
            for spec in converted.signature().outputs
        )
        signatures = (replace(converted.signature(), name=signature.name, outputs=specs),)
        return replace(converted, signatures=signatures, notes=(*model.notes, *notes, *answer.notes))


def _old_enough(model: Model) -> tuple[bytes, list[str]]:
    proto, notes = onnx_model.in_one_message(model, "a TensorFlow graph"), []
    if (onnx_model.opset_of(proto) or 0) > NEWEST_OPSET:
        # Failing that, onnx2tf may still manage without running the model.
        with suppress(Unsupported):
            lowered, note = onnx_opsets.lowered(model, "", NEWEST_OPSET)
            proto, notes = onnx_model.parse(lowered), [f"lowered from {note} for onnx2tf"]
    proto.ir_version = min(max(proto.ir_version, 4), NEWEST_IR_VERSION)
    onnx_model.keep_interface(proto, model.signature())
    return proto.SerializeToString(), notes
