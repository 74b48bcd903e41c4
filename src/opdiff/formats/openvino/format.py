"""OpenVINO IR as a ModelFormat. It has no reference, so it is checked against the model that it came from."""

from dataclasses import replace
from pathlib import Path

from opdiff.core.graph import Graph
from opdiff.core.model import Model
from opdiff.core.model_format import ModelFormat, NarrowTensors, as_written
from opdiff.core.semantics import Function
from opdiff.formats.openvino import ir_model
from opdiff.formats.openvino.graph import IrGraph
from opdiff.formats.openvino.semantics import OPERATORS
from opdiff.frameworks import lazy

ov = lazy("openvino")

_HALVES = {"f16": "float16", "bf16": "bfloat16"}


class OpenVinoIr(ModelFormat):
    packages = ("openvino",)
    extra = "openvino"
    preload = ("openvino",)
    title = "OpenVINO IR"
    suffix = ".zip"
    reads = "OpenVINO's .xml file"
    is_folder = True

    def recognizes(self, path: Path) -> bool:
        return path.suffix.lower() == ".xml"

    def read(self, path: Path, scratch: Path) -> Model:
        return ir_model.read(path)

    def external_bytes(self, model: Model) -> int:
        weights = model.content.with_suffix(".bin") if isinstance(model.content, Path) else None
        return weights.stat().st_size if weights and weights.is_file() else 0

    def self_contained(self, model: Model) -> Model:
        with ir_model.file(model) as path:
            return replace(model, content=ir_model.zipped(path))

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        path, own = folder / f"{stem}.xml", model.signature()
        ov.save_model(ir_model.parse(model), path, compress_to_fp16=False)
        return as_written(model, path, [spec.tensor for spec in (*own.inputs, *own.outputs)])

    def graph(self, model: Model, entry: str | None) -> Graph:
        return IrGraph(model)

    def functions(self, model: Model) -> frozenset[Function]:
        return OPERATORS.functions(model.ops)

    def quantized_operators(self, model: Model, entry: str) -> int:
        """Each FakeQuantize, and each conversion of weights from 8 bits or fewer."""

        ops = ir_model.parse(model).get_ordered_ops()
        sources = (op.input_value(0) for op in ops if op.get_type_name() == "Convert")
        weights = (
            each.get_element_type() for each in sources if each.get_node().get_type_name() == "Constant"
        )
        narrow = sum(kind.bitwidth <= 8 and kind != ov.Type.boolean for kind in weights)
        return int(narrow + sum(op.get_type_name() == "FakeQuantize" for op in ops))

    def narrow_tensors(self, model: Model) -> NarrowTensors | None:
        """`save_model` stores weights in float16 unless it is told not to."""
        network = ir_model.parse(model)
        ops = (
            op
            for op in network.get_ordered_ops()
            if op.get_type_name() in ("Constant", "Parameter", "Convert")
        )
        kinds = {op.output(0).get_any_name(): op.get_output_element_type(0).get_type_name() for op in ops}
        halves = {name: _HALVES[kind] for name, kind in kinds.items() if kind in _HALVES}
        return NarrowTensors(min(halves.values()), frozenset(halves)) if halves else None
