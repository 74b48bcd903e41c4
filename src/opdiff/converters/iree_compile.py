"""IREE's compiler, as a child process."""

import importlib.util
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from opdiff.converters.child import run_tool
from opdiff.core import fingerprint
from opdiff.core.model import Model
from opdiff.core.plugins import Converter
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.frameworks import threads

INPUT_TYPES = {Format.STABLEHLO: "stablehlo", Format.TORCH_MLIR: "onnx", Format.TOSA: "tosa"}


class IreeCompile(Converter):
    packages = ("iree-base-compiler",)
    extra = "iree"
    cost = 0.5
    sources = tuple(INPUT_TYPES)
    produces = Format.VMFB
    several_entries = True
    keeps_state = True
    packs = True
    declines = (
        r"failed to legalize operation",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bunimplemented\b",
    )

    def settings(self, target: Target) -> Mapping[str, str]:
        return _back_end(target)

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        command = [str(_compiler()), "-", *flags(model, settings)]
        if threads() == 1:
            command.append("--mlir-disable-threading")
        return replace(model, format=Format.VMFB, content=run_tool("iree-compile", command, model.read()))


def _back_end(target: Target) -> dict[str, str]:
    if "vmvx" in target.options:
        return {"backend": "vmvx"}
    cpu = target.options.get("cpu", "host")
    return {
        "backend": "llvm-cpu",
        "cpu": cpu,
        "processor": fingerprint.of_processor() if cpu == "host" else platform.machine(),
    }


def flags(model: Model, settings: Mapping[str, str]) -> list[str]:
    """The flags of iree-compile that decide what the model compiles to."""
    # Other models keep the default: their lowering makes float64 scalars that only demotion can compile.
    specs = [spec for signature in model.signatures for spec in (*signature.inputs, *signature.outputs)]
    has_float64 = any(spec.dtype == "float64" for spec in specs) or re.search(rb"[x,<]f64>", model.read())
    return [
        f"--iree-input-type={INPUT_TYPES[Format(model.format)]}",
        "--iree-hal-target-device=local",
        f"--iree-hal-local-target-device-backends={settings['backend']}",
        f"--iree-input-demote-f64-to-f32={str(not has_float64).lower()}",
        "--iree-input-demote-i64-to-i32=false",
        *([f"--iree-llvmcpu-target-cpu={settings['cpu']}"] if "cpu" in settings else []),
    ]


@cache
def _compiler() -> Path:
    """The native program. The script of the same name would start Python first."""
    spec = importlib.util.find_spec("iree")
    folders = spec.submodule_search_locations if spec else None
    pattern = "compiler/_mlir_libs/iree-compile*"
    return next(path for folder in folders or () for path in Path(folder).glob(pattern))
