"""Tensors kept on disk so that memory holds only those in use."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from opdiff.core.tensors import Array, DType

# BLAS is slow on unaligned operands.
ALIGNMENT = 64
# From so many bytes on, mapping costs less than reading.
MAPPED = 1 << 18


class TensorStore(Mapping[str, Array]):
    """Can be sent to another process on this machine."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._places: dict[str, tuple[int, DType, tuple[int, ...]] | Array] = {}

    def add(self, name: str, value: Array) -> None:
        if value.dtype.kind == "O" or value.size <= 1:
            self._places[name] = value
            return
        with self.path.open("ab") as file:
            file.write(bytes(-file.tell() % ALIGNMENT))
            self._places[name] = file.tell(), value.dtype, value.shape
            file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)

    def form(self, name: str) -> tuple[DType, tuple[int, ...]]:
        place = self._places[name]
        return place[1:] if isinstance(place, tuple) else (place.dtype, place.shape)

    def bytes_of(self, name: str) -> int:
        dtype, shape = self.form(name)
        return dtype.itemsize * math.prod(shape)

    def __getitem__(self, name: str) -> Array:
        place = self._places[name]
        if not isinstance(place, tuple):
            return place
        offset, dtype, shape = place
        size = self.bytes_of(name)
        if size < MAPPED:
            return np.fromfile(self.path, np.uint8, size, offset=offset).view(dtype).reshape(shape)
        return np.asarray(np.memmap(self.path, np.uint8, "c", offset, size)).view(dtype).reshape(shape)

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
