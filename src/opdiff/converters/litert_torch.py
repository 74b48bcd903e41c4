"""litert-torch, which needs an older LiteRT and so lives in an environment of its own."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from opdiff.converters.by_position import named_as
from opdiff.converters.diagnostics import briefly
from opdiff.converters.environments import LITERT_TORCH
from opdiff.core.errors import Unsupported
from opdiff.core.model import Model, TensorSpec
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tflite import tflite_model
from opdiff.formats.torch import pt2, script
from opdiff.frameworks import lazy

litert_torch = lazy("litert_torch")


class LiteRTTorch(Converter):
    cost = 0.6
    packs = True
    sources = (Format.PT2,)
    produces = Format.TFLITE
    declines = (
        r"Lowering not found|failed to legalize operation|is neither a custom op nor a flex op",
        r"NotImplementedError|(?i:\bnot (yet |currently )?(supported|implemented)|\bunsupported\b)",
    )

    def python(self, target: Target) -> str | None:
        return LITERT_TORCH.python if LITERT_TORCH.versions() else None

    def versions(self, target: Target | None = None) -> Mapping[str, str]:
        return {name: number for name, number in LITERT_TORCH.versions().items() if name == LITERT_TORCH.name}

    def missing(self, target: Target | None = None) -> list[str]:
        return [] if LITERT_TORCH.versions() else [LITERT_TORCH.setup_command]

    def settings(self, target: Target) -> Mapping[str, str]:
        return {"mode": target.quantized_mode} if target.quantized_mode else {}

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        return [
            script.LOAD,
            """
            import litert_torch
            from ai_edge_litert.interpreter import Interpreter
            litert_torch.convert(program.module(), program.example_inputs[0], enable_x64=True).export(result)
            runner = Interpreter(result).get_signature_runner()
            fed, given = runner.get_input_details(), runner.get_output_details()
            inputs = {name: fed[f"args_{at}"]["name"] for at, name in enumerate(inputs)}
            outputs = {name: given[f"output_{at}"]["name"] for at, name in enumerate(outputs)}
            """,
        ]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        if "mode" in settings:
            raise Unsupported(
                f"it has no mode {settings['mode']}; quantize the file yourself, and give it as --against"
            )
        if not all(spec.is_static for spec in model.signature().inputs):
            raise Unsupported("it keeps no dynamic dimension")
        program = pt2.program_of(model)
        module, example = program.module(check_guards=False), tuple(pt2.stand_ins(program))
        with tempfile.TemporaryDirectory() as folder:
            # By default it narrows 64-bit tensors to 32 bits, also at the model's edges.
            litert_torch.convert(module, example, enable_x64=True).export(f"{folder}/model.tflite")
            converted = tflite_model.from_bytes(Path(folder, "model.tflite").read_bytes())
        own = converted.signature()
        return named_as(model, converted, _in_order(own.inputs), _in_order(own.outputs))


def _in_order(specs: Sequence[TensorSpec]) -> list[str]:
    """Their names end in their positions."""
    return [spec.tensor for spec in sorted(specs, key=lambda spec: int(spec.name.rpartition("_")[2]))]
