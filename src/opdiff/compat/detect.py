"""Telling from its imports which harness a Python file was written for. The file is never run."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path

_LITERT = "opdiff.compat.litert.loader:load"
_IREE = "opdiff.compat.iree.loader:load"
_ONNX_TF = "opdiff.compat.onnx_tf.loader:load"

_LOADERS = {
    "tflite.testing.zip_test_utils": _LITERT,
    "tflite.testing.op_tests": _LITERT,
    "tensorflow.lite.testing.zip_test_utils": _LITERT,
    "tensorflow.lite.testing.op_tests": _LITERT,
    "iree.tf.support": _IREE,
    "onnx_tf": _ONNX_TF,
}


def loader_for(path: Path) -> str | None:
    """The loader of the first harness that the file imports; None if it imports none or does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None
    for name in _imported_names(tree):
        for package, loader in _LOADERS.items():
            if f"{name}.".startswith(f"{package}."):
                return loader
    return None


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
