"""A generated graph as lines of its framework's own Python. The same text is run and saved."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from opdiff.core.tensors import Array, DType

# An array of more elements is not spelled out.
LONGEST_LITERAL = 512


@cache
def _name(dtype: DType) -> str:
    return dtype.name


@dataclass(frozen=True, eq=False)
class Tensor:
    """`path` are the operators that led to it, the nearest last. A `final` one is read by nothing."""

    name: str
    value: Array
    constant: bool = False
    path: tuple[str, ...] = ()
    final: bool = False

    def __repr__(self) -> str:
        return self.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.ndim

    @cached_property
    def dtype(self) -> str:
        return _name(self.value.dtype)

    @cached_property
    def span(self) -> tuple[float, float]:
        return (float(self.value.min()), float(self.value.max())) if self.value.size else (0, 0)


class Code(str):
    """An argument that is spelled as it stands."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Line:
    """`step` is the number of the step that wrote it. It `unpacks` a sequence of results."""

    op: str
    expression: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    step: int
    unpacks: bool = False

    def __str__(self) -> str:
        names = ", ".join(self.writes)
        return f"{f'({names},)' if self.unpacks and len(self.writes) == 1 else names} = {self.expression}"


@dataclass(frozen=True)
class Script:
    """`given` are its inputs and constants. Inputs' axes of the size `dynamic` also run one longer.

    `answers` are what the lines gave while they were drawn, for each call and output.
    """

    given: tuple[Tensor, ...]
    lines: tuple[Line, ...]
    outputs: tuple[str, ...]
    dynamic: int = 0
    params: Mapping[str, Any] = field(default_factory=dict)
    answers: tuple[Sequence[Array], ...] = ()

    @property
    def arrays(self) -> dict[str, Array]:
        return {each.name: each.value for each in self.given}

    @property
    def large(self) -> list[str]:
        return [each.name for each in self.given if each.value.size > LONGEST_LITERAL]

    def longer(self, tensor: Tensor) -> tuple[int, ...]:
        # Repeating indices that must differ would leave the result open.
        varies = self.dynamic and not (tensor.constant or tensor.final)
        return tuple(size + 1 if varies and size == self.dynamic else size for size in tensor.shape)

    def body(self, stored: Collection[str]) -> Iterator[str]:
        """Of a suite's function. The tensors in `stored` are read from `arrays`, and the rest spelled out."""
        for each in self.given:
            values = f'arrays["{each.name}"]' if each.name in stored else spelled(each.value)
            shape, more = repr(each.shape), ", constant=True" * each.constant
            if (longer := self.longer(each)) != each.shape:
                shape = repr(tuple("n" if size == self.dynamic else size for size in each.shape))
                more = f", shapes={[each.shape, longer]}"
                values = values if each.name in stored else _listed(each.value)
                values = f"lambda rng, shape, dtype: np.resize({values}, shape)"
            yield f'{each.name} = case.input("{each.name}", {shape}, "{each.dtype}", {values}{more})'
        yield from map(str, self.lines)
        yield f"return {', '.join(self.outputs)}"


def _number(value: Any) -> str:
    if isinstance(value, np.floating):
        # The shortest text that gives the same value in its own type.
        return str(value) if math.isfinite(value) else f'float("{value}")'
    return repr(value.item())


def spelled(array: Array) -> str:
    flat = array.ravel()
    if flat.size > 3 and array.dtype.kind in "fiu":
        start, step = flat[0].item(), flat[1].item() - flat[0].item()
        if np.array_equal(start + step * np.arange(flat.size), flat) and all(
            float(each * 64).is_integer() for each in (start, step)
        ):
            return f"opdiff.ascending({start}, {step})"
    return _number(flat[0]) if flat.size == 1 else _listed(flat)


def _listed(array: Array) -> str:
    return f"[{', '.join(map(_number, array.ravel()))}]"
