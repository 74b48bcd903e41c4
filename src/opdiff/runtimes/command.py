"""A runner of the user's own: any program that takes a model and input files, and writes output files."""

import functools
import json
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.errors import ToolCrash, ToolError, Unsupported
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import COMMAND, Lines, Option, Runtime, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, DType, Tensors, as_array, as_dtype
from opdiff.formats.names import Format
from opdiff.formats.onnx import external_data, onnx_model
from opdiff.formats.tensorflow import saved_model
from opdiff.runtimes import float_interface, iree, litert, onnxruntime
from opdiff.runtimes.float_interface import FloatInterface, with_integer_specs

# A shell, adb or ssh passes on a death by signal N as the status 128 + N.
DEATHS = {
    128 + each: each
    for each in (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL, signal.SIGSEGV)
}
PLACES = ("model", "inputs", "outputs")
PLACE = re.compile(rf"\{{({'|'.join(PLACES)})\}}")
WARNING = re.compile(r"(?i)warning:|\b(warn(ing)?|info|debug|note)[:\]]|^\W*warn|^[WI](\d{4} |/)|\[[WI]:")
ERROR = re.compile(r"(?i)error\b|\bfatal\b")


class Command(Runtime):
    formats = (Format.ONNX,)
    options = (
        Option("run", 'the program and its first arguments; "run=" may be left out', COMMAND),
        Option(
            "format",
            "the format that it loads (default: onnx)",
            "onnx|tflite|savedmodel|graphdef|stablehlo|vmfb",
        ),
        onnxruntime.OPSET,
        *litert.CONVERSION_OPTIONS,
        *iree.COMPILATION_OPTIONS,
    )

    declines = (r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bunimplemented\b",)

    def reason(self, error: Exception) -> str:
        return str(error)

    def for_target(self, target: Target) -> Runtime:
        return _loading(target.options["format"]) if "format" in target.options else self

    def script(self, model: Model, target: Target) -> Lines:
        signature = (
            with_integer_specs(model) if _has_own_io(model, target) and model.content else model
        ).signature()
        described = {spec.name: _described(spec, spec.shape) for spec in signature.outputs}
        words = _filled(shlex.split(target.options["run"]), {name: Path(f"{{{name}}}") for name in PLACES})
        copy = "shutil.copytree" if model.format == Format.SAVED_MODEL else "shutil.copyfile"
        name = "model" if model.format == Format.SAVED_MODEL else f"model{model.suffix}"
        dtypes = "np.dtype(quantized[name][0]).name if name in quantized else spec['dtype']"
        lines = f"""
            import json, re, shutil, tempfile
            scratch = tempfile.TemporaryDirectory()
            places = {{name: Path(scratch.name, name) for name in ("inputs", "outputs")}}
            for folder in places.values():
                folder.mkdir()
            places["model"] = {copy}(source, Path(scratch.name, {name!r}))
            call = {{"entry": {signature.symbol or signature.name!r}, "inputs": [], "outputs": []}}
            for at, (name, tensor) in enumerate(inputs.items()):
                x = arrays[name]
                np.save(places["inputs"] / f"{{at}}.npy", x)
                (places["inputs"] / f"{{at}}.bin").write_bytes(x.tobytes())
                dtype = "string" if x.dtype.kind == "S" else x.dtype.name
                call["inputs"].append({{"name": name, "tensor": tensor, "dtype": dtype, "shape": x.shape}})
            described = {described!r}
            for name, tensor in outputs.items():
                spec = described[name]
                dtype = {dtypes if _has_own_io(model, target) and not model.content else "spec['dtype']"}
                call["outputs"].append({{**spec, "tensor": tensor, "dtype": dtype}})
            (places["inputs"] / "call.json").write_text(json.dumps(call))
            words = [re.sub({PLACE.pattern!r}, lambda at: str(places[at[1]]), each) for each in {words!r}]
            status = subprocess.call(words, stdin=subprocess.DEVNULL, cwd={str(Path.cwd())!r})
            if status:  # A shell passes on a death by signal N as 128 + N.
                status = 128 - status if status in {[int(each) for each in DEATHS]!r} else status
                raise subprocess.CalledProcessError(status, words)
            results = {{}}
            for at, spec in enumerate(call["outputs"]):
                if (path := places["outputs"] / f"{{at}}.npy").exists():
                    results[spec["name"]] = np.load(path)
                elif (path := path.with_suffix(".bin")).exists():
                    shape = [-1 if size is None else size for size in spec["shape"]]
                    results[spec["name"]] = np.fromfile(path, spec["dtype"]).reshape(shape)
        """
        return float_interface.around([lines], model, target) if _has_own_io(model, target) else lines

    def load(self, model: Model, target: Target) -> Session:
        signature = model.signature()
        for spec in (*signature.inputs, *signature.outputs):
            if spec.kind != "tensor":
                raise Unsupported(
                    f"a command takes and returns only tensors, and {spec.name} is a {spec.kind}"
                )
        words = shlex.split(target.options["run"])
        if _has_own_io(model, target):
            return FloatInterface(_Session(with_integer_specs(model), words), model)
        return _Session(model, words)


def _has_own_io(model: Model, target: Target) -> bool:
    return model.format == Format.TFLITE and "io" in target.options


@functools.cache
def _loading(model_format: str) -> Command:
    """The runtime for the commands that load this format."""
    runtime: Command = type(Command.__name__, (Command,), {"formats": (model_format,)})()
    return runtime


class _Session(Session):
    def __init__(self, model: Model, words: list[str]) -> None:
        self.model = model
        self.words = words

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        signature = self.model.signature(entry)
        with tempfile.TemporaryDirectory() as folder:
            places = {name: Path(folder, name) for name in PLACES}
            places["model"] = _copied(self.model, places["model"])
            places["outputs"].mkdir()
            _write_inputs(places["inputs"], signature, inputs)
            _run(_filled(self.words, places))
            found = {
                spec.name: _read_output(places["outputs"], at, spec)
                for at, spec in enumerate(signature.outputs)
            }
        return {name: array for name, array in found.items() if array is not None}


def _copied(model: Model, stem: Path) -> Path:
    """A copy that is whole in itself, so that the command may move it or write over it."""
    if model.format == Format.SAVED_MODEL:
        with saved_model.folder(model) as folder:
            return Path(shutil.copytree(folder, stem, copy_function=shutil.copyfile))
    path = stem.with_suffix(model.suffix)
    if model.format == Format.ONNX and isinstance(model.content, Path):
        return external_data.save(onnx_model.outline(model), path)
    path.write_bytes(model.read())
    return path


def _filled(words: list[str], places: Mapping[str, Path]) -> list[str]:
    """With the paths in place of {model}, {inputs} and {outputs} or, if it has none of them, at its end."""
    if not any(map(PLACE.search, words)):
        return [*words, *map(str, places.values())]
    return [PLACE.sub(lambda found: str(places[found[1]]), word) for word in words]


def _run(words: list[str]) -> None:
    # Not a pipe, which a child that lives on, such as adb's server, would keep open.
    with tempfile.TemporaryFile() as printed:
        status = subprocess.call(words, stdin=subprocess.DEVNULL, stdout=printed, stderr=subprocess.STDOUT)
        printed.seek(0)
        log, name = printed.read().decode(errors="replace").strip(), Path(words[0]).name
    if status < 0 or status in DEATHS:
        raise ToolCrash(f"{name} died of {(DEATHS.get(status) or signal.Signals(-status)).name}", log)
    if status:
        reason = _reason(log)
        raise ToolError(f"{name} exited with status {status}{f': {reason}' if reason else ''}", log)


def _reason(log: str) -> str:
    """Its last error, or else its last words. Earlier lines may be about what it went on without."""
    lines = [line for line in log.splitlines() if line.strip() and not WARNING.search(line)]
    return next(reversed([line for line in lines if ERROR.search(line)] or lines), "")


def _write_inputs(folder: Path, signature: Signature, inputs: Tensors) -> None:
    folder.mkdir()
    for position, spec in enumerate(signature.inputs):
        array = inputs[spec.name]
        if array.dtype.kind == "O":
            np.save(folder / f"{position}.npy", array.astype(bytes))
            continue
        # NumPy's format has no name for bfloat16 and its kin, so they go as raw bytes.
        plain = array if _is_numpys(array.dtype) else array.view(f"V{array.itemsize}")
        np.save(folder / f"{position}.npy", np.array(plain, order="C"))
        (folder / f"{position}.bin").write_bytes(array.tobytes())
    call = {
        "entry": signature.symbol or signature.name,
        "inputs": [_described(spec, inputs[spec.name].shape) for spec in signature.inputs],
        "outputs": [_described(spec, spec.shape) for spec in signature.outputs],
    }
    (folder / "call.json").write_text(json.dumps(call, indent=1), encoding="utf-8")


def _is_numpys(dtype: DType) -> bool:
    return bool(dtype.type.__module__ == "numpy")


def _described(spec: TensorSpec, shape: Any) -> dict[str, Any]:
    sizes = None if shape is None else [size if isinstance(size, int) else None for size in shape]
    return {"name": spec.name, "tensor": spec.tensor, "dtype": spec.dtype, "shape": sizes}


def _read_output(folder: Path, position: int, spec: TensorSpec) -> Array | None:
    dtype = as_dtype(spec.dtype)
    if (path := folder / f"{position}.npy").is_file():
        try:
            array = np.load(path, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise ToolError(
                f"{path.name}, the output {spec.name}, is no plain NumPy array: {error}"
            ) from error
        is_raw = array.dtype.kind == "V" and not _is_numpys(dtype) and array.itemsize == dtype.itemsize
        return as_array(array.view(dtype) if is_raw else array.astype(array.dtype.newbyteorder("=")))
    if (path := folder / f"{position}.bin").is_file():
        return _from_raw(path, spec)
    return None


def _from_raw(path: Path, spec: TensorSpec) -> Array:
    """Raw bytes have no shape of their own, so at most one dimension may be dynamic."""
    shape = [size if isinstance(size, int) else -1 for size in spec.shape or ()]
    if spec.shape is None or shape.count(-1) > 1 or spec.dtype == "string":
        raise ToolError(
            f"the shape of the output {spec.name} cannot be told from raw bytes; write {path.stem}.npy"
        )
    try:
        return np.frombuffer(path.read_bytes(), as_dtype(spec.dtype)).reshape(shape)
    except ValueError as error:
        size = path.stat().st_size
        raise ToolError(
            f"{path.name} has {size} bytes, which make no {spec.dtype}{shape} for {spec.name}"
        ) from error
