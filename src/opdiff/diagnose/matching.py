"""Which tensors of a second graph are tensors of the reference's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.graph import Constants, Graph, Node, Slots
from opdiff.core.result import Stage
from opdiff.core.semantics import Function
from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Array, DType, Tensors, as_dtype, is_float
from opdiff.diagnose.rejoining import Rejoining
from opdiff.diagnose.twins import Twins
from opdiff.engine.worker import announce
from opdiff.judge.estimate import magnitude
from opdiff.judge.operators import draws_at_random
from opdiff.judge.precision import arithmetic_of, is_narrow

# Relative errors below which two tensors are taken for one: after rounding, and after quantization.
SAME = 1e-4
SIMILAR = 0.2
# In 16 bits, so many roundings instead of the first.
SAME_UNITS = 8
# Names are a guide if this share of the equal tensors have equal names.
MOST_NAMES = 0.75
SAMPLE = 1024
# A place where the graphs part is sought within so many nodes of the last that they share.
FURTHEST = 8
# The first run ends after so many nodes without an equal tensor, since a fault has then come before.
PATIENCE = 64


@dataclass(frozen=True, slots=True)
class Match:
    """`value` is what the second graph made of the reference's values. A `guess` is not backed by a name.

    A `twin` is the reference's own node, on the same inputs.
    """

    node: Node
    tensor: str
    counterpart: str
    value: Array
    guess: bool
    twin: bool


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

    They meet at equal values, else at equal names, else at similar values, else at the tensor from which
    they agree again, else at the same operator on the same inputs. If the second is `lossy`, such as a
    quantized copy, it is never equal, and a name counts only for values that are nearly proportional.
    """
    finder = _Finder(reference, values, lossy, other)
    if not lossy:
        # A first run, which no guess can lead astray, finds what is certain.
        finder.learn(_Walk(finder, other, inputs, guessing=False).matches())
    return _Walk(finder, other, inputs, guessing=True).matches()


