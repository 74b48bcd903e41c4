"""What the TensorFlow families share."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from opdiff.catalog import depth
from opdiff.frameworks import lazy
from opdiff.suites.grid import Grid, Params, grid

tf = lazy("tensorflow")

BOTH = (False, True)
PADDINGS = ("SAME", "VALID")
ORDINARY = grid()

Sizes: TypeAlias = tuple[int, ...]
Dimensions: TypeAlias = tuple[int | None, ...]
# Small graphs by name: the operator types in each, and the function that builds it.
Graphs: TypeAlias = Mapping[str, tuple[str, Callable[..., Any]]]


def apply(op: str, *operands: Any, **attributes: Any) -> Any:
    """Adds exactly that operator, where TensorFlow's Python API might choose another or none."""
    function = getattr(tf.raw_ops, op)
    return function(**inspect.signature(function).bind(*operands, **attributes).arguments)


def ops_in(graphs: Graphs) -> Callable[[Params], list[str]]:
    """For the `ops` of a suite whose parameter `graph` names one of these."""
    return lambda params: graphs[params["graph"]][0].split()


def one_at_a_time(**axes: Iterable[Any]) -> Grid:
    """Each value of each parameter, with all the others at their defaults."""
    return _rows([{name: value} for name, values in axes.items() for value in values])


def in_turn(cases: Grid, variations: Grid) -> Grid:
    """Each case with one of the variations, for those that test a runtime more than an operator."""
    return _rows([{**case, **variation} for case, variation in zip(cases, itertools.cycle(variations))])


def hard_integers(*dtypes: str) -> Grid:
    """Each `dtype` with the `values` that a signed, narrower or floating-point kernel gets wrong."""
    return _rows([{"dtype": dtype, "values": depth.hardest(dtype)} for dtype in dtypes])


def _rows(rows: list[Params]) -> Grid:
    return Grid(lambda: rows, len(rows))
