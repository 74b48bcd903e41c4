"""What a TFLite model would do besides computing."""

from typing import Any

from opdiff.core.model import Model
from opdiff.formats.tensorflow.side_effects import of_operator
from opdiff.formats.tflite import tflite_model


def side_effects(model: Model) -> dict[str, str]:
    """Only a Flex operator, which is TensorFlow's own, can have any."""
    if b"Flex" not in model.read():
        return {}
    reached = tflite_model.operators_by_entry(model).items()
    return {entry: max((_effect(*each) for each in operators), default="") for entry, operators in reached}


def _effect(name: str, operator: Any) -> str:
    op = name.removeprefix("Flex")
    attributes = b"" if operator.customOptions is None else bytes(operator.customOptions)
    names_file = op.startswith("CacheDataset") or b"file://" in attributes
    return f"{op} writes files" if names_file else of_operator(op)
