"""An ONNX file without the bytes of its large initializers, which parsing would copy twice."""

import mmap
from collections.abc import Iterator
from pathlib import Path

# The numbers of ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9
LEAST_BYTES = 1 << 16
_SIZED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def without_large_data(path: Path) -> tuple[bytes, dict[int, tuple[int, int]]]:
    """The message, and the offset and length of the data that each initializer lost, by its position.

    Raises ValueError or IndexError for a file that is no message.
    """
    places: dict[int, tuple[int, int]] = {}
    count = 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def copied(start: int, end: int, way: tuple[int, ...]) -> bytes:
            nonlocal count
            parts = []
            for number, first, content, last in _fields(data, start, end):
                count += number == way[0] == INITIALIZER
                if number != way[0] or last - content < LEAST_BYTES * (number != GRAPH):
                    parts.append(data[first:last])
                elif len(way) == 1:
                    places[count - 1] = content, last - content
                else:
                    inner = copied(content, last, way[1:])
                    parts += [_varint(number << 3 | _SIZED), _varint(len(inner)), inner]
            return b"".join(parts)

        return copied(0, len(data), (GRAPH, INITIALIZER, RAW_DATA)), places


def _fields(data: mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's number, or 0 unless it has a length, and where it starts, its content starts and it ends."""
    while at < end:
        first, (tag, at) = at, _number(data, at)
        kind, size = tag & 7, _FIXED_WIDTHS.get(tag & 7, 0)
        if kind in (0, _SIZED):
            value, at = _number(data, at)
            size = value if kind == _SIZED else 0
        if at + size > end or not (size or kind in (0, _SIZED)) or tag < 8:
            raise ValueError("a field is cut short, or of no known kind")
        yield tag >> 3 if kind == _SIZED else 0, first, at, at + size
        at += size


def _number(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("a number has no end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
