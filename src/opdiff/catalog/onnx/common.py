"""Grids and operands that the ONNX families share."""

from collections.abc import Iterator, Sequence
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.onnx.schemas import EVERY_DTYPE, stored
from opdiff.formats.onnx.builder import DEFAULT_OPSET, OnnxCase
from opdiff.suites.grid import Grid, Params

Sizes = tuple[int, ...]

# One of each width and kind, for operators whose kernels tell no more than that apart.
EACH_KIND = ("float32", "float16", "float64", "int32", "int64", "uint8", "bool", "string")


def typed(ops: Sequence[str], among: Sequence[str] = EVERY_DTYPE) -> Grid:
    """Each `op` with each `dtype` that its schema allows, and that dtype's hardest `values`."""

    def combinations() -> Iterator[Params]:
        for op in ops:
            opset, allowed = stored()[op]
            later = {} if opset == DEFAULT_OPSET else {"opset": opset}
            for dtype in among:
                if dtype in allowed:
                    yield {"op": op, "dtype": dtype, "values": depth.hardest(dtype), **later}

    return Grid(combinations, len(ops) * len(among))


def table(names: str, *rows: Sequence[Any]) -> Grid:
    """The given rows, under names separated by spaces. For parameters that only make sense together."""
    return Grid(lambda: (dict(zip(names.split(), row, strict=True)) for row in rows), len(rows))


def in_turn(**axes: Sequence[Any]) -> Grid:
    """Each value once, with shorter lists repeating. For parameters that hardly bear on each other."""
    count = max(map(len, axes.values()))
    return table(" ".join(axes), *([each[at % len(each)] for each in axes.values()] for at in range(count)))


def data(
    case: OnnxCase,
    shape: Sizes | str = (2, 3, 4),
    dtype: str = "float32",
    values: str = "ordinary",
    *,
    name: str = "x",
    constant: bool = False,
) -> Any:
    """An input with named values, whose shape is given or named."""
    extent = shape if isinstance(shape, str) else depth.Extent(shape)
    return depth.operand(case, name, extent, dtype, values, constant=constant)


def dynamic(case: OnnxCase, *shapes: Sizes, name: str = "x") -> Any:
    """An input that is dynamic where its shapes, one for each call, differ."""
    declared = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    return case.input(name, declared, shapes=shapes)


def integers(case: OnnxCase, name: str, values: Any, constant: bool = True, dtype: str = "int64") -> Any:
    """An operand that holds axes, sizes or indices. It is omitted if `values` is None."""
    return None if values is None else case.input(name, None, dtype, values, constant=constant)


def weights(case: OnnxCase, *shape: int, dtype: str = "float32", values: str = "ordinary") -> Any:
    return case.constant(case.array(shape, dtype, depth.draw(values)))
