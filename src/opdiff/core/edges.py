"""Values on their way into and out of a converted file whose inputs or outputs changed their type."""

from dataclasses import replace

import numpy as np

from opdiff.core.expectation import Answer, Expectation, Expectations
from opdiff.core.model import Signature, TensorSpec
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float, is_integer
from opdiff.frameworks import lazy

# A target's own environment may lack it.
ml_dtypes = lazy("ml_dtypes")


def inward(spec: TensorSpec, value: Array) -> Array:
    """The original's value as the file holds it. One that the file holds already stays as it is."""
    dtype, outer = as_dtype(spec.dtype), spec.outer
    if outer is None or value.dtype == dtype:
        return value
    if is_float(value.dtype) and is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)
        steps = np.rint(value.astype(np.float64) / (outer.scale or 1)) + outer.zero_point
        value = np.clip(steps, limits.min, limits.max)
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype)


def outward(spec: TensorSpec, value: Array) -> Array:
    """The file's value as the original would hold it. One of an undeclared type is left to be judged."""
    outer = spec.outer
    if outer is None or value.dtype != as_dtype(spec.dtype):
        return value
    real = value if outer.scale is None else (value.astype(np.float64) - outer.zero_point) * outer.scale
    return np.asarray(real).astype(as_dtype(outer.dtype))


def fed(signature: Signature, inputs: Tensors) -> Tensors:
    own = (spec for spec in signature.inputs if spec.outer and spec.name in inputs)
    return {**inputs, **{spec.name: inward(spec, inputs[spec.name]) for spec in own}}


def returned(signature: Signature, outputs: Tensors) -> Tensors:
    own = (spec for spec in signature.outputs if spec.outer and spec.name in outputs)
    return {**outputs, **{spec.name: outward(spec, outputs[spec.name]) for spec in own}}


def with_rounding(signature: Signature, expected: Expectations) -> Expectations:
    """With room for the cast of each float output to the file's type. A scale is the quantized budget's."""
    widened = dict(expected)
    for spec in signature.outputs:
        if spec.outer and spec.outer.scale is None and is_float(as_dtype(spec.outer.dtype)):
            widened[spec.name] = _rounded(expected[spec.name], spec)
    return widened


def _rounded(expectation: Expectation, spec: TensorSpec) -> Expectation:
    dtype = as_dtype(spec.dtype)
    if not expectation.rule.startswith(("budget", "exact")) or dtype.itemsize > expectation.value.itemsize:
        return expectation

    def widened(answer: Answer) -> Answer:
        # A cast to an integer may truncate, and one to a float rounds to the nearest.
        room = np.ones(answer.value.shape)
        if is_float(dtype):
            info, size = ml_dtypes.finfo(dtype), np.nan_to_num(abs(answer.value.astype(float)), posinf=0)
            room = np.maximum(size * float(info.eps), float(info.smallest_subnormal)) / 2
        return Answer(answer.value, np.asarray(room if answer.allowed is None else room + answer.allowed))

    first, *others = map(widened, expectation.answers)
    rule = f"budget (cast to {spec.dtype})" if expectation.rule == "exact" else expectation.rule
    return replace(expectation, allowed=first.allowed, alternatives=tuple(others), rule=rule)
