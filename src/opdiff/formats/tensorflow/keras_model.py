"""Keras models, which are checked as SavedModels that compute what `predict` does."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError, one_line
from opdiff.formats.common import read_model_file
from opdiff.formats.tensorflow.side_effects import of_operator
from opdiff.frameworks import lazy

h5py = lazy("h5py")
keras = lazy("keras")
tf = lazy("tensorflow")
tf_keras = lazy("tf_keras")

SUFFIXES = (".keras", ".h5", ".hdf5")
_CODE = "holds Python code (a Lambda layer), which opdiff will not run"
_OWN_MODULE = re.compile(r"builtins|(tf_)?keras(\.src)?(\.(?!utils|backend|saving|datasets)\w+)*")
# The functions of TensorFlow that a Keras 2 file may name as layers: those that only compute.
_COMPUTING = re.compile(
    r"(compat\.v1\.)?((__operators__|math|nn|linalg|image|signal|strings|random|bitwise|dtypes|sparse|ragged"
    r"|quantization)\.[\w.]+|(?!load_|py_|numpy_|print|Print|\w+_files?$|decode_|import_)\w+)"
)


def load(path: Path) -> Any:
    """With the Keras that wrote it, since Keras 3 lacks some of Keras 2's layers and arguments."""
    try:
        version, config = _described(path)
        if not version.startswith(("1.", "2.")):
            return _in_keras_3(path)
        if problem := next(_hazards(config), ""):
            raise _untrusted(path, problem)
        return _in_keras_2(path)
    except UsageError:
        raise
    except Exception as error:
        said = " ".join(str(each) for each in (error, error.__context__))
        if "safe_mode" in said or "unsafe_deserialization" in said:
            raise _untrusted(path, _CODE) from error
        if custom := re.search(r"(?:Could not locate (?:class|function)|Unknown [\w ]+:) '([^']+)'", said):
            raise _untrusted(path, f"uses the custom object {custom[1]}") from error
        raise UsageError(f"{path} is not a whole Keras model: {one_line(str(error))[:200]}") from error


def _untrusted(path: Path, problem: str) -> UsageError:
    return UsageError(
        f"{path} {problem}; if you trust it, load it yourself and pass it to opdiff.check, or export() it"
    )


def _described(path: Path) -> tuple[str, Any]:
    """The version of Keras that wrote it, and its layers."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            metadata, config = (json.loads(archive.read(f"{name}.json")) for name in ("metadata", "config"))
        return metadata["keras_version"], config
    if not h5py.is_hdf5(path):
        read_model_file(path)
        raise UsageError(f"{path} is not a Keras file, or is cut short")
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise UsageError(f"{path} holds weights at most; save the whole model with model.save()")
        version = file.attrs.get("keras_version", "2.")
        return version.decode() if isinstance(version, bytes) else version, json.loads(
            file.attrs["model_config"]
        )


def _in_keras_3(path: Path) -> Any:
    # Unlike the public function, these neither mind the name nor unpack beside the user's file.
    if not zipfile.is_zipfile(path):
        from keras.src.legacy.saving.legacy_h5_format import load_model_from_hdf5

        return load_model_from_hdf5(str(path), compile=False, safe_mode=True)
    with path.open("rb") as file:
        return keras.src.saving.saving_lib.load_model(file, compile=False, safe_mode=True)


def _in_keras_2(path: Path) -> Any:
    # It goes by the name, and opens the file for writing.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, "model.keras" if zipfile.is_zipfile(path) else "model.h5"))
        return tf_keras.models.load_model(str(copy), compile=False, safe_mode=True)


def _hazards(config: Any) -> Iterator[str]:
    """Keras 2 imports and calls whatever a file names, and has no safe mode at all for .h5."""
    if isinstance(config, dict):
        kind, own = config.get("class_name"), config.get("config")
        own = own if isinstance(own, dict) else {}
        if kind in ("Lambda", "__lambda__"):
            yield _CODE
        elif kind == "TFOpLambda" and not _COMPUTING.fullmatch(str(own.get("function"))):
            yield f"calls tf.{own.get('function')}"
        elif kind == "TensorFlowOpLayer" and (effect := of_operator(own["node_def"]["op"])):
            yield f"is not loaded, since {effect}"
        elif isinstance(own.get("vocabulary"), str):
            yield "reads its vocabulary from another file"
        elif kind and not _OWN_MODULE.fullmatch(config.get("module") or "keras"):
            yield f"uses the custom object {kind}"
    for each in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _hazards(each)


def export(model: Any, folder: Path, label: str) -> None:
    try:
        if isinstance(model, keras.Model):
            # `model.export` leaves `training` unset, which augmentation layers take for True.
            archive = keras.export.ExportArchive()
            archive.track(model)
            predict = tf.autograph.experimental.do_not_convert(lambda *args: model(*args, training=False))
            archive.add_endpoint("serve", predict, _input_specs(model))
            archive.write_out(str(folder), verbose=False)
        else:
            model.save(str(folder), save_format="tf", include_optimizer=False)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UsageError(f"Keras cannot export {label}: {one_line(str(error))[:200]}") from error


def _input_specs(model: Any) -> Any:
    """With any batch size, unless a recurrent layer has a declared one: its state and its loop need that."""
    from keras.src.export.export_utils import get_input_signature

    specs = get_input_signature(model)
    if any(isinstance(each, keras.layers.RNN) for each in model._flatten_layers()):
        declared = {each.name: each.shape for each in getattr(model, "inputs", None) or ()}
        for spec in keras.tree.flatten(specs):
            spec.shape = declared.get(spec.name, spec.shape)
    return specs


def is_model(given: Any) -> bool:
    return any(kind.__name__ == "Model" and "keras" in kind.__module__ for kind in type(given).__mro__)
