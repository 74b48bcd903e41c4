"""A user's model, from a file or from Python."""

import inspect
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.model import Format, Model, Signature, TensorSpec
from opdiff.core.result import Stage
from opdiff.engine import registry
from opdiff.engine.failure import one_line
from opdiff.engine.worker import announce
from opdiff.formats import graphdef, onnx_model, saved_model, tflite_model
from opdiff.formats.common import read_model_file
from opdiff.formats.tensor_files import describe
from opdiff.frameworks import lazy

keras = lazy("keras")
tf = lazy("tensorflow")

FORMATS = {
    ".onnx": Format.ONNX,
    ".tflite": Format.TFLITE,
    ".lite": Format.TFLITE,
    ".keras": Format.SAVED_MODEL,
}
KINDS = "an .onnx, .tflite or .keras file, or a SavedModel's folder"


def format_of(path: Path) -> Format:
    """The format that `read` will give, without reading. Raises UsageError unless that can be read here."""
    if not path.exists():
        raise UsageError(f"cannot read {path}: No such file or directory")
    if path.is_dir() or path.name == "saved_model.pb":
        found = Format.SAVED_MODEL
        if path.is_dir() and not (path / "saved_model.pb").is_file():
            raise UsageError(f"{path} is a folder without saved_model.pb; give {KINDS}")
    elif path.suffix.lower() in FORMATS:
        found = FORMATS[path.suffix.lower()]
    else:
        raise UsageError(f"{path} is no kind of model that opdiff reads; give {KINDS}")
    if missing := registry.what_to_install([registry.runtime(registry.REFERENCES[found])]):
        raise UsageError(f"to read {path}, run {missing[0]}")
    return found


def read(path: Path, scratch: Path) -> Model:
    """Runs in a worker. A Keras file is exported as a SavedModel to `scratch`."""
    announce(Stage.BUILD, f"reading {path}", slow=True)
    if path.suffix.lower() == ".keras" and path.is_file():
        _export(_load_keras(path), scratch, str(path))
        return saved_model.read(scratch)
    readers = {
        Format.ONNX: onnx_model.read,
        Format.TFLITE: tflite_model.read,
        Format.SAVED_MODEL: saved_model.read,
    }
    return readers[format_of(path)](path)


