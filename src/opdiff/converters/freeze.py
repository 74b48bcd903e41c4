"""A SavedModel's entry point as a graph with its variables turned into constants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.core.model import Model
from opdiff.core.plugins import Converter
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import saved_model


class Freeze(Converter):
    packages = ("tensorflow",)
    extra = "tensorflow"
    preload = ("tensorflow",)
    sources = (Format.SAVED_MODEL,)
    produces = Format.GRAPHDEF
    declines = (r"Cannot convert a Tensor of dtype resource",)

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        return replace(saved_model.frozen(model), notes=model.notes)
