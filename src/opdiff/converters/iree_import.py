"""IREE's importer of ONNX models."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opdiff.converters.diagnostics import mlir_diagnostic
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.onnx import external_data, onnx_model, onnx_opsets
from opdiff.frameworks import lazy

onnx = lazy("onnx")

OLDEST_OPSET = 17
# In bytes. Text takes twice the room, and several copies to make.
MOST_WEIGHTS_AS_TEXT = 16 << 20


class IreeImportOnnx(Converter):
    packages = ("iree-base-compiler", "onnx")
    extra = "iree"
    preload = ("onnx", "iree.compiler.extras.onnx_importer")
    sources = (Format.ONNX,)
    produces = Format.TORCH_MLIR
    declines = (r"(?i)\bunsupported\b|\bnot supported|\bunhandled\b|Unknown ONNX tensor element type",)

    def prepared(self, model: Model, target: Target) -> Model:
        return replace(model, content=external_data.content(_importable(model)[0]))

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        return """
            import onnx
            from iree.compiler import ir
            from iree.compiler.extras import onnx_importer
            model = onnx.load(source)
            model.graph.name = "main"
            tensors = [each.name for each in model.graph.input]
            inputs = dict(sorted(inputs.items(), key=lambda pair: tensors.index(pair[1])))
            described = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
            module = described.create_module(context=ir.Context()).operation
            onnx_importer.NodeImporter.define_function(described.main_graph, module).import_all()
            Path(result).write_text(module.get_asm())
        """

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        signature = model.signature()
        for spec in (*signature.inputs, *signature.outputs):
            if spec.kind != "tensor" or spec.dtype == "string":
                what = spec.dtype if spec.kind == "tensor" else spec.kind
                raise Unsupported(f"IREE has no {what} inputs or outputs, such as {spec.name}")
        proto, notes = _importable(model)
        content = _imported(onnx.shape_inference.infer_shapes(proto, data_prop=True))
        signatures = (replace(signature, symbol="main"),)
        return Model(Format.TORCH_MLIR, content, signatures, model.ops, notes=notes)


def _importable(model: Model) -> tuple[Any, tuple[str, ...]]:
    proto, notes = onnx_model.outline(model), model.notes
    opset = onnx_model.opset_of(proto)
    if opset is not None and opset < OLDEST_OPSET:
        proto = onnx_opsets.raised(proto, OLDEST_OPSET)
        notes += (f"opset raised from {opset} to {OLDEST_OPSET} for IREE's importer",)
    onnx_model.keep_interface(proto, model.signature())
    proto.graph.name, proto.ir_version = "main", max(proto.ir_version, 4)
    return proto, notes


def _imported(outline: Any) -> bytes:
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    context = ir.Context()
    context.enable_multithreading(False)
    as_bytecode = external_data.size(outline) > MOST_WEIGHTS_AS_TEXT
    described = onnx_importer.ModelInfo(external_data.loaded(outline))
    module = described.create_module(context=context).operation
    onnx_importer.NodeImporter.define_function(described.main_graph, module).import_all()
    try:
        module.verify()
    except ir.MLIRError as error:
        raise ToolError(mlir_diagnostic(str(error)), str(error)) from error
    if as_bytecode:
        module.write_bytecode(written := io.BytesIO())
        return written.getvalue()
    # The locations are the nodes' names, which the compiler's errors then give.
    return str(module.get_asm(assume_verified=True, enable_debug_info=True)).encode()
