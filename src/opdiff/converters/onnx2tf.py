"""onnx2tf, which pins its own ONNX, NumPy and TensorFlow and so lives in an environment of its own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from opdiff.converters import onnx2tf_child
from opdiff.converters.environments import ONNX2TF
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

# What the ONNX Runtime that it pins can load. onnx2tf runs the model there to work out layouts.
NEWEST_OPSET, NEWEST_IR_VERSION = 23, 10
# Keras keeps a little of every model.
CONVERSIONS_PER_PROCESS = 400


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
        return ONNX2TF.python if ONNX2TF.versions() else None

    def versions(self, target: Target | None = None) -> Mapping[str, str]:
        return {**super().versions(), **ONNX2TF.versions()}

    def missing(self, target: Target | None = None) -> list[str]:
        return super().missing() + ([] if ONNX2TF.versions() else [ONNX2TF.setup_command])

    def convert_in(
        self, python: str, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]
    ) -> Model:
        """Only a part of it runs there."""
        return self.convert(model, settings, calibration)

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        if not ONNX2TF.versions():
            raise Unsupported(f"the route from ONNX to TensorFlow needs: {ONNX2TF.setup_command}")
        signature = model.signature()
        for spec in (*signature.inputs, *signature.outputs):
            if spec.kind != "tensor":
                raise Unsupported(
                    f"a TensorFlow graph has no {spec.kind} inputs or outputs, such as {spec.name}"
                )
        self._conversions += 1
        if self._conversions % CONVERSIONS_PER_PROCESS == 0:
            foreign.shared("onnx2tf", ONNX2TF.python).close()
        content, notes = _old_enough(model)
        answer = foreign.shared("onnx2tf", ONNX2TF.python).call(onnx2tf_child.convert, content, signature)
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
