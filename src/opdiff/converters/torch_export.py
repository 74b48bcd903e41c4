"""`torch.export`, with which every route from PyTorch starts."""

from collections.abc import Mapping, Sequence

from opdiff.converters.diagnostics import briefly
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.torch import pt2, script


class TorchExport(Converter):
    packages = ("torch",)
    extra = "torch"
    preload = ("torch", "torch._dynamo", "torch.export.pt2_archive._package")
    cost = 0.1
    sources = (Format.TORCH,)
    produces = Format.PT2
    declines = (
        r"GuardOnDataDependentSymNode|DataDependentOutputException|DynamicOutputShapeException",
        r"Constraints violated|ConstraintViolation|UnsupportedOperatorException|NotImplementedError",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b",
    )

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        return [
            script.MAKE,
            "with torch.no_grad():\n    torch.export.save(torch.export.export(module, example), result)",
        ]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        from opdiff.formats.torch.exporting import export

        own = model.signature()
        kept = ", ".join(spec.name for spec in own.inputs if spec.is_state)
        note = f"the buffers {kept} were passed in and out, so the target's own way to keep state is untested"
        return Model(Format.PT2, pt2.save(export(model)), (own,), model.ops, notes=(note,) if kept else ())
