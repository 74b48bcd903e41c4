"""TFLite as a ModelFormat."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph
from opdiff.core.model import Model, Signature, Steps
from opdiff.core.model_format import Datum, ModelFormat, open_graph
from opdiff.core.quantization import FloatEquivalent
from opdiff.core.semantics import Function, Quantized
from opdiff.core.target import Target
from opdiff.formats.tflite import side_effects, stored_data, tflite_model
from opdiff.formats.tflite.semantics import BUILTINS
from opdiff.formats.tflite.usage import Usage


class TFLite(ModelFormat):
    packages = ("ai-edge-litert",)
    extra = "litert"
    title = "TFLite"
    suffix = ".tflite"
    reads = "a .tflite file"
    reference = Target("litert", {"reference": ""})
    cross_checks = (reference, Target("litert", {"no-delegate": ""}))
    scales_edges = True
    channels_last = True

    def recognizes(self, path: Path) -> bool:
        return path.suffix.lower() in (".tflite", ".lite")

    def read(self, path: Path, scratch: Path) -> Model:
        return tflite_model.read(path)

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        """So that every tool finds the entry point, and its tensors by name."""
        return super().write(tflite_model.entry_first(model), folder, stem)

    def stored_data(self, path: Path) -> Iterator[Datum]:
        return stored_data.stored_data(path)

    def with_only(self, model: Model, signatures: Sequence[Signature]) -> Model:
        return tflite_model.with_only(model, signatures)

    def side_effects(self, model: Model) -> Mapping[str, str]:
        return side_effects.side_effects(model)

    def foreign_operators(self, model: Model) -> Mapping[str, str]:
        return tflite_model.foreign_operators(model)

    def custom_operator(self, message: str) -> str | None:
        found = re.search(r"unresolved custom op: (\S+?)\.?(?:\s|$)", message)
        return found and found[1]

    def graph(self, model: Model, entry: str | None) -> Graph:
        from opdiff.formats.tflite.graph import TFLiteGraph

        return TFLiteGraph(model, entry)

    def functions(self, model: Model) -> frozenset[Function]:
        return BUILTINS.functions(model.ops)

    def quantized_operators(self, model: Model, entry: str) -> int:
        from opdiff.formats.tflite.float_equivalent import quantized_operators

        return quantized_operators(model, entry)

    def is_quantized(self, model: Model) -> bool:
        try:
            graph = open_graph(model)
        except Unsupported:
            return "QUANTIZE" in model.ops or "DEQUANTIZE" in model.ops
        return any(
            node.op == "DEQUANTIZE" or Quantized.OPERANDS in node.semantics.quantized for node in graph.nodes
        )

    def edge_steps(self, model: Model, entry: str) -> Mapping[str, Steps]:
        return Usage(model).edge_steps(model.signature(entry))

    def as_stored(self, model: Model) -> Model:
        return tflite_model.as_stored(model)

    def float_equivalent(self, model: Model, entry: str) -> FloatEquivalent:
        from opdiff.formats.tflite.float_equivalent import float_equivalent

        return float_equivalent(model, entry)
