"""Further calls of a model that came with an example, for what tracing may have frozen.

Every model gets a few with other values and, where an axis is dynamic, other sizes. Bolder ones are tried
too, and kept only if the model runs other operators on them. A call counts only if the reference accepts it,
and gives NaN or infinity only in outputs where the example does.
"""

import itertools
import logging
import math
import re
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from opdiff.core.graph import Graph
from opdiff.core.model import Signature, TensorSpec
from opdiff.core.tensors import Array, Tensors, is_float, is_inexact
from opdiff.diagnose.generation.dimensions import Sizes, dimension_names

_log = logging.getLogger(__name__)

MOST_PATHS = 8
# So many distinct values tell their distribution.
ENOUGH = 64
# In search of another path, an input may grow to so many elements.
MOST_ELEMENTS = 1 << 20
# In units of the example's largest magnitude.
_BOLD = (
    (0.01, 1),
    (-1, -0.01),
    (-10, 10),
    (1, 10),
    (-10, -1),
    (-0.01, 0.01),
    (10, 1000),
    (-1000, -10),
    (0, 0),
)
# A model that is costly to run is tried on so many of those.
COSTLY_RANGES = 3
_LINEAR = re.compile(r"(?:(\d+)\*)?([A-Za-z_]\w*)(?: ?([-+]) ?(\d+))?")

Draw = Callable[[str, Array, np.random.Generator], Array]


@dataclass(frozen=True, slots=True)
class Variation:
    """`how` says in words how it differs from the example."""

    inputs: Tensors
    how: str


