"""Which tensors of a second graph are tensors of the reference's."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import ml_dtypes
import numpy as np

from opdiff.core.graph import Graph, Node
from opdiff.core.result import Stage
from opdiff.core.semantics import Function
from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float
from opdiff.engine.worker import announce
from opdiff.judge.estimate import magnitude
from opdiff.judge.precision import arithmetic_of, is_narrow

# Relative errors below which two tensors are taken for one: after rounding, and after quantization.
SAME = 1e-4
SIMILAR = 0.2
# In 16 bits, so many roundings instead of the first.
SAME_UNITS = 8
# Names are a guide if this share of the equal tensors have equal names.
MOST_NAMES = 0.75
SAMPLE = 1024

_Find: TypeAlias = Callable[[Node, str, Array, set[str] | None], str | None]


@dataclass(frozen=True, slots=True)
class Match:
    """`value` is what the second graph made of the reference's values. A `guess` is not backed by a name."""

    node: Node
    tensor: str
    counterpart: str
    value: Array
    guess: bool


def real(graph: Graph, name: str, value: Array) -> Array:
    quantization = graph.quantization(name)
    return quantization.real(value) if quantization and not is_float(value.dtype) else value


def edge_of(reference: Graph, other: Graph, side: str) -> dict[str, str]:
    """By the second graph's tensor, the reference's tensor for the same input or output."""
    tensors = {spec.name: spec.tensor for spec in getattr(reference.signature, side)}
    return {
        spec.tensor: tensors[spec.name] for spec in getattr(other.signature, side) if spec.name in tensors
    }


def stored_like(graph: Graph, name: str, value: Array, dtype: np.dtype[np.generic]) -> Array:
    """A reference's value as the graph would hold it in a tensor of this dtype."""
    quantization = graph.quantization(name)
    if quantization and is_float(value.dtype) and not is_float(dtype):
        return quantization.stored(value, dtype)
    return value.astype(dtype, copy=False)


def stored_inputs(graph: Graph, inputs: Tensors) -> Tensors:
    """Quantizes the floats for which the graph has integer inputs."""
    return {
        spec.name: stored_like(graph, spec.tensor, inputs[spec.name], as_dtype(spec.dtype))
        for spec in graph.signature.inputs
    }


def matches(
    reference: Graph, values: TensorStore, other: Graph, inputs: Tensors, *, lossy: bool
) -> Iterator[Match]:
    """Runs the second graph, going on from the reference's value wherever the two meet.

    They meet at equal values, else at equal names, else at similar values, else at the same operator on the
    same inputs. If the second is `lossy`, such as a quantized copy, it is never equal and names are no guide.
    """
    finder = _Finder(reference, values, lossy, other)
    if not lossy:
        # A first run, which no guess can lead astray, finds what is certain.
        finder.learn([(each.tensor, each.counterpart) for each in _walk(finder, other, inputs, finder.equal)])
    return _walk(finder, other, inputs, finder.likeliest)


def _walk(finder: "_Finder", other: Graph, inputs: Tensors, find: _Find) -> Iterator[Match]:
    values, outputs = finder.values, edge_of(finder.reference, other, "outputs")
    shared = edge_of(finder.reference, other, "inputs")
    variable = set(shared)
    for node, held in other.walk(inputs):
        announce(Stage.REFERENCE, "the reference")
        if variable.intersection(node.inputs):
            variable.update(node.outputs)
        for name in filter(held.__contains__, node.outputs):
            value = held[name]
            read = {shared[each] for each in node.inputs if each in shared} if name in variable else None
            counterpart = outputs.get(name) or find(node, name, real(other, name, value), read)
            if not counterpart or counterpart not in values:
                continue
            shared[name] = counterpart
            yield Match(node, name, counterpart, value, guess=name != counterpart and name not in outputs)
            # Integers stay the graph's own: another's could be indices that do not fit.
            if values.form(counterpart)[1] == value.shape and is_float(real(other, name, value).dtype):
                held[name] = stored_like(other, name, values[counterpart], value.dtype)


