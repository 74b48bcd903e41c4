"""Reads a zip in the format of LiteRT's test generator."""

import functools
import posixpath
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opdiff.bundles import driver_text
from opdiff.bundles.archive import Archive
from opdiff.bundles.driver_answers import dequantized_outputs
from opdiff.bundles.driver_text import Invocation
from opdiff.bundles.litert_zip_contents import TESTS, listed, text_of
from opdiff.compat.litert.options import QUANTIZED_STEPS, tolerance_of_label
from opdiff.core.case import Call, Case, CaseInfo, Program
from opdiff.core.errors import UsageError
from opdiff.core.expectation import DriverTolerance
from opdiff.core.model import Model, Steps, TensorSpec
from opdiff.core.tensors import Array, Tensors
from opdiff.engine.expect import with_rounding
from opdiff.formats.names import Format
from opdiff.formats.tflite import tflite_model
from opdiff.formats.tflite.usage import Usage
from opdiff.judge.tolerance import fixed

_RULE = "the driver's thresholds"
_FLOAT = tolerance_of_label("")


def cases(archive: Archive) -> Iterator[Case]:
    for path, label in listed(archive):
        thresholds = tolerance_of_label(label)
        info = CaseInfo(
            id=posixpath.basename(label),
            suite=archive.path.stem,
            formats=(Format.TFLITE,),
            upstream=thresholds if thresholds == _FLOAT else replace(thresholds, steps=QUANTIZED_STEPS),
            made_for="litert",
            has_answers=True,
        )
        yield Case(info, functools.partial(_program, archive, path))


def _program(archive: Archive, path: str) -> Program:
    try:
        model_file, invocations = driver_text.parse_tests(text_of(archive, f"{path}{TESTS}"))
        model = tflite_model.from_bytes(archive.read(posixpath.join(posixpath.dirname(path), model_file)))
        recorded = []
        if f"{path}.inputs" in archive.names:
            recorded = driver_text.parse_inputs(text_of(archive, f"{path}.inputs"))
        if len(invocations) < len(recorded):
            raise ValueError(f"it has {len(invocations)} of its {len(recorded)} calls")
        model = replace(model, stateful=_keeps_state(model, invocations))
        calls = tuple(_calls(model, invocations, recorded))
    except (ValueError, OverflowError, IndexError, KeyError, TypeError, struct.error) as error:
        raise UsageError(f"{archive.path} is damaged: {path}: {error}") from error
    return Program(model, calls, against=(model,))


def _keeps_state(model: Model, invocations: Sequence[Invocation]) -> bool:
    """A reshape resets the variable tensors of fused layers, but not the variables that a model assigns."""
    resets = {each.reshaped for each in invocations[1:]}
    if not model.stateful or True not in resets or "ASSIGN_VARIABLE" in model.ops:
        return model.stateful
    if False in resets:
        raise UsageError("a test that resets its state before only some of its calls cannot be replayed")
    return False


def _calls(
    model: Model, invocations: Sequence[Invocation], recorded: Sequence[Mapping[str, tuple[str, str]]]
) -> Iterator[Call]:
    """`recorded` has each call's dtypes and shapes, where the driver's own text has one shape at most."""
    signature, quantized = model.signature(), dequantized_outputs(model)
    held: dict[str, str] = {}
    for at, invocation in enumerate(invocations):
        forms = recorded[at] if at < len(recorded) else {}
        held |= invocation.output_shape
        shapes = {name: shape for name, (_, shape) in forms.items()} | held
        # Early zips of opdiff have the integers themselves, and `.inputs` says so.
        real = {name: how for name, how in quantized.items() if forms.get(name, ("",))[0] != how.dtype}
        specs = [replace(spec, dtype="float64") if spec.name in real else spec for spec in signature.outputs]
        outputs = _tensors(invocation.output, shapes, specs)
        integers = {name: _quantized(outputs[name], how) for name, how in real.items()}
        inputs = _tensors(invocation.input, invocation.input_shapes, signature.inputs)
        call = Call(inputs, signature.name, expected={**outputs, **integers})
        # The zip has no budgets and its values may be rounded to nine places, so thresholds judge it.
        expected = fixed(outputs, _FLOAT, _RULE)
        if Usage(model).quantized_interface(signature):
            # These answers come from the quantized model itself, and not from the float one.
            expected = {**expected, **fixed(integers, DriverTolerance(steps=QUANTIZED_STEPS), _RULE)}
        else:
            # Right kernels exceed the driver's thresholds for quantized models, so the real scales count.
            expected = with_rounding(model, call, expected)
        yield replace(call, expectations=expected)


def _quantized(real: Array, how: Steps) -> Array:
    limits = np.iinfo(how.dtype)
    return np.asarray(np.clip(np.rint(real / how.scale) + how.zero_point, limits.min, limits.max), how.dtype)


def _tensors(values: Mapping[str, str], shapes: Mapping[str, str], specs: Sequence[TensorSpec]) -> Tensors:
    if missing := [spec.name for spec in specs if spec.name not in values]:
        raise ValueError(f"it has no values for {missing[0]!r}")
    declared = {spec.name: ",".join(str(size or -1) for size in spec.shape or ()) for spec in specs}
    return {
        spec.name: driver_text.parse_values(
            values[spec.name], spec.dtype, driver_text.parse_shape({**declared, **shapes}[spec.name])
        )
        for spec in specs
    }
