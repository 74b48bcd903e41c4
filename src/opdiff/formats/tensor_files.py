"""Users' tensor files: .npz, .npy, .json and ONNX's .pb."""

import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.model import TensorSpec
from opdiff.core.tensors import (
    Array,
    Tensors,
    as_array,
    as_dtype,
    as_sequence,
    dtype_name,
    is_inexact,
    is_integer,
)
from opdiff.formats.onnx.tensor_file import read_tensor

SUFFIXES = (".npz", ".npy", ".json", ".pb")

# A tensor's name if it has one, and an array or, from JSON, plain values that have no dtype yet.
Entry = tuple[str | None, Any]


def describe(specs: Sequence[TensorSpec]) -> str:
    """Such as "x: float32[batch, 3], y: bool[]"."""

    def sizes(spec: TensorSpec) -> str:
        return (
            "..."
            if spec.shape is None
            else ", ".join("?" if size is None else str(size) for size in spec.shape)
        )

    return ", ".join(f"{spec.name}: {spec.dtype}[{sizes(spec)}]" for spec in specs) or "nothing"


def read_sets(
    arguments: Sequence[str], specs: Sequence[TensorSpec], role: str, *, stacked: bool = False
) -> list[Tensors]:
    """The sets of tensors in these files, each complete. `role` is "input" or "output".

    An argument is a file, NAME=FILE, or a folder in ONNX's test-data layout. Tensors without a name go by
    position. With `stacked`, a tensor may hold many samples along its first axis, and each becomes a set.
    """
    sets: list[Tensors] = []
    current: dict[str, Array] = {}
    wants = f"the model's {role}s are {describe(specs)}"
    for argument in arguments:
        for entries, whole in _groups(argument, role):
            try:
                for name, value in entries:
                    spec = _spec_for(name, specs, current)
                    current[spec.name] = _typed(value, spec)
                if whole:
                    _require_all(specs, current)
                if len(current) == len(specs):
                    ordered = {spec.name: current[spec.name] for spec in specs}
                    sets += [
                        _shaped(each, specs) for each in (_samples(ordered, specs) if stacked else [ordered])
                    ]
                    current = {}
            except _Misfit as error:
                raise UsageError(f"{argument}: {error}; {wants}") from error
    if current or not sets:
        missing = ", ".join(repr(spec.name) for spec in specs if spec.name not in current)
        raise UsageError(f"{', '.join(arguments)}: no tensor for {missing}; {wants}")
    return sets


def fitted(given: Any, specs: Sequence[TensorSpec], role: str, *, stacked: bool = False) -> list[Tensors]:
    """A set from Python: tensors by name, a list or tuple of them by position, or the only one."""
    entries: list[Entry] = [(None, given)]
    if isinstance(given, Mapping):
        entries = list(given.items())
    elif isinstance(given, list | tuple) and all(hasattr(item, "shape") for item in given):
        entries = [(None, item) for item in given]
    found: dict[str, Array] = {}
    try:
        for name, value in entries:
            spec = _spec_for(name, specs, found)
            found[spec.name] = _typed(np.asarray(value) if hasattr(value, "shape") else value, spec)
        _require_all(specs, found)
        return [_shaped(each, specs) for each in (_samples(found, specs) if stacked else [found])]
    except _Misfit as error:
        raise UsageError(f"{error}; the model's {role}s are {describe(specs)}") from error


class _Misfit(Exception):
    """The file can be read, but does not fit the model."""


