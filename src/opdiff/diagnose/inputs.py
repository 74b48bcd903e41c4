"""Inputs for a model that came without any, and whether they test anything."""

import logging
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from opdiff.core.case import Call
from opdiff.core.errors import UsageError
from opdiff.core.graph import Graph
from opdiff.core.model import Signature, TensorSpec
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float, is_inexact, is_integer
from opdiff.diagnose.dimensions import Shapes, candidates
from opdiff.diagnose.roles import Roles, find_roles

Range = tuple[float, float]

_log = logging.getLogger(__name__)

SIZES_PER_ENTRY = 2
MOST_ELEMENTS = 2**28
# (floats, integers), tried in turn until the reference accepts them and its outputs are finite.
STYLES: tuple[tuple[Range, Range], ...] = (((-1, 1), (1, 9)), ((0.05, 1), (0, 1)), ((0.05, 1), (1, 1)))
WORDS = np.array([b"", b"a", b"two words", b"Capital", b"42", "größe".encode()], object)

VANISHED = 1e-8
SATURATED = 1e-6
# 32 units in the last place of float32, which right implementations may differ by.
UNMOVED = 2.0**-19
OTHER_DRAWS = 4
SQUASHING = (Function.SIGMOID, Function.SOFTMAX, Function.TANH, Function.HARD_SIGMOID)
KEEPING_VALUES = (Function.IDENTITY, Function.RESHAPE, Function.DEQUANTIZE_FROM_RANGE)


@dataclass(frozen=True, slots=True)
class Generated:
    """`doubt` says why one of the calls cannot tell right from wrong, if one cannot."""

    calls: tuple[Call, ...]
    ranges: Mapping[str, Range]
    doubt: str = ""


@dataclass(frozen=True, slots=True)
class _Recipe:
    signature: Signature
    shapes: Shapes
    roles: Roles
    asked: Mapping[str, Range]
    style: tuple[Range, Range] = STYLES[0]

    def draw(self, number: int = 0) -> Tensors:
        return {spec.name: self._values(spec, number) for spec in self.signature.inputs}

    def float_ranges(self) -> dict[str, Range]:
        special = self.roles.masks | self.roles.tables.keys()
        floats = (spec.name for spec in self.signature.inputs if is_float(as_dtype(spec.dtype)))
        return {name: self.asked.get(name, self.style[0]) for name in floats if name not in special}

    def _values(self, spec: TensorSpec, number: int) -> Array:
        dtype, shape = as_dtype(spec.dtype), self.shapes[spec.name]
        random = np.random.default_rng([zlib.crc32(spec.name.encode()), number, *shape])
        bounds = self.asked.get(spec.name)
        if dtype.kind == "O":
            return np.array(random.choice(WORDS, shape), object)
        if bounds is None and spec.name in self.roles.masks:
            return _mask(shape, random).astype(dtype)
        if is_inexact(dtype) and spec.name not in self.roles.tables:
            real, imaginary = (random.uniform(*(bounds or self.style[0]), shape) for _ in range(2))
            return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
        low, high = bounds or self._whole_range(spec)
        wide = np.uint64 if spec.dtype == "uint64" else np.int64
        return np.asarray(
            random.integers(math.ceil(low), math.floor(high), shape, wide, endpoint=True)
        ).astype(dtype)

    def _whole_range(self, spec: TensorSpec) -> Range:
        dtype = as_dtype(spec.dtype)
        if dtype.kind == "b":
            return 0, 1
        if self.style is not STYLES[0] and spec.name not in self.roles.tables:
            return self.style[1]
        # Floats hold every whole number up to 2 to the power of their precision.
        most = ml_dtypes.iinfo(dtype).max if is_integer(dtype) else 2 ** ml_dtypes.finfo(dtype).nmant
        if spec.name in self.roles.tables:
            return (
                self.style[1]
                if self.style is STYLES[-1]
                else (0, min(most, max(self.roles.tables[spec.name] - 1, 0)))
            )
        # Bytes are pixels or quantized values, and wider integers are mostly counts.
        return (ml_dtypes.iinfo(dtype).min, most) if dtype.itemsize == 1 else self.style[1]