class _Walk:
    def __init__(self, finder: "_Finder", other: Graph, inputs: Tensors, *, guessing: bool) -> None:
        self._finder, self._other, self._inputs, self._guessing = finder, other, inputs, guessing
        self._values = finder.values
        self._shared = edge_of(finder.reference, other, "inputs")
        self._outputs = edge_of(finder.reference, other, "outputs")
        # Where the graphs will meet, as a look ahead has shown.
        self._promised: dict[str, str] = {}
        # By variable tensor: the last shared ones on the way to it, and how many nodes ago they were.
        self._origins = {name: ({each}, 0) for name, each in self._shared.items()}
        self._stored: dict[str, Any] = dict(other.by_tensor(inputs))
        held = Constants(self._stored, lambda each: each() if callable(each) else each)
        self._rejoining = Rejoining(finder.reference, other, held, self._nearest)
        self._draws = [node for node in finder.reference.nodes if draws_at_random(node)]

    def matches(self) -> Iterator[Match]:
        twin: Node | None = None
        unmatched = 0

        def evaluate(node: Node, operands: Slots) -> Slots:
            nonlocal twin
            twin = self._finder.twins.of(node, operands, self._shared)
            return list(map(self._values.get, twin.outputs)) if twin else self._other.evaluate(node, operands)

        for node, held in self._other.walk(self._inputs, evaluate):
            announce(Stage.REFERENCE, "the reference")
            if origins := [self._origins[name] for name in node.inputs if name in self._origins]:
                depth = 1 + max(each for _, each in origins)
                anchors = set().union(*(each for each, _ in origins)) if depth <= FURTHEST else set()
                self._origins.update(dict.fromkeys(node.outputs, (anchors, depth)))
                unmatched += 1
            for slot, name in enumerate(node.outputs):
                if name not in held:
                    continue
                value = held[name]
                counterpart = self._outputs.get(name) or (
                    twin.outputs[slot] if twin else self._counterpart(node, name, value)
                )
                if not counterpart or counterpart not in self._values:
                    continue
                same = twin is not None and twin.outputs[slot] == counterpart
                named = name == counterpart and not self._finder.reference.counts_names
                guess = not (same or named or name in self._outputs)
                yield Match(node, name, counterpart, value, guess, same)
                self._shared[name], unmatched = counterpart, 0
                if name in self._origins:
                    self._origins[name] = {counterpart}, 0
                # Integers stay the graph's own: another's could be indices that do not fit.
                if self._values.form(counterpart)[1] == value.shape and _is_real(self._other, name, value):
                    self._stored[name] = partial(self._as_held, name, counterpart, value.dtype)
                    held[name] = self._stored[name]()
            if not self._guessing and unmatched > PATIENCE:
                return

    def _as_held(self, name: str, counterpart: str, dtype: DType) -> Array:
        return stored_like(self._other, name, self._values[counterpart], dtype)

    def _nearest(self, name: str, value: Array) -> tuple[str, float] | None:
        return self._finder.similar(real(self._other, name, value))

    def _counterpart(self, node: Node, name: str, value: Array) -> str | None:
        finder, number = self._finder, real(self._other, name, value)
        if draws_at_random(node):
            alike = (each for each in self._draws if self._values.form(each.outputs[0])[1] == value.shape)
            if drawing := next(alike, None):
                self._draws.remove(drawing)
            return drawing.outputs[0] if drawing else None
        if not self._guessing:
            return finder.equal(name, number, name in self._origins)
        if found := self._promised.get(name) or finder.likeliest(node, name, number, name in self._origins):
            return found
        if name not in self._origins or not is_float(number.dtype):
            return None
        anchors = self._origins[name][0]

        def as_held(candidate: str) -> Array | None:
            fits = candidate in self._values and self._values.form(candidate)[1] == value.shape
            free = candidate in anchors or candidate not in finder.taken
            usable = fits and free and is_float(self._values.form(candidate)[0])
            return self._as_held(name, candidate, value.dtype) if usable else None

        meeting = (
            self._rejoining.find(name, value, sorted(anchors), as_held)
            if anchors and value.size > 1
            else None
        )
        if meeting and meeting.candidate in anchors:
            # The second graph has nodes of its own here, which then count with the next that both have.
            self._promised[meeting.tensor] = meeting.counterpart
            return None
        read = {self._shared[each] for each in node.inputs if each in self._shared}
        return meeting.candidate if meeting else finder.same_operator(node, number, read)


def _is_real(graph: Graph, name: str, value: Array) -> bool:
    return is_float(value.dtype) or graph.quantization(name) is not None


