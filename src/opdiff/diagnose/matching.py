"""Which tensors of a second graph are tensors of the reference's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Function
from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float

# Relative errors below which two tensors are taken for one: after rounding, and after quantization.
SAME = 1e-4
SIMILAR = 0.2
SAMPLE = 1024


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

    They meet at equal names, else at equal values, else at the same operator on the same inputs.
    If the second is `lossy`, such as a quantized copy, names are no guide and values need only be similar.
    """
    finder = _Finder(reference, values, lossy, same_format=reference.format == other.format)
    outputs = edge_of(reference, other, "outputs")
    shared = edge_of(reference, other, "inputs")
    variable = set(shared)
    for node, held in other.walk(inputs):
        if variable.intersection(node.inputs):
            variable.update(node.outputs)
        for name in filter(held.__contains__, node.outputs):
            value = held[name]
            named = outputs.get(name) or finder.by_name(name, value)
            counterpart = named or (
                name in variable and finder.by_value(node, real(other, name, value), shared)
            )
            if not counterpart or counterpart not in values:
                continue
            shared[name] = counterpart
            yield Match(node, name, counterpart, value, guess=not named)
            # Integers stay the graph's own: another's could be indices that do not fit.
            if values.form(counterpart)[1] == value.shape and is_float(real(other, name, value).dtype):
                held[name] = stored_like(other, name, values[counterpart], value.dtype)


class _Finder:
    def __init__(self, reference: Graph, values: TensorStore, lossy: bool, *, same_format: bool) -> None:
        self._same_format = same_format
        self._reference = reference
        self._values = values
        self._lossy = lossy
        self._producers = {name: node for node in reference.nodes for name in node.outputs if name in values}
        self._by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in self._producers:
            self._by_shape[values.form(name)[1]].append(name)
        self._samples: dict[str, Array] = {}

    def by_name(self, name: str, value: Array) -> str | None:
        fits = name in self._producers and self._values.form(name) == (value.dtype, value.shape)
        return name if fits and not self._lossy else None

    def by_value(self, node: Node, value: Array, shared: Mapping[str, str]) -> str | None:
        if not is_float(value.dtype) or not value.size:
            return None
        sample = _sample(value)
        errors = {name: _error(self._sample_of(name), sample) for name in self._candidates(value)}
        if not errors:
            return None
        nearest = min(errors, key=errors.__getitem__)
        if errors[nearest] < (SIMILAR if self._lossy else SAME):
            return nearest
        read = {shared[name] for name in node.inputs if name in shared}
        alike = [name for name in errors if self._is_same_operator(self._producers[name], node, read)]
        return min(alike, key=errors.__getitem__, default=None)

    def _candidates(self, value: Array) -> Iterator[str]:
        for name in self._by_shape[value.shape]:
            dtype = self._values.form(name)[0]
            quantized = self._reference.quantization(name) is not None
            if is_float(dtype) if self._lossy else dtype == value.dtype or quantized:
                yield name

    def _sample_of(self, name: str) -> Array:
        if name not in self._samples:
            self._samples[name] = _sample(real(self._reference, name, self._values[name]))
        return self._samples[name]

    def _is_same_operator(self, candidate: Node, node: Node, read: set[str]) -> bool:
        """Names tell more than a family of functions does, but only within one format."""
        function = node.semantics.function
        same = candidate.semantics.function is function
        if self._same_format or function is Function.UNKNOWN:
            same = candidate.op == node.op
        return same and bool(read) and read <= set(candidate.inputs)


def _sample(value: Array) -> Array:
    places = (
        np.random.default_rng(0).integers(value.size, size=SAMPLE) if value.size > SAMPLE else slice(None)
    )
    return np.nan_to_num(value.reshape(-1)[places].astype(np.float64), posinf=0, neginf=0)


def _error(expected: Array, actual: Array) -> float:
    """Infinite for a tensor of one value throughout, which too many others would equal."""
    if np.ptp(expected) == 0 and expected.size > 1:
        return np.inf
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.linalg.norm(actual - expected) / np.linalg.norm(expected), nan=np.inf))
