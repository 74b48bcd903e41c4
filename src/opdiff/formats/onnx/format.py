"""ONNX as a ModelFormat."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from opdiff.core.errors import UsageError
from opdiff.core.graph import Graph
from opdiff.core.model import Model, Steps
from opdiff.core.model_format import (
    ON_LOADING,
    Arguments,
    Datum,
    ModelFormat,
    NarrowTensors,
    PackTraits,
    as_written,
)
from opdiff.core.quantization import FloatEquivalent
from opdiff.core.semantics import Function
from opdiff.core.target import Target
from opdiff.formats.names import Format
from opdiff.formats.onnx import external_data, onnx_model, packing, stored_data
from opdiff.frameworks import lazy

onnx = lazy("onnx")

_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "QLinear", "MatMulNBits", "QGemm")
_CUSTOM_OPERATOR = re.compile(
    r"Node type '([^']+)' from domain '[^']*' is unknown|No registered schema for operator '([^']+)'"
    r"|\(node type: '([^']+)'\) is not specified"
)


class Onnx(ModelFormat):
    packages: ClassVar[tuple[str, ...]] = ("onnx",)
    extra = "onnxruntime"
    preload = ("onnx", "numpy.random", "opdiff.formats.onnx.builder")
    title = "ONNX"
    suffix = ".onnx"
    reads = "an .onnx file"
    reference = Target("onnx-reference", {"fallback": ""}, "onnx-reference")
    strict_reference = Target("onnx-reference")
    second_reference = Target("onnxruntime", {"no-opt": ""})
    cross_checks = (reference, second_reference)
    suite_decorator = "onnx_suite"
    writing_by_index = ("Scatter", "Unpool")

    def read(self, path: Path, scratch: Path) -> Model:
        return onnx_model.read(path)

    def from_object(self, given: Any, example: Arguments, scratch: Path) -> Model | None:
        if "onnx" not in sys.modules or not isinstance(given, onnx.ModelProto):
            return None
        if not given.graph.output:
            raise UsageError("the ModelProto has no graph with outputs")
        return onnx_model.from_proto(given)

    def external_bytes(self, model: Model) -> int:
        if not isinstance(model.content, Path) or model.format == Format.ORT:
            return 0
        places = map(external_data.place, external_data.tensors(onnx_model.outline(model)))
        return sum(length for file, _, length in places if file != model.content.resolve())

    def self_contained(self, model: Model) -> Model:
        return replace(model, content=onnx_model.in_one_message(model, "a bundle").SerializeToString())

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        proto, own = onnx_model.outline(model), model.signature()
        proto.graph.name = "main"
        onnx_model.strip_comments(proto)
        path = external_data.save(proto, folder / f"{stem}{self.suffix}")
        return as_written(model, path, [spec.tensor for spec in (*own.inputs, *own.outputs)])

    def stored_data(self, path: Path) -> Iterator[Datum]:
        return stored_data.stored_data(path)

    def side_effects(self, model: Model) -> Mapping[str, str]:
        # A file's external data is confined to its folder when it is read. Bytes have only the working one.
        if isinstance(model.content, Path) or b"location" not in model.content:
            return {}
        external = any(external_data.tensors(onnx_model.outline(model)))
        return {ON_LOADING: "its external data would be read from the working folder"} if external else {}

    def custom_operator(self, message: str) -> str | None:
        found = _CUSTOM_OPERATOR.search(message)
        return found and next(filter(None, found.groups()))

    def graph(self, model: Model, entry: str | None) -> Graph:
        from opdiff.formats.onnx.graph import OnnxGraph

        return OnnxGraph(model)

    def functions(self, model: Model) -> frozenset[Function]:
        try:
            from opdiff.formats.onnx.graph import functions
        except ModuleNotFoundError:  # Stored answers can be judged without the framework.
            return super().functions(model)
        return functions(model)

    def quantized_operators(self, model: Model, entry: str) -> int:
        """Counts kinds of operator."""
        return sum(op.startswith(_QUANTIZING) for op in model.ops)

    def edge_steps(self, model: Model, entry: str) -> Mapping[str, Steps]:
        from opdiff.formats.onnx.edge_steps import edge_steps

        return edge_steps(model)

    def narrow_tensors(self, model: Model) -> NarrowTensors | None:
        from opdiff.formats.onnx.narrow_tensors import narrow_tensors

        return narrow_tensors(model)

    def float_equivalent(self, model: Model, entry: str) -> FloatEquivalent:
        from opdiff.formats.onnx.float_equivalent import float_equivalent

        return float_equivalent(model)

    def pack_traits(self, model: Model) -> PackTraits | None:
        return packing.traits(model)

    def merge(self, models: Sequence[Model], prefixes: Sequence[str]) -> bytes:
        return packing.merge(models, prefixes)

    @contextmanager
    def builder(self, case_id: str, params: Mapping[str, Any], seed: int) -> Iterator[Any]:
        from opdiff.formats.onnx.builder import OnnxCase

        yield OnnxCase(case_id, params["opset"])


class Ort(Onnx):
    """Only ONNX Runtime loads it. Its graph, and so any part of it, is ONNX."""

    packages = ("onnxruntime", "onnx")
    title = "ORT"
    suffix = ".ort"
    reads = "an .ort file"
    suite_decorator = ""

    def read(self, path: Path, scratch: Path) -> Model:
        return onnx_model.read_ort(path)

    def from_object(self, given: Any, example: Arguments, scratch: Path) -> None:
        return None

    def self_contained(self, model: Model) -> Model:
        return replace(model, content=model.read())

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        return ModelFormat.write(self, model, folder, stem)

    def stored_data(self, path: Path) -> Iterator[Datum]:
        return ModelFormat.stored_data(self, path)

    def side_effects(self, model: Model) -> Mapping[str, str]:
        return {}

    def pack_traits(self, model: Model) -> None:
        return None
