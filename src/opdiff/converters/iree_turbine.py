"""iree-turbine's export of a PyTorch program to the Torch dialect."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.converters.diagnostics import briefly
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.torch import pt2, script
from opdiff.frameworks import lazy

aot = lazy("iree.turbine.aot")

# In bytes. Text takes twice the room, and several copies to make.
MOST_AS_TEXT = 16 << 20


class IreeTurbine(Converter):
    packages = ("iree-turbine", "torch", "iree-base-compiler")
    extra = "torch,iree"
    preload = ("torch", "iree.turbine.aot")
    cost = 0.1
    sources = (Format.PT2,)
    produces = Format.ATEN_MLIR
    declines = (
        r"NotImplementedError|(?i:\bnot (yet )?(supported|implemented)|\bunsupported\b|\bunhandled\b)",
    )

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        lines = """
            from iree.turbine import aot
            aot.export(program.run_decompositions(aot.current_aot_decompositions())).save_mlir(result)
        """
        return [script.LOAD, lines]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        # Turbine takes this step itself for a module, but not for a program.
        program = pt2.program_of(model).run_decompositions(aot.current_aot_decompositions())
        module, written = aot.export(program).mlir_module, io.BytesIO()
        if len(model.read()) > MOST_AS_TEXT:
            module.write_bytecode(written)
        else:
            module.print(file=written, binary=True)
        signatures = (replace(model.signature(), symbol="main"),)
        return replace(model, format=Format.ATEN_MLIR, content=written.getvalue(), signatures=signatures)
