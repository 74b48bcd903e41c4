"""`torch.onnx.export`, with dynamo."""

from collections.abc import Mapping, Sequence

from opdiff.converters.by_position import ONNX_NAMES, named_as
from opdiff.converters.diagnostics import briefly
from opdiff.core.errors import Unsupported
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.onnx import onnx_model
from opdiff.formats.torch import pt2, script
from opdiff.frameworks import lazy

torch = lazy("torch")


class TorchOnnx(Converter):
    packages = ("torch", "onnxscript", "onnx")
    extra = "torch"
    preload = (
        "torch",
        "onnx",
        "torch.onnx._internal.exporter._compat",
        "onnxscript.function_libs.torch_lib.ops",
    )
    cost = 0.9
    packs = True
    sources = (Format.PT2,)
    produces = Format.ONNX
    declines = (
        r"No ONNX function found|No decompositions registered|NotImplementedError",
        r"GuardOnDataDependentSymNode|(?i:\bnot (yet |currently )?(supported|implemented)|\bunsupported\b)",
    )

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        return [
            script.LOAD,
            "model = torch.onnx.export(program, dynamo=True, verbose=False).model_proto",
            ONNX_NAMES,
        ]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        own = model.signature()
        if complex_ones := [spec.name for spec in (*own.inputs, *own.outputs) if "complex" in spec.dtype]:
            raise Unsupported(
                f"the exporter gives a complex tensor, such as {complex_ones[0]}, another shape and type"
            )
        proto = torch.onnx.export(pt2.program_of(model), dynamo=True, verbose=False).model_proto
        inputs, outputs = ([each.name for each in side] for side in (proto.graph.input, proto.graph.output))
        return named_as(model, onnx_model.from_proto(proto), inputs, outputs)