def _groups(argument: str, role: str) -> Iterator[tuple[list[Entry], bool]]:
    """The tensors of an argument, and whether they must make a set without the next argument's."""
    path = Path(argument).expanduser()
    name, _, rest = argument.partition("=")
    if rest and not path.exists():
        entries = [entry for group in _read(Path(rest).expanduser()) for entry in group]
        if len(entries) != 1:
            raise UsageError(
                f"{argument}: NAME=FILE takes a file of one tensor, and this holds {len(entries)}"
            )
        yield [(name.strip(), entries[0][1])], False
    elif path.is_dir():
        files = sorted(path.glob(f"{role}_*.pb"), key=lambda file: (len(file.name), file.name))
        if not files:
            raise UsageError(f"{path} is a folder without {role}_0.pb; give a {', '.join(SUFFIXES)} file")
        yield [(None, _read(file)[0][0][1]) for file in files], True
    else:
        groups = _read(path)
        yield from ((group, len(groups) > 1) for group in groups)


def _read(path: Path) -> list[list[Entry]]:
    suffix = path.suffix.lower()
    try:
        if not path.stat().st_size:
            raise UsageError(f"{path} is empty")
        if suffix not in SUFFIXES:
            raise UsageError(f"{path}: a tensor file must be one of {', '.join(SUFFIXES)}")
        return (
            _read_json(path)
            if suffix == ".json"
            else [[read_tensor(path)] if suffix == ".pb" else _read_numpy(path)]
        )
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error


def _read_numpy(path: Path) -> list[Entry]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return [(None, loaded)]
            entries: list[Entry] = [(name, loaded[name]) for name in loaded.files]
    except PermissionError:
        raise
    except Exception as error:  # A damaged header or zip raises almost anything.
        if "Object arrays" in str(error) or ("pickled" in str(error) and _starts_as_pickle(path)):
            raise UsageError(
                f"{path} holds pickled objects, which could run code and are never loaded; "
                "save plain arrays with numpy.savez(file, name=array)"
            ) from error
        raise UsageError(f"{path} is not a NumPy file, or is cut short") from error
    if not all(isinstance(value, np.ndarray) for _, value in entries):
        raise UsageError(f"{path} is a zip of something other than NumPy arrays")
    return entries


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == b"\x80"


def _read_json(path: Path) -> list[list[Entry]]:
    """An object of tensors by name, a list of such objects, or one bare tensor."""
    try:
        # Pairs in place of a dictionary, which would hide a name that is given twice.
        content = json.loads(path.read_text(encoding="utf-8-sig"), object_pairs_hook=tuple)
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error
    several = isinstance(content, list) and content and all(isinstance(item, tuple) for item in content)
    groups: list[list[Entry]] = [
        list(item) if isinstance(item, tuple) else [(None, item)]
        for item in (content if several else [content])
    ]
    for group in groups:
        if len({name for name, _ in group}) < len(group):
            raise UsageError(f"{path} names a tensor twice")
    return groups


def _spec_for(name: str | None, specs: Sequence[TensorSpec], taken: Tensors) -> TensorSpec:
    free = [spec for spec in specs if spec.name not in taken]
    if name is not None:
        # TensorFlow's "x:0" is the tensor of the input "x".
        named = [spec for spec in specs if spec.name == name] or [
            spec
            for spec in specs
            if name.strip().removesuffix(":0") in (spec.name.removesuffix(":0"), spec.tensor)
        ]
        if named and named[0] in free:
            return named[0]
        # numpy.savez gives these names to arrays that it got without one.
        if named or not re.fullmatch(r"arr_\d+", name):
            raise _Misfit(f"{name!r} is given twice" if named else f"unknown name {name!r}")
    if not free:
        raise _Misfit("it holds too many tensors")
    return free[0]


def _require_all(specs: Sequence[TensorSpec], found: Tensors) -> None:
    if missing := [repr(spec.name) for spec in specs if spec.name not in found]:
        raise _Misfit(f"no tensor for {', '.join(missing)}")


