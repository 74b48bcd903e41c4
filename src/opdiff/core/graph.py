"""A view of a native model as operators, for the budget and for diagnosis. Nothing is lowered from it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from opdiff.core.edges import inward
from opdiff.core.model import Model, Signature
from opdiff.core.remembered_runs import RememberedRuns, Run
from opdiff.core.result import Culprit
from opdiff.core.semantics import UNKNOWN, Function, Semantics
from opdiff.core.tails import tails
from opdiff.core.tensors import Array, DType, Tensors

# Smaller constants, such as shapes and axes, are read so often that they are worth keeping.
SMALL = 1024
# A run's work is the bytes that its nodes read and write, and this for each node, which takes as long.
WORK_OF_A_NODE = 32 << 10
# From this much work on, a budget takes long enough to notice, some tenths of a second.
COSTLY = 8 << 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """An operator under its own framework's names. An omitted optional input or output is "".

    `inputs` end with the outer tensors that its subgraphs read. `op` is for people, and `attributes` are
    for the format itself: all else goes by `semantics`. `module` is the path of the layer that it belongs
    to, and `line` where its user wrote it, as in "model.py:41".
    """

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    semantics: Semantics = UNKNOWN
    module: str = ""
    line: str = ""

    def __str__(self) -> str:
        return self.op


# A node's inputs or outputs by position, with None for an omitted one.
Slots = Sequence[Array | None]
Evaluate = Callable[[Node, Slots], Slots]
Watch = Callable[[Node, Slots], None]


@dataclass(frozen=True, slots=True)
class Quantization:
    """real = scale * (stored - zero_point). Both arrays broadcast against the tensor."""

    scale: Array
    zero_point: Array

    def real(self, stored: Array) -> Array:
        return np.asarray(self.scale * (stored.astype(np.float64) - self.zero_point))

    def stored(self, real: Array, dtype: DType) -> Array:
        limits = np.iinfo(dtype)
        return np.asarray(
            np.clip(np.rint(real / self.scale) + self.zero_point, limits.min, limits.max), dtype
        )


@dataclass(frozen=True, slots=True)
class Unrolled:
    """The nodes that a conditional or a loop runs. They read its inputs and write its outputs.

    Other values of the `conditions` would make it run others. `carried` go from one step to the next.
    """

    nodes: Sequence[Node]
    constants: Tensors
    conditions: Sequence[str]
    carried: Collection[str]


@dataclass(frozen=True, slots=True)
class LeafRows:
    """Features that lead to the leaves of a node's trees, and more that lie exactly on their thresholds."""

    inside: Array
    on_thresholds: Array
    leaves: int
    reached: int


