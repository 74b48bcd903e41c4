"""What the `case` argument of a suite's function does in any framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from opdiff.core.case import Call, Program
from opdiff.core.model import Model, Shape
from opdiff.core.tensors import Array, DType, as_array, as_dtype, is_float
from opdiff.suites.values import InputValues, Uniform, default_draw, generator, given

# What a dynamic dimension turns out to be in each call, unless the suite says.
_DYNAMIC_SIZES = (2, 5)

Dimensions = Sequence[int | str | None]


class Builder(ABC):
    def __init__(self, case_id: str) -> None:
        self.id = case_id
        self._arrays = 0

    def array(
        self, shape: Sequence[int] | None = None, dtype: Any = None, values: InputValues | None = None
    ) -> Array:
        """A NumPy array seeded from the case's id, float32 by default. Given values need no shape."""
        self._arrays += 1
        return self._draw(f"#{self._arrays}", shape, dtype, values)

    def _draw(self, seed: str, shape: Sequence[int] | None, dtype: Any, values: InputValues | None) -> Array:
        if values is not None and not callable(values):
            array = given(values, None if dtype is None else as_dtype(dtype))
            return array if shape is None else array.reshape(tuple(shape))
        if shape is None:
            raise TypeError("give a shape, or the values themselves")
        resolved = as_dtype("float32" if dtype is None else dtype)
        draw = values or default_draw(resolved)
        return as_array(draw(generator(self.id, seed), tuple(shape), resolved)).astype(resolved, copy=False)

    def build(self, function: Callable[[Any], Any]) -> Program:
        """`function` is the suite's, with the case's parameters bound."""
        return self.finish(function(self))

    @abstractmethod
    def finish(self, returned: Any) -> Program: ...


class GraphBuilder(Builder):
    """For a case that is one graph, called once for each of its inputs' shapes."""

    def __init__(self, case_id: str) -> None:
        super().__init__(case_id)
        self._inputs: dict[str, list[Array]] = {}
        self._ranges: dict[str, tuple[float, float]] = {}

    def input(
        self,
        name: str,
        shape: Dimensions | None = None,
        dtype: Any = None,
        values: InputValues | None = None,
        *,
        shapes: Sequence[Sequence[int]] = (),
        constant: bool = False,
    ) -> Any:
        """Adds an input to the graph and returns it. With `constant`, its values are folded in instead.

        A dimension that is None or a name is dynamic, and `shapes` are what the input really has, one for
        each call. With `shapes` alone, its rank is unknown.
        """
        if name in self._inputs:
            raise ValueError(f"there are two inputs named {name!r}")
        declared: Shape = None if shape is None else tuple(map(_dimension, shape))
        if shapes or values is None or callable(values):
            concrete = [tuple(each) for each in shapes] or _default_shapes(declared)
            arrays = [self._draw(f"{name}@{at}", each, dtype, values) for at, each in enumerate(concrete)]
        else:
            static = declared is not None and all(isinstance(size, int) for size in declared)
            arrays = [self._draw(name, _default_shapes(declared)[0] if static else None, dtype, values)]
            declared = arrays[0].shape if declared is None else declared
        for array in arrays:
            _require_fit(name, array.shape, declared)
        if constant:
            return self._constant(arrays[0])
        self._inputs[name] = arrays
        draw = default_draw(arrays[0].dtype) if values is None else values
        if isinstance(draw, Uniform) and is_float(arrays[0].dtype):
            self._ranges[name] = (draw.low, draw.high)
        return self._placeholder(name, declared, arrays[0].dtype)

    def constant(self, values: Any, dtype: Any = None) -> Any:
        """Folds the given values into the graph."""
        return self._constant(given(values, None if dtype is None else as_dtype(dtype)))

    def finish(self, returned: Any) -> Program:
        if returned is None:
            raise TypeError("a suite's function must return the graph's outputs")
        count = max(map(len, self._inputs.values()), default=1)
        for name, arrays in self._inputs.items():
            if len(arrays) not in (1, count):
                raise ValueError(f"input {name!r} has {len(arrays)} shapes, but another has {count}")
        calls = tuple(
            Call({name: arrays[at % len(arrays)] for name, arrays in self._inputs.items()})
            for at in range(count)
        )
        return Program(self._model(returned), calls, ranges=self._ranges)

    @abstractmethod
    def _placeholder(self, name: str, shape: Shape, dtype: DType) -> Any: ...

    @abstractmethod
    def _constant(self, array: Array) -> Any: ...

    @abstractmethod
    def _model(self, returned: Any) -> Model: ...


def _default_shapes(declared: Shape) -> list[tuple[int, ...]]:
    if declared is None:
        raise TypeError("give a shape, or shapes=[...] for an input of unknown rank")
    shapes = [tuple(size if isinstance(size, int) else fill for size in declared) for fill in _DYNAMIC_SIZES]
    return list(dict.fromkeys(shapes))


def _require_fit(name: str, shape: tuple[int, ...], declared: Shape) -> None:
    if declared is not None and not (
        len(shape) == len(declared)
        and all(not isinstance(want, int) or want == size for want, size in zip(declared, shape, strict=True))
    ):
        raise ValueError(f"input {name!r} is declared as {declared}, which {shape} does not fit")


def _dimension(size: int | str | None) -> int | str | None:
    return size if size is None or isinstance(size, str) else int(size)