class _Finder:
    """Its ways to find a counterpart take the tensors that the node reads, or None if it is constant."""

    def __init__(self, reference: Graph, values: TensorStore, lossy: bool, other: Graph) -> None:
        self._same_format = reference.format == other.format
        self._casts = other.casts_edges
        self._largest: dict[str, float] = {}
        self.reference = reference
        self.values = values
        self._lossy = lossy
        self._producers = {name: node for node in reference.nodes for name in node.outputs if name in values}
        self._by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in self._producers:
            if is_float(values.form(name)[0]) or (not lossy and reference.quantization(name)):
                self._by_shape[values.form(name)[1]].append(name)
        self._samples: dict[tuple[int, ...], Array] = {}
        self._certain: dict[str, str] = {}
        self._taken: set[str] = set()
        self._names_agree = not lossy

    def learn(self, certain: Sequence[tuple[str, str]]) -> None:
        self._certain = dict(certain)
        self._taken = set(self._certain.values())
        # Tools that number their nodes give one name to different tensors.
        known = [name == counterpart for name, counterpart in certain if name in self._producers]
        self._names_agree = sum(known) >= MOST_NAMES * len(known)

    def equal(self, node: Node, name: str, value: Array, read: set[str] | None) -> str | None:
        if self._is_named(name, value) and self._is_close(
            real(self.reference, name, self.values[name]), value
        ):
            return name
        errors = self._errors(value) if read is not None else {}
        nearest = min(errors, key=errors.__getitem__, default=None)
        return nearest if nearest and errors[nearest] < _same(value) else None

    def likeliest(self, node: Node, name: str, value: Array, read: set[str] | None) -> str | None:
        if name in self._certain:
            return self._certain[name]
        if self._names_agree and name not in self._taken and self._is_named(name, value):
            return name
        if read is None:
            return None
        errors = self._errors(value)
        if (nearest := min(errors, key=errors.__getitem__, default=None)) is None:
            return None
        similar = SIMILAR if self._lossy or is_narrow(value.dtype) else SAME
        if errors[nearest] < similar and nearest not in self._taken:
            return nearest
        free = (each for each in errors if each not in self._taken)
        alike = [each for each in free if self._is_same_operator(self._producers[each], node, read)]
        return min(alike, key=errors.__getitem__, default=None)

    def _is_named(self, name: str, value: Array) -> bool:
        if name not in self._producers or self.values.form(name)[1] != value.shape:
            return False
        return self._can_stand_for(name, value)

    def _can_stand_for(self, name: str, value: Array) -> bool:
        quantized = is_float(value.dtype) and self.reference.quantization(name) is not None
        dtype = self.values.form(name)[0]
        if self._lossy or quantized or dtype == value.dtype:
            return True
        if not (self._casts and is_float(dtype) and is_float(value.dtype)):
            return False
        # A narrowed copy holds something else in place of what it cannot hold, such as a mask's lowest float.
        if name not in self._largest:
            self._largest[name] = float(magnitude(self.values[name]).max(initial=0))
        return self._largest[name] <= float(ml_dtypes.finfo(value.dtype).max)

    def _is_close(self, expected: Array, value: Array) -> bool:
        if not is_float(value.dtype):
            return value.dtype.kind != "O" and np.array_equal(expected, value)
        want, got = _sample(expected), _sample(value)
        return bool(np.linalg.norm(got - want) <= _same(value) * np.linalg.norm(want))

    def _errors(self, value: Array) -> dict[str, float]:
        """Relative to each tensor of its shape. Too many others would equal one of one value throughout."""
        names = self._by_shape[value.shape]
        if not is_float(value.dtype) or not value.size or not names:
            return {}
        if value.shape not in self._samples:
            self._samples[value.shape] = np.stack(
                [_sample(real(self.reference, name, self.values[name])) for name in names]
            )
        samples = self._samples[value.shape]
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(samples - _sample(value), axis=1) / np.linalg.norm(samples, axis=1)
        errors[np.isnan(errors) | ((np.ptp(samples, axis=1) == 0) & (value.size > 1))] = np.inf
        pairs = zip(names, errors.tolist(), strict=True)
        return {name: error for name, error in pairs if self._can_stand_for(name, value)}

    def _is_same_operator(self, candidate: Node, node: Node, read: set[str]) -> bool:
        """Names tell more than a family of functions does, but only within one format."""
        function = node.semantics.function
        same = candidate.semantics.function is function
        if self._same_format or function is Function.UNKNOWN:
            same = candidate.op == node.op
        return same and bool(read) and read <= set(candidate.inputs)


def _same(value: Array) -> float:
    return max(SAME, SAME_UNITS * arithmetic_of(value.dtype).unit)


def _sample(value: Array) -> Array:
    places = (
        np.random.default_rng(0).integers(value.size, size=SAMPLE) if value.size > SAMPLE else slice(None)
    )
    return np.nan_to_num(value.reshape(-1)[places].astype(np.float64), posinf=0, neginf=0)