@dataclass(frozen=True)
class Variations:
    """`run` raises for inputs that the reference rejects. `graph` gives what runs on some, if known.

    A model that is `calibrated` need not be right on noise, so it gets drawn values only for another path.
    """

    signature: Signature
    example: Tensors
    run: Callable[[Tensors], Tensors]
    graph: Callable[[Tensors], Graph | None]
    ranges: Mapping[str, tuple[float, float]]
    calibrated: bool = False

    def made(self, asked: Sequence[Sizes]) -> tuple[list[Variation], list[str]]:
        """With notes on what stays untested. `asked` are the sizes that the user chose, if any."""
        right, notes = self.run(self.example), []

        def first(candidates: Iterator[Variation]) -> list[Variation]:
            return list(itertools.islice((each for each in candidates if self._is_valid(each, right)), 1))

        found = [] if self.calibrated else first(self._with_values(_alike, "other values"))
        if not found and any(not spec.is_state for spec in self.signature.inputs):
            why = "the model is quantized for data of its own" if self.calibrated else "it accepted none"
            notes.append(f"no values were drawn in place of the example's, since {why}")
        if found and any(not ((value < 0).any() and (value > 0).any()) for value in self._floats()):
            found += first(self._with_values(_within(-1, 1), "values of both signs"))
        for group in [[each] for each in asked] if any(asked) else self._other_sizes():
            accepted = first(filter(None, map(self._resized, group)))
            found += accepted
            notes += [f"the model rejects {_spelled(group[0])}"] if any(asked) and not accepted else []
        notes += self._unvaried(found)
        return [*found, *self._on_other_paths(found, right, not any(asked))], notes

    def _floats(self) -> Iterator[Array]:
        own = (self.example[spec.name] for spec in self.signature.inputs if not spec.is_state)
        return (value for value in own if is_float(value.dtype) and value.size)

    def _is_valid(self, variation: Variation, right: Tensors) -> bool:
        try:
            outputs = self.run(variation.inputs)
        except Exception as error:  # A user's code may raise anything.
            _log.info("the reference rejects %s: %s", variation.how, error)
            return False
        return all(_is_finite(outputs[name]) for name, value in right.items() if _is_finite(value))

    def _with_values(self, draw: Draw, how: str, start: Tensors | None = None) -> Iterator[Variation]:
        """For all inputs, then for the floats, and then for each alone."""
        start = start or self.example
        names = [spec.name for spec in self.signature.inputs if not spec.is_state and start[spec.name].size]
        floats = [name for name in names if is_inexact(start[name].dtype)]
        for chosen in dict.fromkeys(map(tuple, [names, floats, *([name] for name in names)])):
            inputs = dict(start)
            for name in chosen:
                random = np.random.default_rng([zlib.crc32(f"{name} {how}".encode()), start[name].size])
                own = _within(*self.ranges[name], relative=False) if name in self.ranges else draw
                with np.errstate(all="ignore"):
                    inputs[name] = np.asarray(own(name, start[name], random)).astype(start[name].dtype)
            if any(inputs[name].tobytes() != start[name].tobytes() for name in chosen):
                yield Variation(inputs, how if len(chosen) == len(names) else f"{how} in {', '.join(chosen)}")

    def _sizes(self) -> dict[str, int]:
        """The example's, by the name of each dynamic dimension, or of the one that it follows from."""
        found = {}
        for spec in self.signature.inputs:
            for axis, name in dimension_names(spec).items():
                root, factor, offset = _linear(name)
                found[root] = (self.example[spec.name].shape[axis] - offset) // factor
        return found

    def _other_sizes(self) -> list[list[Sizes]]:
        """Larger, smaller and 1. Of each list, the first that the model accepts is wanted."""
        sizes = self._sizes()
        most = {name: _most(self.signature, name) for name in sizes}

        def ways(*changes: Callable[[int, int], int]) -> Iterator[Sizes]:
            for change in changes:
                yield {
                    name: min(change(size, at), most[name]) for at, (name, size) in enumerate(sizes.items())
                }
                yield {name: min(change(size, 0), most[name]) for name, size in sizes.items()}
            for change, size in itertools.product(changes, dict.fromkeys(sizes.values())):
                yield {name: min(change(size, 0), most[name]) for name in sizes if sizes[name] == size}

        larger = ways(lambda size, at: size + 3 + 2 * at, lambda size, at: 2 * size)
        smaller = ways(lambda size, at: max(size - 1 - at, 2), lambda size, at: max(size // 2, 2))
        ones: list[Sizes] = [{name: 1 for name in sizes if sizes[name] == size} for size in sizes.values()]
        groups = [list(larger), list(smaller), [dict.fromkeys(sizes, 1), *ones]]
        return [[each for each in group if {**sizes, **each} != sizes] for group in groups] if sizes else []

    def _resized(self, sizes: Sizes) -> Variation | None:
        """None past a limit. The example repeats to fill the new sizes, and other values are tried first."""
        inputs = {}
        for spec in self.signature.inputs:
            value = self.example[spec.name]
            for axis, name in dimension_names(spec).items():
                root, factor, offset = _linear(name)
                size = sizes.get(name, factor * sizes[root] + offset if root in sizes else value.shape[axis])
                least, most = spec.limits[axis] if spec.limits else (0, None)
                if not least <= size <= (math.inf if most is None else most) or not value.shape[axis]:
                    return None
                value = value.take(np.arange(size) % value.shape[axis], axis)
            inputs[spec.name] = value
        how = ", ".join(
            f"{name} of shape {list(value.shape)}"
            for name, value in inputs.items()
            if value.shape != self.example[name].shape
        )
        if not how:
            return None
        fresh = None if self.calibrated else next(self._with_values(_alike, how, inputs), None)
        return Variation(fresh.inputs, how) if fresh and self._accepts(fresh) else Variation(inputs, how)

    def _accepts(self, variation: Variation) -> bool:
        try:
            return all(map(_is_finite, self.run(variation.inputs).values()))
        except Exception:  # The repeated example is tried in its place.
            return False

    def _unvaried(self, found: Sequence[Variation]) -> list[str]:
        fixed = [
            f"{spec.name}:{axis}"
            for spec in self.signature.inputs
            for axis in dimension_names(spec)
            if all(
                each.inputs[spec.name].shape[axis] == self.example[spec.name].shape[axis] for each in found
            )
        ]
        return [f"no other size than the example's was tried for {', '.join(fixed)}"] if fixed else []

    def _on_other_paths(
        self, found: Sequence[Variation], right: Tensors, resize: bool
    ) -> Iterator[Variation]:
        graph = self.graph(self.example)
        costly = graph is not None and graph.before_tails(self.example) is not None
        bold = self._bold(costly) if graph is None or graph.reads_values else []
        # Sizes are among the numbers that operators are given, so there only the operators count.
        for candidates, exact in ((bold, True), (self._grown() if resize and not costly else [], False)):
            others = (self.graph(each.inputs) for each in found if candidates)
            seen = {_path(each, exact=exact) for each in (graph, *others)}
            for each in candidates:
                if len(seen) <= MOST_PATHS and self._is_valid(each, right):
                    path = _path(self.graph(each.inputs), exact=exact) or each.how
                    yield from [] if path in seen else [each]
                    seen.add(path)

    def _bold(self, costly: bool) -> list[Variation]:
        found: list[Variation] = []
        for low, high in _BOLD[: COSTLY_RANGES if costly else None]:
            how = f"values from {low:g} to {high:g} times the example's largest"
            found += itertools.islice(
                self._with_values(_within(low, high, bold=True), how), 1 if costly else 4
            )
        return found

    def _grown(self) -> list[Variation]:
        sizes, volume = self._sizes(), max((value.size for value in self.example.values()), default=0)
        factors = [each for each in (4, 32) if volume * each <= MOST_ELEMENTS]
        changes = [{name: size * each} for name, size in sizes.items() for each in factors]
        changes += [
            {name: size * each for name, size in sizes.items()} for each in factors[:1] if len(sizes) > 1
        ]
        return [variation for each in changes if (variation := self._resized({**sizes, **each}))]


def _path(graph: Graph | None, *, exact: bool) -> Hashable:
    """With `exact`, the numbers that its operators are given count too."""
    return graph and tuple(graph.fingerprint(node) if exact else node.op for node in graph.nodes)


def _linear(name: str) -> tuple[str, int, int]:
    """Exporters name a derived dimension as in "2*n + 1"."""
    found = _LINEAR.fullmatch(name)
    return (
        (found[2], int(found[1] or 1), int(f"{found[3]}{found[4]}") if found[3] else 0)
        if found
        else (name, 1, 0)
    )


def _most(signature: Signature, name: str) -> int:
    def bounds(spec: TensorSpec) -> Iterator[int]:
        for axis, each in dimension_names(spec).items():
            root, factor, offset = _linear(each)
            if root == name and spec.limits and (most := spec.limits[axis][1]) is not None:
                yield (most - offset) // factor

    return min((each for spec in signature.inputs for each in bounds(spec)), default=2**31)


def _spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _is_finite(value: Array) -> bool:
    return not is_inexact(value.dtype) or bool(np.isfinite(value).all())


def _is_mask(name: str, value: Array) -> bool:
    return value.dtype.kind == "b" or "mask" in name.lower() or not _is_finite(value)


def _padded(value: Array, random: np.random.Generator) -> Array:
    """Each row keeps its start, and so something to attend to. One of other values than 0 and 1 stays."""
    if not np.isin(value, (0, 1)).all() or (is_float(value.dtype) and not value.any()):
        return value
    if not value.ndim or value.shape[-1] == 1:
        return np.asarray(value == 0) if value.size == 1 and value.dtype.kind == "b" else value
    length = value.shape[-1]
    kept = np.arange(length) < random.integers((length + 1) // 2, length, (*value.shape[:-1], 1))
    return np.where(kept, value[..., :1], value[..., :1] == 0)


def _in_order(drawn: Array, value: Array) -> Array:
    """Sorted if the example is, as boundaries and offsets must be."""
    if value.dtype.kind == "c" or not value.ndim or value.shape[-1] < 3 or value.min() == value.max():
        return drawn
    if (value[..., 1:] >= value[..., :-1]).all():
        return np.sort(drawn, -1)
    return np.sort(drawn, -1)[..., ::-1] if (value[..., 1:] <= value[..., :-1]).all() else drawn


def _alike(name: str, value: Array, random: np.random.Generator) -> Array:
    """From the example's own range. Integers that all differ still do, as the indices of a scatter must."""
    if _is_mask(name, value):
        return _padded(value, random)
    if is_float(value.dtype) and len(known := np.unique(value)) >= ENOUGH:
        # Between neighbours among its own values, so that its distribution stays.
        places = random.uniform(0, len(known) - 1, value.shape)
        return _in_order(np.interp(places, np.arange(len(known)), known.astype(np.float64)), value)
    if is_inexact(value.dtype):
        parts = (value.real, value.imag) if value.dtype.kind == "c" else (value,)
        ends = [(float(each.min()), float(each.max())) for each in parts]
        ends = [(a, b) if a < b else (min(a / 2, a), max(a / 2, a) if a else 1) for a, b in ends]
        drawn = [random.uniform(a, b, value.shape) for a, b in ends]
        return _in_order(np.asarray(drawn[0] + 1j * drawn[1] if drawn[1:] else drawn[0]), value)
    low, high = int(value.min()), int(value.max())
    if low == high:
        return np.asarray(
            random.integers(0, 2, value.shape)
            if low in (0, 1) and value.size > 1
            else np.full(value.shape, abs(low - 1))
        )
    distinct = len(np.unique(value)) == value.size and high - low < 2**62
    drawn_integers = (
        low + random.choice(high - low + 1, value.shape, replace=False)
        if distinct
        else random.integers(low, high, value.shape, np.uint64 if low >= 0 else np.int64, endpoint=True)
    )
    return _in_order(np.asarray(drawn_integers), value)


def _within(low: float, high: float, *, relative: bool = True, bold: bool = False) -> Draw:
    """Only a `bold` draw moves integers out of their range, or leaves an order."""

    def draw(name: str, value: Array, random: np.random.Generator) -> Array:
        if relative and (_is_mask(name, value) or not (bold or is_float(value.dtype))):
            return _alike(name, value, random)
        unit = float(np.abs(value.astype(np.complex128)).max()) or 1 if relative else 1
        drawn = np.asarray(random.uniform(low * unit, high * unit, value.shape))
        if value.dtype.kind in "iu":
            limits = ml_dtypes.iinfo(value.dtype)
            drawn = np.clip(np.rint(drawn), max(limits.min, -(2**62)), min(limits.max, 2**62))
        return drawn if bold else _in_order(drawn, value)

    return draw
