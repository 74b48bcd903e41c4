"""The text that LiteRT's C++ test driver reads: `_tests.txt`, and the older `.inputs`."""

import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opdiff.core.tensors import Array, Tensors, as_dtype, dtype_name, is_float

# Quoted text has no escapes. Outside quotes, braces and colons stand alone.
_TOKEN = re.compile(r'"([^"]*)"|([{}:])|([^\s{}:"]+)')


@dataclass
class Invocation:
    """Text by tensor name, as the file has it."""

    input_shapes: dict[str, str]
    input: dict[str, str] = field(default_factory=dict)
    output: dict[str, str] = field(default_factory=dict)
    output_shape: dict[str, str] = field(default_factory=dict)


def format_values(array: Array) -> str:
    """Floats keep every bit, since the driver reads them with strtod."""
    items = array.ravel().tolist()
    if array.dtype.kind == "O":
        # LiteRT's string tensor in hex: the count, where each string starts, the end, and the bytes.
        offsets = itertools.accumulate(map(len, items), initial=4 * (len(items) + 2))
        return (struct.pack(f"<{len(items) + 2}i", len(items), *offsets) + b"".join(items)).hex()
    digits = 17 if array.dtype.name in ("float64", "complex128") else 9
    if array.dtype.kind == "c":
        return ",".join(f"{item.real:.{digits}g}{item.imag:+.{digits}g}j" for item in items)
    return ",".join(f"{item:.{digits}g}" if is_float(array.dtype) else f"{item:d}" for item in items)


def parse_values(text: str, dtype: str, shape: Sequence[int]) -> Array:
    """Raises ValueError."""
    kind = as_dtype(dtype).kind
    items: Sequence[object]
    if kind == "O":
        data = bytes.fromhex(text)
        offsets = np.frombuffer(data, "<i4", int.from_bytes(data[:4], "little") + 1, 4)
        items = [data[start:end] for start, end in itertools.pairwise(offsets)]
    elif kind == "c":
        items = [complex(each) for each in text.split(",") if each]
    elif is_float(as_dtype(dtype)):
        items = [float(each) for each in text.split(",") if each]
    else:
        # LiteRT's generator writes integers as 7.000000000.
        items = [int(each.partition(".")[0]) for each in text.split(",") if each]
    return np.array(items, as_dtype(dtype)).reshape(shape)


def parse_shape(text: str) -> list[int]:
    return [int(size) for size in text.split(",") if size]


def _shape(array: Array) -> str:
    return ",".join(map(str, array.shape))


def tests_text(model_file: str, calls: Sequence[tuple[Tensors, Tensors]]) -> str:
    def pair(role: str, name: str, value: str) -> str:
        return f'  {role} {{\n    key: "{name}"\n    value: "{value}"\n  }}\n'

    parts = [f'load_model: "{model_file}"\n']
    for inputs, outputs in calls:
        parts += [
            "reshape {\n",
            *(pair("input", name, _shape(array)) for name, array in inputs.items()),
            "}\n",
        ]
        parts += [
            "invoke {\n",
            *(pair("input", name, format_values(array)) for name, array in inputs.items()),
        ]
        for name, array in outputs.items():
            parts += [pair("output", name, format_values(array)), pair("output_shape", name, _shape(array))]
        parts.append("}\n")
    return "".join(parts)


def inputs_text(calls: Sequence[tuple[Tensors, Tensors]]) -> str:
    lines = [f"test_cases,{len(calls)}"]
    for call in calls:
        for role, tensors in zip(("inputs", "outputs"), call, strict=True):
            lines.append(f"{role},{len(tensors)}")
            for name, array in tensors.items():
                lines += [f"name,{name}", f"dtype,{dtype_name(array.dtype)}"]
                lines += [f"shape,{_shape(array)}", f"values,{format_values(array)}"]
    return "".join(f"{line}\n" for line in lines)


Fields = list[tuple[str, "str | Fields"]]


def _fields(tokens: Iterator[re.Match[str]], depth: int = 0) -> Fields:
    fields: Fields = []
    for token in tokens:
        if token[2] == "}" and depth:
            return fields
        mark = next(tokens, None)
        if token[3] and mark and mark[2] == "{" and depth < 2:
            fields.append((token[3], _fields(tokens, depth + 1)))
        elif token[3] and mark and mark[2] == ":" and (value := next(tokens, None)):
            fields.append((token[3], value[1] or value[3] or ""))
        else:
            raise ValueError(f"unexpected {token[0][:20]!r}")
    if depth:
        raise ValueError("it ends inside a block")
    return fields


def parse_tests(text: str) -> tuple[str, list[Invocation]]:
    """The model's file name and the invocations. Raises ValueError."""
    model_file, invocations = "", []
    shapes: dict[str, str] = {}
    for name, value in _fields(_TOKEN.finditer(text)):
        if isinstance(value, str):
            model_file = value if name == "load_model" else model_file
            continue
        if name == "invoke":
            invocations.append(Invocation(dict(shapes)))
        for role, pair in value:
            if not isinstance(pair, str) and role in ("input", "output", "output_shape"):
                held = getattr(invocations[-1], role) if name == "invoke" else shapes
                held[str(dict(pair).get("key", ""))] = str(dict(pair).get("value", ""))
    if not model_file or not invocations:
        raise ValueError("it needs a load_model line and an invoke block")
    return model_file, invocations
