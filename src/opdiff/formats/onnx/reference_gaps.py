"""The nodes that onnx.reference cannot run although it raises no error, and those that can be mended."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.tensors import is_integer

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
    # It marks padding with NaN, and so skips a real one.
    "AveragePool": lambda use: bool(np.isnan(use.inputs[0]).any()),
}


def is_slow(op: str, use: Use) -> bool:
    return op in LOOPING and use.inputs[0].size > LOOP_LIMIT


def is_wrong(op: str, use: Use) -> bool:
    return op in _GAPS and _GAPS[op](use)


Evaluate = Callable[[Sequence[Any]], list[Any]]


def _quantize_linear(evaluate: Evaluate, inputs: Sequence[Any]) -> list[Any]:
    """It casts to int32 before it saturates, so a larger quotient wraps around."""
    results = evaluate(inputs)
    value, scale = inputs[0], np.abs(np.asarray(inputs[1], np.float64))
    if not (is_integer(results[0].dtype) and value.size and scale.size):
        return results
    # Past 2^17 of the largest step, every integer type that it can give has saturated.
    limit = 2.0**17 * scale.max()
    if not (np.abs(value.astype(np.float64)) > limit).any():
        return results
    return evaluate([np.clip(value.astype(np.float64), -limit, limit).astype(value.dtype), *inputs[1:]])


# ONNX Runtime cannot stand in for these, since it lacks some of their types.
MENDED: Mapping[str, Callable[[Evaluate, Sequence[Any]], list[Any]]] = {
    "QuantizeLinear": _quantize_linear,
    # It widens 32-bit integers.
    "ReduceSumSquare": lambda evaluate, inputs: [np.asarray(evaluate(inputs)[0]).astype(inputs[0].dtype)],
}
