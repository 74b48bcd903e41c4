"""A SavedModel's entry point as a graph with its variables turned into constants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import saved_model, script


class Freeze(Converter):
    packages = ("tensorflow",)
    extra = "tensorflow"
    preload = ("tensorflow",)
    sources = (Format.SAVED_MODEL,)
    produces = Format.GRAPHDEF
    declines = (r"Cannot convert a Tensor of dtype resource",)

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        return [
            *script.as_saved_model(model),
            script.LOAD,
            script.FREEZE,
            """
            Path(result).write_bytes(frozen.graph.as_graph_def().SerializeToString())
            inputs = {name: tensor.name for name, tensor in zip(inputs, frozen.inputs)}
            outputs = {name: tensor.name for name, tensor in zip(outputs, frozen.outputs)}
            """,
        ]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        return replace(saved_model.frozen(model), notes=model.notes)
