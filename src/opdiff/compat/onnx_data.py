"""ONNX models with stored answers: ONNX's own node cases, and folders in its test-data layout."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from opdiff.compat.onnx_node_tests import node_tests
from opdiff.core.case import Call, Case, CaseInfo, Program, Source
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Tolerance
from opdiff.core.model import TensorSpec
from opdiff.core.tensors import Array, Tensors, as_array, as_sequence
from opdiff.formats.names import Format
from opdiff.formats.onnx import onnx_model
from opdiff.frameworks import lazy

onnx = lazy("onnx")

BACKEND_SUITE = "onnx-backend"
_DATA_SETS = "test_data_set*"


class _Thresholds(msgspec.Struct):
    """A folder's `data.json`, with the defaults of ONNX's runner."""

    rtol: float = 1e-3
    atol: float = 1e-7


def load_backend(source: Source) -> Iterator[Case]:
    for test in node_tests():
        info = CaseInfo(
            id=test.name,
            suite=BACKEND_SUITE,
            formats=(Format.ONNX,),
            ops=tuple(sorted({node.op_type for node in test.model.graph.node})),
            upstream=Tolerance(test.rtol, test.atol),
            has_answers=True,
        )
        yield Case(info, partial(_build_node_test, test))


def _build_node_test(test: Any) -> Program:
    model = onnx_model.from_proto(test.model)
    graph = test.model.graph
    calls = (
        Call(_by_name(graph.input, inputs), expected=_by_name(graph.output, outputs))
        for inputs, outputs in test.data_sets
    )
    return Program(model, tuple(calls))


def _by_name(declared: Sequence[Any], values: Sequence[Any]) -> Tensors:
    return {each.name: _held(value) for each, value in zip(declared, values, strict=True)}


def _held(value: Any) -> Array:
    if value is None:
        return np.array(None, object)
    if isinstance(value, list):
        return as_sequence([_held(item) for item in value])
    return as_array(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)


def is_test_data(path: Path, *, among_others: bool = False) -> bool:
    """Whether the folder holds data sets or, beside other such folders, a model that has lost its own."""
    return path.is_dir() and (bool(_data_sets(path)) or (among_others and (path / "model.onnx").exists()))


def load_folder(source: Source) -> Iterator[Case]:
    """One case, with a call for each data set."""
    folder = Path(source.location)
    model_file = _model_file(folder)
    data_sets = [(_numbered(each, "input"), _numbered(each, "output")) for each in _all_data_sets(folder)]
    suite = folder.resolve().parent.name
    info = CaseInfo(
        # Collections keep a folder of the same name for each opset.
        id=f"{suite}/{folder.resolve().name}",
        suite=suite,
        formats=(Format.ONNX,),
        upstream=_upstream_tolerance(folder / "data.json"),
        has_answers=True,
    )
    yield Case(info, partial(_build_folder, model_file, data_sets))


def _model_file(folder: Path) -> Path:
    models = sorted(folder.glob("*.onnx"))
    if not models:
        raise UsageError(f"{folder} holds data sets but no .onnx file")
    if len(models) == 1:
        return models[0]
    if folder / "model.onnx" not in models:
        raise UsageError(f"{folder} holds {len(models)} .onnx files; name the one to test model.onnx")
    return folder / "model.onnx"


def _data_sets(folder: Path) -> list[Path]:
    found = (each for each in folder.glob(_DATA_SETS) if each.is_dir())
    return sorted(found, key=lambda each: (len(each.name), each.name))


def _all_data_sets(folder: Path) -> list[Path]:
    found = _data_sets(folder)
    if not found:
        raise UsageError(f"{folder} holds a model but no test_data_set_0")
    numbers = [int(digits[0]) for each in found if (digits := re.search(r"\d+$", each.name))]
    if sorted(numbers) != list(range(len(numbers))):
        raise UsageError(f"{folder}: its data sets are not numbered from 0 without a gap")
    return found


def _numbered(data_set: Path, role: str) -> list[Path]:
    present = {each.name for each in data_set.iterdir() if re.fullmatch(rf"{role}_\d+\.pb", each.name)}
    files = [data_set / f"{role}_{index}.pb" for index in range(len(present))]
    if missing := next((file for file in files if file.name not in present), None):
        raise UsageError(f"{missing} is missing")
    return files


def _upstream_tolerance(path: Path) -> Tolerance:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else "{}"
        thresholds = msgspec.json.decode(text, type=_Thresholds)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    return Tolerance(thresholds.rtol, thresholds.atol)


def _build_folder(model_file: Path, data_sets: Sequence[tuple[list[Path], list[Path]]]) -> Program:
    model = onnx_model.read(model_file)
    signature = model.signature()
    calls = (
        Call(
            _read_values(inputs, signature.inputs, f"{model_file} takes"),
            expected=_read_values(outputs, signature.outputs, f"{model_file} gives"),
        )
        for inputs, outputs in data_sets
    )
    return Program(model, tuple(calls))


def _read_values(files: Sequence[Path], specs: Sequence[TensorSpec], subject: str) -> Mapping[str, Array]:
    """Files go by the names stored in them if those are the model's, and otherwise by their numbers."""
    if len(files) != len(specs):
        raise UsageError(f"{subject} {len(specs)} values, but a data set has files for {len(files)}")
    stored = [_read_value(file, spec.kind) for file, spec in zip(files, specs, strict=True)]
    if {name for name, _ in stored} == {spec.name for spec in specs}:
        return dict(stored)
    return {spec.name: value for spec, (_, value) in zip(specs, stored, strict=True)}


def _read_value(path: Path, kind: str) -> tuple[str, Array]:
    proto, unpack = {
        "tensor": (onnx.TensorProto(), onnx.numpy_helper.to_array),
        "sequence": (onnx.SequenceProto(), _unpack_sequence),
        "optional": (onnx.OptionalProto(), onnx.numpy_helper.to_optional),
    }[kind]
    try:
        proto.ParseFromString(path.read_bytes())
        return proto.name, _held(unpack(proto, str(path.parent)))
    except Exception as error:  # Protobuf, ONNX and NumPy each have their own for a damaged file.
        raise UsageError(f"cannot read {path} as an ONNX {kind}: {error}") from error


def _unpack_sequence(proto: Any, folder: str) -> Any:
    # An empty sequence may be stored without an element type, which ONNX refuses to read.
    return onnx.numpy_helper.to_list(proto, folder) if proto.elem_type else []