class _Finder:
    """`taken` are the reference's tensors that have a certain counterpart."""

    def __init__(self, reference: Graph, values: TensorStore, lossy: bool, other: Graph) -> None:
        self._same_format = reference.format == other.format
        self._counted = reference.counts_names or other.counts_names
        self._casts = other.casts_edges
        self._largest: dict[str, float] = {}
        self.reference = reference
        self.values = values
        self.twins = Twins(reference, values, other)
        self._lossy = lossy
        self._weights_unit = _unit_of_weights(other)
        self._producers = {name: node for node in reference.nodes for name in node.outputs if name in values}
        self._by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in self._producers:
            if is_float(values.form(name)[0]) or (not lossy and reference.quantization(name)):
                self._by_shape[values.form(name)[1]].append(name)
        self._samples: dict[tuple[int, ...], tuple[Array, Array]] = {}
        self._certain: dict[str, str] = {}
        self.taken: set[str] = set()
        self._names_agree: bool | None = False

    def learn(self, certain: Iterable[Match]) -> None:
        self._certain = {each.tensor: each.counterpart for each in certain}
        self.taken = set(self._certain.values())
        # Tools that number their nodes give one name to different tensors.
        known = [
            name == counterpart for name, counterpart in self._certain.items() if name in self._producers
        ]
        self._names_agree = sum(known) >= MOST_NAMES * len(known) if known else None

    def equal(self, name: str, value: Array, is_variable: bool) -> str | None:
        if self._is_named(name, value) and self._is_close(
            real(self.reference, name, self.values[name]), value
        ):
            return name
        return (
            next((each for each, _ in self._nearest(value, self._same(value))), None) if is_variable else None
        )

    def similar(self, value: Array) -> tuple[str, float] | None:
        return next(
            self._nearest(value, SIMILAR if self._lossy or is_narrow(value.dtype) else self._same(value)),
            None,
        )

    def likeliest(self, node: Node, name: str, value: Array, is_variable: bool) -> str | None:
        if name in self._certain:
            return self._certain[name]
        is_free = name not in self.taken and self._is_named(name, value)
        if is_free and (
            self._producers[name].op == node.op if self._names_agree is None else self._names_agree
        ):
            return name
        found = self.similar(value) if is_variable else None
        if self._lossy and is_free and is_variable and is_float(value.dtype):
            # A quantizer keeps the names, but may give that of a dropped activation to the layer before.
            want, got = _sample(self.values[name]), _sample(value)
            along = want * (want @ got) / (want @ want) if want.any() else want
            if np.linalg.norm(got - along) < min(SIMILAR, 2 * found[1] if found else 1) * np.linalg.norm(got):
                return name
        return found[0] if found and found[0] not in self.taken else None

    def same_operator(self, node: Node, value: Array, read: set[str]) -> str | None:
        free = (each for each, _ in self._nearest(value, math.inf) if each not in self.taken) if read else ()
        return next(
            (each for each in free if self._is_same_operator(self._producers[each], node, read)), None
        )

    def _is_named(self, name: str, value: Array) -> bool:
        if self._counted or name not in self._producers or self.values.form(name)[1] != value.shape:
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

    def _same(self, value: Array) -> float:
        own = arithmetic_of(value.dtype).unit if is_float(value.dtype) else 0
        return max(SAME, SAME_UNITS * max(own, self._weights_unit))

    def _is_close(self, expected: Array, value: Array) -> bool:
        if not is_float(value.dtype):
            return value.dtype.kind != "O" and np.array_equal(expected, value)
        want, got = _sample(expected), _sample(value)
        return bool(np.linalg.norm(got - want) <= self._same(value) * np.linalg.norm(want))

    def _nearest(self, value: Array, limit: float) -> Iterator[tuple[str, float]]:
        """The tensors of its shape, by their relative error. One of one value throughout equals too many."""
        names = self._by_shape[value.shape]
        if not is_float(value.dtype) or not value.size or not names:
            return
        if value.shape not in self._samples:
            rows = np.stack([_sample(real(self.reference, name, self.values[name])) for name in names])
            flat = (np.ptp(rows, axis=1) == 0) & (value.size > 1)
            self._samples[value.shape] = rows, np.where(flat, 0, np.linalg.norm(rows, axis=1))
        samples, norms = self._samples[value.shape]
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(samples - _sample(value), axis=1) / norms
        errors[np.isnan(errors)] = np.inf
        near = np.flatnonzero((errors < limit) | (limit == math.inf))
        for at in near[np.argsort(errors[near], kind="stable")]:
            if self._can_stand_for(names[at], value):
                yield names[at], float(errors[at])

    def _is_same_operator(self, candidate: Node, node: Node, read: set[str]) -> bool:
        """Names tell more than a family of functions does, but only within one format."""
        function = node.semantics.function
        same = candidate.semantics.function is function
        if self._same_format or function is Function.UNKNOWN:
            same = candidate.op == node.op
        return same and bool(read) and read <= set(candidate.inputs)


def _unit_of_weights(graph: Graph) -> float:
    """The rounding of weights that are stored in 16 bits and widened for use, or else 0."""
    casts = (node.inputs[0] for node in graph.nodes if node.semantics.function is Function.CAST)
    dtypes = {graph.constants[name].dtype for name in casts if name in graph.constants}
    return max((arithmetic_of(each).unit for each in dtypes if is_narrow(each)), default=0)


@lru_cache(maxsize=64)
def _places(size: int) -> Array | slice:
    return np.random.default_rng(0).integers(size, size=SAMPLE) if size > SAMPLE else slice(None)


def _sample(value: Array) -> Array:
    places = _places(value.size)
    return np.nan_to_num(value.reshape(-1)[places].astype(np.float64), posinf=0, neginf=0)
