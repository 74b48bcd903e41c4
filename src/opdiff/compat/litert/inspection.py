"""A file's own checks of the converted model, which it writes as a wrapper around the conversion."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from opdiff.compat.litert.names import harness
from opdiff.compat.litert.options import ZipOfTests
from opdiff.core.model import Model
from opdiff.formats.names import Format
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

_converted: ContextVar[Model] = ContextVar("converted")


def already_converted(*args: Any, **kwargs: Any) -> tuple[bytes, str]:
    """Stands where the harness's conversion would: the flatbuffer that the engine made, and an empty log."""
    return _converted.get().read(), ""


def has_checks(grid: ZipOfTests) -> bool:
    wrapped = grid.options.tflite_convert_function is not already_converted
    return wrapped or bool(grid.options.expected_ops_in_converted_model)


def check(folder: Path, grid: ZipOfTests, parameters: dict[str, Any], model: Model) -> None:
    if model.format != Format.TFLITE:
        return
    for op in grid.options.expected_ops_in_converted_model:
        if op not in model.ops:
            raise AssertionError(f"the converted model has no {op}, only {', '.join(model.ops)}")
    signature = model.signature()
    inputs = [(spec.name, tf.TensorShape(spec.shape), tf.as_dtype(spec.dtype)) for spec in signature.inputs]
    outputs = [spec.name for spec in signature.outputs]
    token = _converted.set(model)
    try:
        with harness(folder):
            flatbuffer, log = grid.options.tflite_convert_function(
                grid.options, None, inputs, outputs, extra_convert_options=grid.extra, test_params=parameters
            )
    except Exception as error:  # The harness has no type of its own for a failed check.
        raise AssertionError(f"the file's check of the converted model failed: {error}") from error
    finally:
        _converted.reset(token)
    if flatbuffer is None:
        raise AssertionError(f"the file's check of the converted model failed: {log}")
