"""The nodes that onnx.reference cannot run although it raises no error."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# It runs these in a Python loop over elements, which takes minutes on a real model's tensors.
LOOPING = (
    "AveragePool",
    "ConvTranspose",
    "DeformConv",
    "GridSample",
    "LpPool",
    "MaxPool",
    "Resize",
    "RoiAlign",
)
LOOP_LIMIT = 32_768


@dataclass(frozen=True, slots=True)
class Use:
    attributes: Mapping[str, Any]
    inputs: Sequence[Any]
    opset: int

    def has_input(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None


def _flattens(use: Use) -> bool:
    """Before opset 13, Softmax and its kin flatten their input around `axis`."""
    return use.opset < 13 and use.attributes.get("axis", 1) not in (-1, use.inputs[0].ndim - 1)


def _has_ignored_settings(use: Use) -> bool:
    return use.has_input(4) or "clip" in use.attributes or bool(use.attributes.get("input_forget"))


def _passes_through_int32(use: Use) -> bool:
    """It casts to int32 before it saturates."""
    value, scale = (np.abs(np.asarray(each, np.float64)) for each in use.inputs[:2])
    return bool(value.size and scale.size and value.max() >= 2.0**31 * scale.min())


_GAPS: Mapping[str, Callable[[Use], bool]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _flattens),
    # It gives these the meaning of another version.
    "BatchNormalization": lambda use: 7 <= use.opset < 14,
    "Resize": lambda use: use.opset == 10,
    "RoiAlign": lambda use: use.opset < 16,
    # It ignores sequence lengths, clipping and, but for RNN, activations.
    "RNN": _has_ignored_settings,
    **dict.fromkeys(
        ("GRU", "LSTM"), lambda use: _has_ignored_settings(use) or "activations" in use.attributes
    ),
    # It gives each group the first one's bias.
    "ConvTranspose": lambda use: use.attributes.get("group", 1) > 1 and use.has_input(2),
    # It strips accents, and always matches stop words by case.
    "StringNormalizer": lambda use: True,
    # It wraps the position after the last around to the first.
    "SequenceInsert": lambda use: use.has_input(2) and use.inputs[2].item() == len(use.inputs[0]),
    "QuantizeLinear": _passes_through_int32,
    # It marks padding with NaN, and so skips a real one.
    "AveragePool": lambda use: bool(np.isnan(use.inputs[0]).any()),
    # It widens the result to int64.
    "ReduceSumSquare": lambda use: use.inputs[0].dtype.name in ("int32", "uint32"),
}


def is_beyond_reference(op: str, use: Use) -> bool:
    return (op in LOOPING and use.inputs[0].size > LOOP_LIMIT) or (op in _GAPS and _GAPS[op](use))
