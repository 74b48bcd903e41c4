"""`torch.onnx.export`, with dynamo."""

from collections.abc import Mapping, Sequence

from opdiff.converters.by_position import ONNX_NAMES, from_onnx, require_real
from opdiff.converters.diagnostics import briefly
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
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
        require_real(model)
        exported = torch.onnx.export(pt2.program_of(model), dynamo=True, verbose=False)
        return from_onnx(model, exported.model_proto)