def _typed(value: Any, spec: TensorSpec) -> Array:
    dtype = as_dtype(spec.dtype)
    if spec.kind == "sequence":
        item = TensorSpec(spec.name, spec.dtype, None, spec.tensor)
        if not isinstance(value, list) and not np.ndim(value):
            raise _Misfit(f"{spec.name!r} is no sequence")
        return as_sequence([_typed(each, item) for each in value])
    if not isinstance(value, np.ndarray):
        return _from_plain(value, spec)
    if (
        value.dtype.kind == "V"
        and not value.dtype.names
        and dtype.kind == "V"
        and value.itemsize == dtype.itemsize
    ):
        # NumPy stores bfloat16 and its kin as raw bytes.
        value = value.view(dtype)
    array = as_array(value if value.dtype.isnative else value.astype(value.dtype.newbyteorder()))
    if array.dtype != dtype:
        raise _Misfit(f"{spec.name!r} has dtype {dtype_name(array.dtype)}")
    return np.asarray(array, order="C")


def _from_plain(value: Any, spec: TensorSpec) -> Array:
    dtype = as_dtype(spec.dtype)
    try:
        items = np.array(value, object)
    except ValueError as error:
        raise _Misfit(f"{spec.name!r} is not a rectangular list") from error
    for item in items.ravel():
        if isinstance(item, list):
            raise _Misfit(f"{spec.name!r} has rows of different lengths")
        if not _holds(dtype, item):
            shown = "an object" if isinstance(item, tuple) else json.dumps(item)[:40]
            raise _Misfit(f"{spec.name!r} holds {shown}, which is no {spec.dtype}")
    if not items.size and spec.shape and spec.is_static and 0 in spec.shape:
        items = items.reshape(tuple(int(size or 0) for size in spec.shape))
    return as_array(items) if dtype.kind == "O" else np.array(items.tolist(), dtype).reshape(items.shape)


def _holds(dtype: np.dtype[Any], item: Any) -> bool:
    if dtype.kind == "O":
        return isinstance(item, str)
    if not isinstance(item, int | float):
        return False
    if is_inexact(dtype):
        return (
            not isinstance(item, bool)
            and not float(ml_dtypes.finfo(dtype).max) * (1 + 1e-7) < abs(item) < np.inf
        )
    low, high = (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max) if is_integer(dtype) else (0, 1)
    return bool(low <= item <= high and item == int(item))


def _samples(tensors: Tensors, specs: Sequence[TensorSpec]) -> list[Tensors]:
    """Samples lie along an extra first axis, or along the first axis where the model takes one at a time."""
    split: dict[str, Sequence[Array]] = {}
    for spec in specs:
        value = tensors[spec.name]
        if spec.shape is not None and value.ndim == len(spec.shape) + 1:
            split[spec.name] = [value[index, ...] for index in range(len(value))]
        elif spec.shape and value.ndim and (spec.shape[0] == 1 or not isinstance(spec.shape[0], int)):
            split[spec.name] = [value[index : index + 1] for index in range(len(value))]
        else:
            split[spec.name] = [value]
    if len(counts := {len(each) for each in split.values()}) > 1:
        raise _Misfit(
            f"its tensors hold different numbers of samples ({', '.join(map(str, sorted(counts)))})"
        )
    return [dict(zip(split, sample, strict=True)) for sample in zip(*split.values(), strict=True)]


def _shaped(tensors: Tensors, specs: Sequence[TensorSpec]) -> Tensors:
    for spec in specs:
        shape = tensors[spec.name].shape
        if spec.kind != "tensor" or spec.shape is None:
            continue
        if len(shape) != len(spec.shape) or any(
            isinstance(wanted, int) and wanted != size for wanted, size in zip(spec.shape, shape, strict=True)
        ):
            raise _Misfit(f"{spec.name!r} has shape {list(shape)}")
    return tensors


def write_npz(path: Path, tensors: Tensors) -> None:
    """As numpy.savez would, which cannot take a tensor that is named like one of its parameters."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in tensors.items():
            buffer = io.BytesIO()
            plain = value.astype(bytes) if value.dtype.kind == "O" else value
            np.save(
                buffer,
                plain if plain.dtype.isbuiltin != 2 else plain.view(f"V{plain.itemsize}"),
                allow_pickle=False,
            )
            archive.writestr(f"{name}.npy", buffer.getvalue())