class Constants(Mapping[str, Array]):
    """Decodes a constant when it is asked for."""

    def __init__(self, stored: Mapping[str, Any], decode: Callable[[Any], Array]) -> None:
        self._stored = stored
        self._decode = decode
        self._small: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name in self._small:
            return self._small[name]
        value = self._decode(self._stored[name])
        if value.size <= SMALL:
            self._small[name] = value
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class Graph(ABC):
    """One entry point of a model without state. Tensors go by `TensorSpec.tensor`.

    `nodes` are in an order in which they can run, without those that only hold a constant or an input.
    `constants` are read on demand, so that the weights are not all held twice.
    """

    format: str
    signature: Signature
    nodes: Sequence[Node]
    constants: Tensors
    # The version of its operators, in a format that has several.
    opset = 0
    # Whether it has `cast_edges`, so that its tensors can be compared with floats of another width.
    casts_edges = False
    # Whether the model's own code looked at values while it was traced, so that others may give another
    # graph.
    reads_values = False
    # Why rounding reaches the outputs by ways that its nodes do not show, if it does.
    hidden_ways = ""
    # Whether its names only count its operators, so that another graph's like name means nothing.
    counts_names = False

    @abstractmethod
    def evaluate(self, node: Node, inputs: Slots) -> Slots:
        """Runs one node on the format's reference. It must not change its inputs."""

    def evaluate_many(
        self, node: Node, inputs: Slots, samples: Iterable[Mapping[int, Array]]
    ) -> Iterator[Slots | None]:
        """What `evaluate` gives for each sample, or None if it rejects that one.

        A sample replaces the inputs at some positions. Samples may be as large as the weights, so they are
        drawn as they are needed.
        """
        return each_sample(node, inputs, samples, lambda operands: self.evaluate(node, operands))

    def evaluate_wide(self, node: Node, inputs: Slots) -> Slots:
        """`evaluate`, with float64 and complex128 in place of all narrower floats. It may raise anything."""
        return self.evaluate(node, inputs)

    @abstractmethod
    def extract(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        *,
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Model:
        """A model of just these nodes, whose inputs and outputs are named after their tensors.

        Constants stay constants, with the value in `values` if there is one, and so do the tensors in
        `frozen`. Every other tensor that they read from outside becomes an input, typed after its entry in
        `values`. With `dynamic`, dynamic dimensions stay so.
        """

    def unrolled(self, node: Node, inputs: Slots) -> Unrolled | None:
        """What a conditional or a loop runs on these inputs, if known. `evaluate` takes those nodes too."""
        return None

    def categories(self, node: Node) -> Array | None:
        """The values of its first operand that it has an entry for, if it looks them up."""
        return None

    def leaf_rows(self, node: Node, features: int) -> LeafRows | None:
        """For a node of `Function.TREES`."""
        return None

    def spelled(self, node: Node) -> str | None:
        """The node as a suite's function would write it, with `_0`, `_1` and so on for its inputs."""
        return None

    def shown_attributes(self, node: Node) -> Mapping[str, object]:
        """Those that its user would know it by."""
        return node.attributes

    def fingerprint(self, node: Node) -> Hashable:
        """Equal for nodes of this format that compute the same from equal operands. None if not known."""
        return None

    def stood_in(self, node: Node) -> Collection[str]:
        """The operators of this node that another runtime has run so far, since the reference cannot."""
        return ()

    def cast_edges(self, part: Model, dtypes: Mapping[str, DType]) -> Model:
        """An extracted part that takes and gives the tensors of these names in other float types."""
        raise NotImplementedError

    def quantization(self, name: str) -> Quantization | None:
        """How a tensor's integers stand for real numbers, in formats whose tensors say so."""
        return None

    def read_as(self, name: str, other: "Graph", other_name: str) -> None:
        """Where a part takes this tensor as an input, gives it the scales of another graph's tensor."""
        return

    def walk(
        self, inputs: Tensors, evaluate: Evaluate | None = None
    ) -> Iterator[tuple[Node, dict[str, Array]]]:
        """Runs the nodes in order on inputs given by name, and yields each with its inputs and outputs.

        An output that the caller replaces there is what later nodes read.
        """
        return self.walk_through(self.nodes, self.by_tensor(inputs), evaluate)

    def by_tensor(self, inputs: Tensors) -> dict[str, Array]:
        return {spec.tensor: inward(spec, inputs[spec.name]) for spec in self.signature.inputs}

    def compute(self, tensors: Collection[str], given: Tensors) -> dict[str, Array]:
        """Runs just the nodes between the given tensors and these."""
        found = {name: given[name] for name in tensors if name in given}
        for _, values in self.walk_through(needed_for(tensors, self.nodes, given), given):
            found.update({name: values[name] for name in tensors if name in values})
        return found

    def walk_through(
        self, nodes: Sequence[Node], given: Tensors, evaluate: Evaluate | None = None
    ) -> Iterator[tuple[Node, dict[str, Array]]]:
        """`walk` for some nodes. Tensors that are neither given nor computed are the graph's constants."""
        live: dict[str, Array] = {}
        last_reader = {name: node for node in nodes for name in node.inputs}
        for node in nodes:
            values = {
                name: (live if name in live else given if name in given else self.constants)[name]
                for name in filter(None, node.inputs)
            }
            results = (evaluate or self.evaluate)(node, [values.get(name) for name in node.inputs])
            made = {
                name: value for name, value in zip(node.outputs, results, strict=False) if value is not None
            }
            values.update(made)
            yield node, values
            live.update({name: values[name] for name in made})
            for name in values:
                if last_reader.get(name, node) is node:
                    live.pop(name, None)

    @cached_property
    def tails(self) -> list[list[Node]]:
        return list(tails(self.nodes, (spec.tensor for spec in self.signature.outputs)))

    def run(self, inputs: Tensors, watch: Watch | None = None) -> dict[str, Array]:
        """The outputs by name, which must not be changed: a costly run is made once for all who ask.

        `watch` sees each node before it runs.
        """
        return dict(self._run(inputs, watch).outputs)

    def before_tails(self, inputs: Tensors) -> Tensors | None:
        """The computed tensors that the tails read. None unless the graph is costly to run."""
        return self._run(inputs).kept if self.tails else None

    @cached_property
    def _runs(self) -> RememberedRuns:
        return RememberedRuns()

    def _run(self, inputs: Tensors, watch: Watch | None = None) -> Run:
        inputs = {spec.name: inputs[spec.name] for spec in self.signature.inputs}
        if known := self._runs.on(inputs):
            return known
        read = {name for tail in self.tails for name in read_from_outside(tail)}
        wanted = read | {spec.tensor for spec in self.signature.outputs}
        found, work = {spec.tensor: inputs[spec.name] for spec in self.signature.inputs}, 0

        def evaluate(node: Node, operands: Slots) -> Slots:
            if watch:
                watch(node, operands)
            return self.evaluate(node, operands)

        for node, values in self.walk(inputs, evaluate):
            found.update({name: values[name] for name in node.outputs if name in wanted})
            work += WORK_OF_A_NODE + sum(each.nbytes for each in values.values())
        outputs = {
            spec.name: found[spec.tensor] if spec.tensor in found else self.constants[spec.tensor]
            for spec in self.signature.outputs
        }
        if work < COSTLY:
            return Run(inputs, outputs, None)
        self._runs.add(run := Run(inputs, outputs, {name: found[name] for name in read & found.keys()}))
        return run


def each_sample(
    node: Node, inputs: Slots, samples: Iterable[Mapping[int, Array]], run: Callable[[Slots], Slots]
) -> Iterator[Slots | None]:
    """The loop of `Graph.evaluate_many`, for an override that has a faster `run`."""
    for sample in samples:
        results = None
        try:
            results = run([sample.get(position, value) for position, value in enumerate(inputs)])
        except Exception as error:  # Each framework has its own exceptions, and no common base.
            _log.debug("%s (%s) rejects a sample: %s", node.name, node, error)
        yield results


def needed_for(tensors: Iterable[str], nodes: Sequence[Node], given: Collection[str] = ()) -> list[Node]:
    """The nodes, in their order, that it takes to compute these tensors from the given ones."""
    wanted = {name for name in tensors if name not in given}
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            kept.append(node)
            wanted.update(name for name in node.inputs if name and name not in given)
    return kept[::-1]


def fixed_tensors(graph: Graph) -> frozenset[str]:
    """Those that are computed, but from no input's values."""
    variable = {spec.tensor for spec in graph.signature.inputs}
    for node in graph.nodes:
        if node.semantics.function is not Function.SHAPE and variable.intersection(node.inputs):
            variable.update(filter(None, node.outputs))
    return frozenset(name for node in graph.nodes for name in node.outputs if name not in variable)


def culprit_of(nodes: Sequence[Node], message: str = "") -> Culprit:
    modules, lines = (
        tuple(dict.fromkeys(filter(None, each)))
        for each in ([n.module for n in nodes], [n.line for n in nodes])
    )
    return Culprit(
        tuple(node.name for node in nodes), tuple(node.op for node in nodes), message, modules, lines
    )


def read_from_outside(nodes: Sequence[Node]) -> list[str]:
    produced = {name for node in nodes for name in node.outputs}
    return list(
        dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in produced)
    )
