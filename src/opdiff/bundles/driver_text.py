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
    """Text by tensor name, as the file has it. `reshaped` is whether a reshape came just before."""

    input_shapes: dict[str, str]
    reshaped: bool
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


def input_shapes(inputs: Tensors) -> dict[str, str]:
    return {name: _shape(array) for name, array in inputs.items()}


def tests_text(model_file: str, calls: Sequence[tuple[Tensors, Tensors]], stateful: bool = False) -> str:
    """Each reshape resets the model's variables, so a model with state gets only the first."""

    def pair(role: str, name: str, value: str) -> str:
        return f'  {role} {{\n    key: "{name}"\n    value: "{value}"\n  }}\n'

    # The driver takes one shape for an output, and holds every later call to it as well.
    settled: dict[str, int] = {}
    for at, (_, outputs) in enumerate(calls):
        for name, array in outputs.items():
            if not at or array.shape != calls[at - 1][1][name].shape:
                settled[name] = at
    parts = [f'load_model: "{model_file}"\n']
    for at, (inputs, outputs) in enumerate(calls):
        if not (stateful and at):
            parts += ["reshape {\n", *(pair("input", *each) for each in input_shapes(inputs).items()), "}\n"]
        parts += [
            "invoke {\n",
            *(pair("input", name, format_values(array)) for name, array in inputs.items()),
        ]
        for name, array in outputs.items():
            parts.append(pair("output", name, format_values(array)))
            if settled[name] == at:
                parts.append(pair("output_shape", name, _shape(array)))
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


def parse_inputs(text: str) -> list[dict[str, tuple[str, str]]]:
    """From `.inputs`, each call's outputs with their dtypes and shapes. Raises ValueError."""
    head, *calls = re.split(r"(?m)^inputs,\d+\n", text.replace("\r\n", "\n"))
    found = []
    for call in calls:
        count, _, rest = f"\n{call}".partition("\noutputs,")[2].partition("\n")
        outputs = re.findall(r"(?m)^name,(.*)\ndtype,(.*)\nshape,(.*)\nvalues,.*\n", rest)
        if count == str(len(outputs)):
            found.append({name: (dtype, shape) for name, dtype, shape in outputs})
    if head != f"test_cases,{len(found)}\n" or len(found) != len(calls):
        raise ValueError("its .inputs file is cut short")
    return found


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
    reshaped = False
    for name, value in _fields(_TOKEN.finditer(text)):
        if isinstance(value, str):
            model_file = value if name == "load_model" else model_file
            continue
        if name == "invoke":
            invocations.append(Invocation(dict(shapes), reshaped))
        elif name != "reshape":
            continue
        reshaped = name == "reshape"
        for role, pair in value:
            if not isinstance(pair, str) and role in ("input", "output", "output_shape"):
                held = getattr(invocations[-1], role) if name == "invoke" else shapes
                held[str(dict(pair).get("key", ""))] = str(dict(pair).get("value", ""))
    if not model_file or not invocations:
        raise ValueError("it needs a load_model line and an invoke block")
    return model_file, invocations
