"""OpenVINO's front ends for PyTorch and JAX, which take objects and not files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from opdiff.converters.by_position import named_as, require_real
from opdiff.converters.diagnostics import briefly
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.jax import script as jax_script
from opdiff.formats.names import Format
from opdiff.formats.openvino import ir_model
from opdiff.formats.torch import pt2, script
from opdiff.frameworks import lazy

ov = lazy("openvino")

_SAVE = """
    for side, ports in ((inputs, network.inputs), (outputs, network.outputs)):
        for name, port in zip(side, ports):
            port.get_tensor().add_names({name})
            side[name] = name
    result = result + ".xml"
    ov.save_model(network, result, compress_to_fp16=False)
"""


class _FrontEnd(Converter):
    cost = 0.1
    produces = Format.OPENVINO_IR
    declines = (
        r"No conversion rule found|No translator found",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|does(n't| not) support",
    )

    def _converted(self, model: Model, source: Any) -> Model:
        require_real(model)
        try:
            network = ov.convert_model(source)
        except ov.frontend.OpConversionFailure as error:
            summary = str(error).rpartition("Summary:")[2].strip().partition("\n")[0].strip("- ")
            reasons = dict.fromkeys(re.findall(r"(.+)\n\n?(?=-- .+ with a message|Summary:)", str(error))[1:])
            raise ToolError("; ".join([summary, *reasons]), str(error)) from error
        converted = ir_model.from_network(network)
        inputs, outputs = (
            [port.get_any_name() for port in side] for side in (network.inputs, network.outputs)
        )
        return named_as(model, converted, inputs, outputs)


class OpenVinoTorch(_FrontEnd):
    packages = ("openvino", "torch")
    extra = "torch,openvino"
    preload = ("torch", "openvino", "openvino.frontend.pytorch.fx_decoder")
    sources = (Format.PT2,)

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        convert = """
            import openvino as ov
            # A loaded program has forgotten which of its tensors share memory.
            network = ov.convert_model(torch.export.export(program.module(), *program.example_inputs))
        """
        return [script.LOAD, convert, _SAVE]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        return self._converted(model, pt2.program_of(model))


class OpenVinoJax(_FrontEnd):
    packages = ("openvino", "jax")
    extra = "jax,openvino"
    preload = ("jax", "openvino")
    sources = (Format.JAX,)
    on_request = True

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        convert = "import openvino as ov\nnetwork = ov.convert_model(jax.make_jaxpr(function)(*example))"
        return [jax_script.MAKE, convert, _SAVE]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        import jax

        from opdiff.formats.jax.live import Flat

        if not all(spec.is_static for spec in model.signature().inputs):
            raise Unsupported("its JAX front end takes no dynamic dimension")
        with Flat(model) as function:
            return self._converted(model, jax.make_jaxpr(function)(*function.specs()))