def _load_keras(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        read_model_file(path)
        raise UsageError(f"{path} is not a Keras file, or is cut short")
    try:
        with path.open("rb") as file:
            # Unlike the public function, this neither minds the name nor unpacks beside the user's file.
            return keras.src.saving.saving_lib.load_model(file, compile=False, safe_mode=True)
    except Exception as error:
        said = " ".join(str(each) for each in (error, error.__context__))
        if "safe_mode" in said or "unsafe_deserialization" in said:
            problem = "holds Python code (a Lambda layer), which opdiff will not run"
        elif custom := re.search(r"Could not locate (?:class|function) '([^']+)'", said):
            problem = f"uses the custom object {custom[1]}"
        else:
            raise UsageError(f"{path} is not a whole Keras model: {one_line(str(error))[:200]}") from error
        raise UsageError(
            f"{path} {problem}; if you trust it, load it yourself and pass it to opdiff.check, or export() it"
        ) from error


def _export(model: Any, folder: Path, label: str) -> None:
    try:
        if hasattr(keras.Model, "export") and isinstance(model, keras.Model):
            model.export(str(folder), format="tf_saved_model", verbose=False)
        else:
            model.save(str(folder), save_format="tf")
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UsageError(f"Keras cannot export {label}: {one_line(str(error))[:200]}") from error


def from_object(given: Any, example: Any, scratch: Path) -> Model | Path:
    """Runs in the caller's process, which has the framework loaded. `example` are its inputs, or None."""
    if "onnx" in sys.modules and isinstance(given, onnx_model.onnx.ModelProto):
        if not given.graph.output:
            raise UsageError("the ModelProto has no graph with outputs")
        return onnx_model.from_proto(given)
    if any(kind.__name__ == "Model" and "keras" in kind.__module__ for kind in type(given).__mro__):
        _export(given, scratch, "the model")
        return scratch
    if hasattr(given, "get_concrete_function"):
        return graphdef.from_function(_traced(given, example))
    if hasattr(given, "structured_input_signature"):
        return graphdef.from_function(given)
    if "tensorflow" in sys.modules and inspect.isroutine(given):
        return graphdef.from_function(_traced(tf.function(given), example))
    raise UsageError(
        f"cannot check a {type(given).__name__}; give a path, Keras model, tf.function or ModelProto"
    )


def _traced(function: Any, example: Any) -> Any:
    def spec(value: Any) -> Any:
        array = np.asarray(value)
        return tf.TensorSpec(array.shape, tf.as_dtype(array.dtype))

    if function.input_signature is not None:
        return function.get_concrete_function()
    if example is None:
        raise UsageError("a tf.function needs an input_signature, or arrays as inputs")
    if isinstance(example, Mapping):
        return function.get_concrete_function(**{name: spec(value) for name, value in example.items()})
    return function.get_concrete_function(
        *map(spec, example if isinstance(example, list | tuple) else [example])
    )


def aligned(against: Model, model: Model) -> Model:
    """The converted model under the names of the model's entry points, inputs and outputs."""
    own = {signature.name: signature for signature in against.signatures}
    pairs = [(each, own[each.name]) for each in model.signatures if each.name in own]
    return replace(
        against,
        signatures=tuple(
            Signature(
                wanted.name,
                _renamed(found.inputs, wanted.inputs, "input"),
                _renamed(found.outputs, wanted.outputs, "output"),
                found.symbol,
            )
            for wanted, found in pairs or [(model.signature(), against.signature())]
        ),
    )


def _renamed(found: Sequence[TensorSpec], wanted: Sequence[TensorSpec], role: str) -> tuple[TensorSpec, ...]:
    """By name, less what converters add to it; the rest by shape, or else by position."""

    def plain(name: str) -> str:
        return name.removeprefix("serving_default_").removesuffix(":0").casefold()

    partners: dict[TensorSpec, TensorSpec] = {}
    for key in (lambda spec: spec.name, lambda spec: plain(spec.name), _form, lambda spec: ""):
        for spec in (each for each in found if each not in partners):
            free = [each for each in wanted if key(each) == key(spec) and each not in partners.values()]
            if free:
                partners[spec] = free[0]
    # A converter may drop an input that is not used, and may add outputs.
    needed = found if role == "input" else wanted
    misfit = role == "input" and any(not _can_feed(wanted, found) for found, wanted in partners.items())
    if len(partners) < len(needed) or misfit:
        raise UsageError(
            f"--against has the {role}s {describe(found)}, but the model's are {describe(wanted)}"
        )
    return tuple(_named(spec, partners[spec]) for spec in found if spec in partners)


def _form(spec: TensorSpec) -> object:
    return spec.shape and tuple(size if isinstance(size, int) else None for size in spec.shape[1:])


def _is_quantized_edge(found: TensorSpec, wanted: TensorSpec) -> bool:
    return found.dtype in ("int8", "uint8", "int16") and wanted.dtype == "float32"


def _can_feed(wanted: TensorSpec, found: TensorSpec) -> bool:
    if found.dtype != wanted.dtype and not _is_quantized_edge(found, wanted):
        return False
    if found.shape is None or wanted.shape is None:
        return True
    return len(found.shape) == len(wanted.shape) and all(
        a == b or not isinstance(a, int) or not isinstance(b, int)
        for a, b in zip(found.shape, wanted.shape, strict=True)
    )


def _named(found: TensorSpec, wanted: TensorSpec) -> TensorSpec:
    """A runtime turns quantized inputs and outputs into floats where the spec asks for those."""
    return replace(
        found, name=wanted.name, dtype=wanted.dtype if _is_quantized_edge(found, wanted) else found.dtype
    )
