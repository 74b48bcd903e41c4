"""Keras models, which are checked as the SavedModels that they export."""

import re
import zipfile
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError, one_line
from opdiff.formats.common import read_model_file
from opdiff.frameworks import lazy

keras = lazy("keras")


def load(path: Path) -> Any:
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


def export(model: Any, folder: Path, label: str) -> None:
    try:
        if hasattr(keras.Model, "export") and isinstance(model, keras.Model):
            model.export(str(folder), format="tf_saved_model", verbose=False)
        else:
            model.save(str(folder), save_format="tf")
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UsageError(f"Keras cannot export {label}: {one_line(str(error))[:200]}") from error


def is_model(given: Any) -> bool:
    return any(kind.__name__ == "Model" and "keras" in kind.__module__ for kind in type(given).__mro__)
