"""ONNX Runtime's own .ort files, which hold an ONNX graph after its optimizer."""

import functools
import tempfile
from pathlib import Path

from opdiff.core.errors import UsageError, one_line
from opdiff.core.model import Model
from opdiff.formats.common import read_model_file
from opdiff.frameworks import lazy

ort = lazy("onnxruntime")

IDENTIFIER = b"ORTM"


def checked(path: Path) -> Path:
    if read_model_file(path)[4:8] != IDENTIFIER:
        raise UsageError(f"{path} is not in ONNX Runtime's format")
    try:
        _as_onnx(path.read_bytes())
    except Exception as error:  # Its exceptions have no common base.
        raise UsageError(f"ONNX Runtime cannot read {path}: {one_line(str(error))[:200]}") from error
    return path


def as_onnx(model: Model) -> bytes:
    """The same nodes, as ONNX Runtime writes them out."""
    return _as_onnx(model.read())


@functools.lru_cache(maxsize=1)
def _as_onnx(content: bytes) -> bytes:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        options.optimized_model_filepath = str(path)
        ort.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=0)
        return path.read_bytes()
