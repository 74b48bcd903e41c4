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
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.frameworks import threads

INPUT_TYPES = {
    Format.STABLEHLO: "stablehlo",
    Format.TORCH_MLIR: "onnx",
    Format.ATEN_MLIR: "torch",
    Format.TOSA: "tosa",
}
# Only models without float64 are demoted: their lowering makes float64 scalars that cannot compile otherwise.
DEMOTE = "--iree-input-demote-f64-to-f32"
FLOAT64_TENSOR = rb"[x,<]f64>"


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

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        search = f"re.search({FLOAT64_TENSOR!r}, Path(source).read_bytes())"
        return [
            """
            import re
            from iree.compiler.tools.binaries import find_tool
            """,
            f"has_float64 = {_declares_float64(model) or search}",
            "\n".join(["flags = [", *(f"    {flag!r}," for flag in _flags(model, settings)), "]"]),
            f"""
            flags.append("{DEMOTE}=" + ("false" if has_float64 else "true"))
            subprocess.run([find_tool("iree-compile"), source, *flags, "-o", result], check=True)
            """,
        ]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        command = [str(_compiler()), "-", *_flags(model, settings)]
        has_float64 = _declares_float64(model) or re.search(FLOAT64_TENSOR, model.read())
        command.append(f"{DEMOTE}={str(not has_float64).lower()}")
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


def _declares_float64(model: Model) -> bool:
    specs = [spec for signature in model.signatures for spec in (*signature.inputs, *signature.outputs)]
    return any(spec.dtype == "float64" for spec in specs)


def _flags(model: Model, settings: Mapping[str, str]) -> list[str]:
    return [
        f"--iree-input-type={INPUT_TYPES[Format(model.format)]}",
        "--iree-hal-target-device=local",
        f"--iree-hal-local-target-device-backends={settings['backend']}",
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
