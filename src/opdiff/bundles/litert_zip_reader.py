"""Reads a zip in the format of LiteRT's test generator."""

import functools
import posixpath
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opdiff.bundles import driver_text
from opdiff.bundles.archive import Archive
from opdiff.bundles.litert_zip_writer import MANIFEST
from opdiff.compat.litert.options import upstream_tolerance
from opdiff.core.case import Call, Case, CaseInfo, Program
from opdiff.core.errors import UsageError
from opdiff.core.model import Format, Model, TensorSpec
from opdiff.core.tensors import Tensors
from opdiff.engine.expect import with_rounding
from opdiff.formats import tflite_model
from opdiff.formats.tflite_usage import Usage
from opdiff.judge.tolerance import fixed


def cases(archive: Archive) -> Iterator[Case]:
    for line in archive.read(MANIFEST).decode("utf-8-sig").splitlines():
        if not line.strip():
            continue
        path, _, label = line.strip().partition(" ")
        if f"{path}_tests.txt" not in archive.names:
            raise UsageError(f"{archive.path} lacks the file {path}_tests.txt")
        name = posixpath.basename(label or path)
        info = CaseInfo(
            id=name,
            suite=archive.path.stem,
            formats=(Format.TFLITE,),
            upstream=upstream_tolerance({"fully_quantize": re.search(r"_quantize=True", name)}),
            made_for="litert",
            has_answers=True,
        )
        yield Case(info, functools.partial(_program, archive, path))


def _program(archive: Archive, path: str) -> Program:
    try:
        model_file, invocations = driver_text.parse_tests(
            archive.read(f"{path}_tests.txt").decode("utf-8-sig")
        )
        model = tflite_model.from_bytes(archive.read(posixpath.join(posixpath.dirname(path), model_file)))
        signature = model.signature()
        calls = tuple(
            Call(
                _tensors(each.input, each.input_shapes, signature.inputs),
                signature.name,
                expected=_tensors(each.output, each.output_shape, signature.outputs),
            )
            for each in invocations
        )
    except (ValueError, OverflowError, struct.error) as error:
        raise UsageError(f"{archive.path} is damaged: {path}: {error}") from error
    return Program(model, tuple(_with_expectations(model, call) for call in calls), against=(model,))


def _with_expectations(model: Model, call: Call) -> Call:
    """The zip has no budgets and its values are rounded to nine places, so the driver's thresholds judge.

    Right kernels exceed the driver's thresholds for quantized models, so there the real scales count.
    """
    assert call.expected is not None
    expected = fixed(call.expected, upstream_tolerance({}), "the driver's thresholds")
    signature = model.signature()
    # Integer answers come from the quantized model itself, and not from the float one.
    if not Usage(model).quantized_interface(signature):
        expected = with_rounding(model, call, expected)
    return replace(call, expectations=expected)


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