def _mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Each row is ones and then padding. Of several rows, the first has no padding."""
    if not shape or not math.prod(shape):
        return np.ones(shape, bool)
    width = shape[-1]
    lengths = random.integers((width + 1) // 2, max(width - 1, 1), (*shape[:-1], 1), endpoint=True)
    if lengths.size > 1:
        lengths.flat[0] = width
    return np.arange(width) < lengths


def generate(
    signature: Signature,
    graph: Graph | None,
    run: Callable[[Tensors], Tensors],
    sizes: Sequence[Mapping[str, int]],
    ranges: Mapping[str, Range],
) -> Generated:
    """Calls of one entry point: one for each of several `sizes`, or else a few. `run` is the reference."""
    for spec in signature.inputs:
        if spec.shape is None or spec.kind == "sequence":
            what = "has no declared rank" if spec.shape is None else "is a sequence"
            raise UsageError(f"input {spec.name!r} {what}, so no values can be made for it; give --inputs")
    accepted: list[tuple[_Recipe, Tensors | None]] = []
    for fixed in sizes:
        ladder = [_recipe(signature, graph, shapes, ranges) for shapes in candidates(signature, fixed)]
        wanted = SIZES_PER_ENTRY if len(sizes) == 1 else 1
        found: list[tuple[_Recipe, Tensors | None]] = []
        for make in ladder:
            if len(found) < wanted and (tried := _first_valid(make(), run)):
                found.append(tried)
        # The engine then reports why the reference rejects them.
        accepted += found or [(ladder[0](), None)]
    doubts = (_doubt(recipe, outputs, graph, run) for recipe, outputs in accepted if outputs)
    calls = tuple(Call(recipe.draw(), signature.name) for recipe, _ in accepted)
    return Generated(calls, accepted[0][0].float_ranges(), next(filter(None, doubts), ""))


def _recipe(
    signature: Signature, graph: Graph | None, shapes: Shapes, ranges: Mapping[str, Range]
) -> Callable[[], _Recipe]:
    def make() -> _Recipe:
        for name, shape in shapes.items():
            if math.prod(shape) > MOST_ELEMENTS:
                raise UsageError(
                    f"input {name!r} would have shape {list(shape)}, over {MOST_ELEMENTS} elements"
                )
        # Index 0 is valid in every table.
        probe = {spec.name: np.zeros(shapes[spec.name], as_dtype(spec.dtype)) for spec in signature.inputs}
        return _Recipe(signature, shapes, find_roles(graph, probe), ranges)

    return make


def _first_valid(recipe: _Recipe, run: Callable[[Tensors], Tensors]) -> tuple[_Recipe, Tensors] | None:
    fallback = None
    for styled in (replace(recipe, style=style) for style in STYLES):
        try:
            outputs = run(styled.draw())
        except Exception as error:  # Each framework has its own exceptions.
            _log.info("the reference rejects floats in %s with integers in %s: %s", *styled.style, error)
            continue
        if all(np.isfinite(value).all() for value in outputs.values() if is_inexact(value.dtype)):
            return styled, outputs
        fallback = fallback or (styled, outputs)
    return fallback


def _doubt(recipe: _Recipe, outputs: Tensors, graph: Graph | None, run: Callable[[Tensors], Tensors]) -> str:
    """Empty if at least one output shows something."""
    if not recipe.signature.inputs:
        return ""
    reasons = {name: _vanishes(value) or _saturates(name, value, graph) for name, value in outputs.items()}
    for number in range(1, OTHER_DRAWS + 1):
        if all(reasons.values()):
            break
        try:
            other = run(recipe.draw(number))
        except Exception as error:
            _log.info("cannot tell whether the outputs follow the inputs, as the reference failed: %s", error)
            return ""
        if any(not reason and _moved(outputs[name], other[name]) for name, reason in reasons.items()):
            return ""
    name, reason = next(iter(reasons.items()))
    return f"on generated inputs, {name} {reason or 'never changes'}; give --inputs or a --range"


def _vanishes(value: Array) -> str:
    if not is_inexact(value.dtype) or not value.size:
        return ""
    if not np.isfinite(value).any():
        return "is NaN or infinite throughout"
    largest = float(np.abs(value).max())
    return f"vanishes (largest magnitude {largest:.2g})" if largest < VANISHED else ""


def _saturates(name: str, value: Array, graph: Graph | None) -> str:
    if graph is None or not is_float(value.dtype) or not value.size:
        return ""
    tensor = next(spec.tensor for spec in graph.signature.outputs if spec.name == name)
    for node in reversed(graph.nodes):
        if tensor not in node.outputs:
            continue
        if (function := node.semantics.function) not in KEEPING_VALUES:
            sizes = np.abs(value.astype(np.float64))
            flat = function in SQUASHING and (np.minimum(sizes, abs(sizes - 1)) < SATURATED).all()
            return f"is a saturated {node}" if flat else ""
        tensor = node.inputs[node.outputs.index(tensor)]
    return ""


def _moved(first: Array, second: Array) -> bool:
    if first.shape != second.shape or first.dtype.kind == "O":
        return str(first.tolist()) != str(second.tolist())
    if not is_inexact(first.dtype):
        return not np.array_equal(first, second)
    return not np.allclose(first.astype(complex), second.astype(complex), UNMOVED, 0, equal_nan=True)
