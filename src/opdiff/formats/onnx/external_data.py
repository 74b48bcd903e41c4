"""Weights that an ONNX model keeps in other files, which may be links and may be too large for a message.

In an outline, large initializers stay in their files, and their `location` is an absolute path.
"""

import functools
import hashlib
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.graph import SMALL
from opdiff.core.tensors import Array, as_array
from opdiff.formats.common import external_file
from opdiff.formats.onnx import inline_data
from opdiff.frameworks import lazy

onnx = lazy("onnx")

# Protobuf serializes less than 2 GiB. The rest is room for what tools add, such as inferred shapes.
MOST_BYTES = (2 << 30) - (64 << 20)


def is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def tensors(proto: Any) -> Iterator[Any]:
    """All the external tensors of a model, at any depth."""
    training = (graph for each in proto.training_info for graph in (each.initialization, each.algorithm))
    for graph in (proto.graph, *training):
        yield from filter(is_external, _in_graph(graph))
    for function in proto.functions:
        attributes = (*function.attribute_proto, *(each for node in function.node for each in node.attribute))
        yield from filter(is_external, _in_attributes(attributes))


def _in_graph(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    yield from (part for each in graph.sparse_initializer for part in (each.values, each.indices))
    yield from _in_attributes(each for node in graph.node for each in node.attribute)


def _in_attributes(attributes: Iterable[Any]) -> Iterator[Any]:
    for attribute in attributes:
        for field, value in attribute.ListFields():
            for each in () if field.message_type is None else value if field.name.endswith("s") else [value]:
                if field.name in ("t", "tensors"):
                    yield each
                elif field.name in ("g", "graphs"):
                    yield from _in_graph(each)
                elif field.name.startswith("sparse_tensor"):
                    yield from (each.values, each.indices)


def place(tensor: Any) -> tuple[Path, int, int]:
    """The file, offset and length of an outline's tensor."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    return Path(fields["location"]), int(fields["offset"]), int(fields["length"])


def _set_place(tensor: Any, file: Path | str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    for key, value in (("location", file), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def read_outline(path: Path) -> Any:
    """Raises UsageError for missing data. Large initializers within the file count as external too."""
    content, places = inline_data.without_large_data(path)
    proto = onnx.load_from_string(content)
    _locate(proto, path)
    for at, (offset, length) in places.items():
        proto.graph.initializer[at].data_location = onnx.TensorProto.EXTERNAL
        _set_place(proto.graph.initializer[at], path.resolve(), offset, length)
    return proto


def _locate(proto: Any, path: Path) -> None:
    for tensor in tensors(proto):
        fields = {entry.key: entry.value for entry in tensor.external_data}
        extent = [fields.get(key) or "0" for key in ("offset", "length")]
        if not all(map(str.isdecimal, extent)):
            raise UsageError(
                f"{path} is damaged: the place of {tensor.name!r} in its external data is no number"
            )
        offset, length = map(int, extent)
        file = external_file(path, fields.get("location", ""), offset + length)
        _set_place(tensor, file, offset, length or file.stat().st_size - offset)
    # Shape inference reads the small ones, and kernels read those within nodes.
    large = [each for each in proto.graph.initializer if is_external(each) and math.prod(each.dims) > SMALL]
    kept = set(map(id, large))
    for tensor in [each for each in tensors(proto) if id(each) not in kept]:
        _load(tensor)


def _load(tensor: Any) -> None:
    file, offset, length = place(tensor)
    with file.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(length)
    tensor.ClearField("data_location")
    del tensor.external_data[:]


def loaded(outline: Any) -> Any:
    """The same message, with all its weights in it."""
    for tensor in filter(is_external, outline.graph.initializer):
        _load(tensor)
    return outline


def has_whole_bytes(tensor: Any) -> bool:
    """Whether an outline's tensor lies in its file as NumPy would hold it."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return bool(place(tensor)[2] == math.prod(tensor.dims) * dtype.itemsize)


def array(tensor: Any) -> Array:
    """The value of any tensor of an outline. An external one is mapped, read-only."""
    if is_external(tensor) and has_whole_bytes(tensor):
        file, offset, _ = place(tensor)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        mapped = np.asarray(np.memmap(file, np.uint8, "r", offset, place(tensor)[2]))
        # NumPy is slow on unaligned elements, even in copying them.
        aligned: Array = mapped.copy() if offset % dtype.alignment else mapped
        return as_array(aligned.view(dtype).reshape(tuple(tensor.dims)))
    if is_external(tensor):
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
        _load(tensor)
    return as_array(onnx.numpy_helper.to_array(tensor))


def size(outline: Any) -> int:
    """The bytes that it leaves in other files."""
    return sum(place(each)[2] for each in outline.graph.initializer if is_external(each))


def is_too_large(outline: Any) -> bool:
    """Whether it cannot be one message."""
    return bool((apart := size(outline)) and apart + outline.ByteSize() > MOST_BYTES)


def save(outline: Any, path: Path) -> Path:
    """As one file or, if it is too large, with copies of its data files. The outline is used up."""
    if not is_too_large(outline):
        path.write_bytes(loaded(outline).SerializeToString())
        return path
    for tensor in filter(is_external, outline.graph.initializer):
        file, offset, length = place(tensor)
        copy = path.with_name(f"{hashlib.sha256(bytes(file)).hexdigest()[:16]}.data")
        if file.parent == path.parent.resolve():
            copy = file
        elif not copy.exists():
            shutil.copyfile(file, copy)
        _set_place(tensor, copy.name, offset, length)
    path.write_bytes(outline.SerializeToString())
    return path


def content(outline: Any) -> bytes | Path:
    """For a `Model`. A path lasts as long as this process. The outline is used up."""
    if not is_too_large(outline):
        return bytes(loaded(outline).SerializeToString())
    name = hashlib.sha256(outline.SerializeToString()).hexdigest()[:16]
    return save(outline, Path(_folder().name, f"{name}.onnx"))


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """One for all, so that the data is copied once."""
    return tempfile.TemporaryDirectory()
