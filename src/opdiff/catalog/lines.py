"""Suites whose cases are each one line of PyTorch or JAX, which is also the case's id.

A line names its inputs after `OPERANDS`. A name with sizes, such as `x(2, 3)`, has that shape, and `w(...)`
is a constant. Statements are separated by semicolons, and the last is the result.
"""

import importlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.formats.eager.builder import EagerCase
from opdiff.suites.grid import grid
from opdiff.suites.suite import Suite
from opdiff.suites.values import InputValues, uniform

# Each dividend meets each divisor, so every pair of signs occurs with and without a remainder.
_DIVIDENDS, _DIVISORS = np.meshgrid([-9, -7, -1, 0, 6, 7], [-3, -2, 2, 3, 7])


@dataclass(frozen=True)
class Operand:
    """`values` is a name in `depth`, a draw or the values themselves. Several `shapes` make it dynamic."""

    values: str | InputValues = "ordinary"
    dtype: str = "float32"
    shape: tuple[int, ...] | None = (4, 6)
    shapes: tuple[tuple[int, ...], ...] = ()


def _exactly(values: Any, dtype: str) -> Operand:
    return Operand(np.asarray(values, dtype), dtype, None)


OPERANDS = {
    **dict.fromkeys(("x", "y", "z", "w"), Operand()),
    **{name: Operand(name) for name in ("positive", "small", "wide", "offset", "zeros", "nonfinite", "huge")},
    **{name: Operand(name) for name in ("tiny", "halves", "whole", "ties", "infinite")},
    "nans": Operand("nan"),
    "others": Operand("nonfinite"),
    "lowest": Operand("all_neg_inf"),
    "scalar": Operand(shape=()),
    "empty": Operand(shape=(2, 0, 3)),
    "image": Operand(shape=(2, 4, 7, 8)),
    "signal": Operand(shape=(2, 4, 9)),
    "volume": Operand(shape=(1, 2, 4, 5, 6)),
    "cube": Operand(shape=(2, 3, 4)),
    "varying": Operand(shape=None, shapes=((3, 5), (4, 7), (2, 1))),
    "half": Operand(dtype="float16"),
    "brain": Operand(dtype="bfloat16"),
    "double": Operand(dtype="float64"),
    **dict.fromkeys(("mask", "flags"), Operand(dtype="bool")),
    **dict.fromkeys(("i", "j"), Operand(dtype="int32")),
    "few": Operand("small", "int32"),
    "long": Operand(dtype="int64"),
    "vast": Operand("beyond_53", "int64"),
    "large": Operand("beyond_24", "int32"),
    **dict.fromkeys(("byte", "octet"), Operand("top_bit", "uint8")),
    "unsigned": Operand("top_bit", "uint32"),
    "signed": Operand(dtype="int8"),
    "amount": Operand(uniform(0, 6), "int32"),
    "dividend": _exactly(_DIVIDENDS, "int32"),
    "divisor": _exactly(_DIVISORS, "int32"),
    "numerator": _exactly(_DIVIDENDS * 0.75, "float32"),
    "denominator": _exactly(_DIVISORS * 0.5, "float32"),
    # Indices into an axis of 4 or more.
    "index": _exactly([3, 0, 2], "int32"),
    "repeated": _exactly([1, 3, 1, 0, 1], "int32"),
    "backward": _exactly([-1, 0, -4], "int32"),
    "outside": _exactly([7, -9, 1, 4], "int32"),
    "places": Operand(uniform(0, 3), "int32"),
}
_NAMED = re.compile(rf"(?<![\w.\"])({'|'.join(OPERANDS)})\b(?!=[^=]|\")(?:\(([\d,]*)\))?")


def compact(line: str) -> str:
    return re.sub(r"([,;]) ", r"\1", line)


def function_of(case: EagerCase, line: str, modules: Mapping[str, str]) -> Callable[..., Any]:
    """Declares the line's inputs on the case, and returns it as a function of them."""
    names: dict[str, Any] = {alias: importlib.import_module(name) for alias, name in modules.items()}
    names |= {"inf": math.inf, "nan": math.nan}
    inputs: list[str] = []

    def declared(found: re.Match[str]) -> str:
        operand = OPERANDS[found[1]]
        shape = (
            operand.shape if found[2] is None else tuple(int(each) for each in found[2].split(",") if each)
        )
        name = "_".join([found[1], *map(str, shape or ["0d"])]) if found[2] is not None else found[1]
        values = depth.draw(operand.values) if isinstance(operand.values, str) else operand.values
        if found[1] == "w":
            names[name := f"w{len(names)}"] = case.input(name, shape, constant=True)
        elif name not in inputs:
            inputs.append(name)
            sizes = (None,) * len(operand.shapes[0]) if operand.shapes else shape
            case.input(name, sizes, operand.dtype, values, shapes=operand.shapes)
        return name

    *statements, result = _NAMED.sub(declared, line).split(";")
    exec("\n    ".join([f"def model({', '.join(inputs)}):", *statements, f"return {result}"]), names)
    function: Callable[..., Any] = names.pop("model")
    return function


@dataclass(frozen=True)
class Framework:
    """`modules` are those that its lines use, by their names there. `prefix` starts its operators' names."""

    decorator: Callable[..., Callable[..., Suite]]
    prefix: str
    modules: Mapping[str, str]

    def suite(self, name: str, *tables: Mapping[str, Iterable[str]]) -> Suite:
        """A table has lines by the operators that they test, with spaces between those."""
        ops = {
            compact(line): [self.prefix + op for op in key.split()]
            for table in tables
            for key, lines in table.items()
            for line in lines
        }

        def build(case: EagerCase, line: str) -> Callable[..., Any]:
            return function_of(case, line, self.modules)

        return self.decorator(grid(line=ops), name=name, ops=lambda params: ops[params["line"]])(build)


def each(form: str, ops: str, operands: str) -> dict[str, list[str]]:
    """`form` with each operator and each operand. "OP:NAME" is an operator with a function of that name."""
    pairs = (op.partition(":") for op in ops.split())
    table: dict[str, list[str]] = {}
    for op, _, function in pairs:
        table.setdefault(op, []).extend(form.format(function or op, operand) for operand in operands.split())
    return table
