"""IREE's compiler, as a child process."""

import hashlib
import importlib.util
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from opdiff.converters.child import run_tool
from opdiff.core.frameworks import threads
from opdiff.core.model import Format, Model
from opdiff.core.plugins import Converter
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors

INPUT_TYPES = {Format.STABLEHLO: "stablehlo", Format.TORCH_MLIR: "onnx", Format.TOSA: "tosa"}


class IreeCompile(Converter):
    packages = ("iree-base-compiler",)
    extra = "iree"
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
        if "vmvx" in target.options:
            return {"backend": "vmvx"}
        cpu = target.options.get("cpu", "host")
        return {
            "backend": "llvm-cpu",
            "cpu": cpu,
            "processor": _host() if cpu == "host" else platform.machine(),
        }

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        command = [str(_compiler()), "-", *flags(model.format, settings)]
        if threads() == 1:
            command.append("--mlir-disable-threading")
        return replace(model, format=Format.VMFB, content=run_tool("iree-compile", command, model.read()))


def flags(source: str, settings: Mapping[str, str]) -> list[str]:
    """The flags of iree-compile that decide what a model in this format compiles to."""
    return [
        f"--iree-input-type={INPUT_TYPES[Format(source)]}",
        "--iree-hal-target-device=local",
        f"--iree-hal-local-target-device-backends={settings['backend']}",
        "--iree-input-demote-f64-to-f32=false",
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


@cache
def _host() -> str:
    """Tells this processor from those that could not run its code."""
    features = sorted(name for name, has in np._core._multiarray_umath.__cpu_features__.items() if has)
    return f"{platform.machine()}-{hashlib.sha256(' '.join(features).encode()).hexdigest()[:12]}"
