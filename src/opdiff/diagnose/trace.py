"""One call of a model, traced on the reference, from which any part can be cut with its right answers.

The functions here run in a worker. A trace outlives that worker's death.
"""

import functools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff.core import edges
from opdiff.core.case import Call, Program
from opdiff.core.errors import Unsupported
from opdiff.core.graph import Evaluate, Graph, Node, fixed_tensors, read_from_outside
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.model_format import model_format, open_graph
from opdiff.core.result import Stage, Verdict
from opdiff.core.semantics import Function, Quantized
from opdiff.core.target import Target
from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Array, DType, Tensors, is_float
from opdiff.diagnose.matching import edge_of, matches, stored_inputs
from opdiff.diagnose.models import spilled
from opdiff.engine import steps
from opdiff.engine.failure import Failure, raised
from opdiff.engine.worker import announce
from opdiff.judge.operators import draws_at_random
from opdiff.judge.precision import is_narrow

QUANTIZING = (Function.QUANTIZE, Function.DYNAMIC_QUANTIZE)
CONVERTING = (Function.QUANTIZE, Function.DEQUANTIZE)

_log = logging.getLogger(__name__)
# The last trace's, by the file of its values.
_traces: dict[Path, "Cutter"] = {}


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """The least that can run alone: one node, or the nodes of a second graph between shared tensors.

    `named` are the reference's nodes, without attributes. `nodes` are positions in the graph that the target
    runs, and `reads` and `writes` its tensors. `size` counts the bytes of those and of its weights.
    `main` is the name that it goes by. A `twin` is the same in both graphs, and one that `nests` has bodies.
    """

    named: tuple[Node, ...]
    nodes: frozenset[int]
    reads: frozenset[str]
    writes: tuple[str, ...]
    size: int
    main: str
    guess: bool = False
    twin: bool = False
    random: bool = False
    nests: bool = False
    quantized: bool = False
    narrow: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.named)

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.op for node in self.named)


@dataclass(frozen=True, slots=True)
class Trace:
    """The target runs `against` if there is one. `shared` gives the model's name for each tensor of that.

    `fixed` are the model's tensors that depend on no input's values, which a runtime would fold. `recast`
    gives the type of each tensor that `against` holds in another width.
    `stood_in` are those that another runtime computed for the reference.
    """

    model: Model
    against: Model | None
    entry: str
    values: TensorStore
    shared: Mapping[str, str]
    fixed: frozenset[str]
    outputs: frozenset[str]
    recast: Mapping[str, DType]
    stood_in: frozenset[str]


@functools.lru_cache(maxsize=2)
def graph_of(model: Model, entry: str) -> Graph:
    return open_graph(model, entry)


def with_names_of(model: Model, signature: Signature) -> Model:
    """A part that was extracted between this signature's tensors, under the names that those have there."""

    def renamed(specs: Sequence[TensorSpec], before: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        known = {spec.tensor: spec for spec in before}
        return tuple(
            replace(spec, name=edge.name, outer=edge.outer, keys=edge.keys)
            for spec in specs
            for edge in [known[spec.name]]
        )

    own = model.signature()
    inputs, outputs = renamed(own.inputs, signature.inputs), renamed(own.outputs, signature.outputs)
    return replace(model, signatures=(Signature(own.name, inputs, outputs, own.symbol),))


def _is_copy(node: Node) -> bool:
    return node.semantics.function is Function.IDENTITY


def computing_nodes(model: Model, entry: str) -> list[Node]:
    """The nodes that are more than a copy, without attributes; none if the model cannot be opened."""
    try:
        return [replace(node, attributes={}) for node in graph_of(model, entry).nodes if not _is_copy(node)]
    except Unsupported as error:
        _log.info("no culprit is sought, since %s", error)
        return []


def on_target(graph: Graph, reference: Target | None) -> Evaluate | None:
    """Evaluates nodes on another reference than the format's own."""
    if reference is None:
        return None

    def evaluate(node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
        values = {name: value for name, value in zip(node.inputs, inputs, strict=True) if value is not None}
        part = graph.extract([node], values, [name for name in node.outputs if name])
        call = Call({spec.name: values[spec.name] for spec in part.signature().inputs})
        (outputs,) = steps.run_here(part, reference, [call])
        return [outputs.get(name) for name in node.outputs]

    return evaluate


def record_values(graph: Graph, inputs: Tensors, path: Path, reference: Target | None = None) -> TensorStore:
    values = TensorStore(path)
    for spec in graph.signature.inputs:
        values.add(spec.tensor, inputs[spec.name])
    for node, held in graph.walk(inputs, on_target(graph, reference)):
        announce(Stage.REFERENCE, "the reference")
        for name in filter(held.__contains__, filter(None, node.outputs)):
            values.add(name, held[name])
    return values


def laid_out_like(model: Model, other: Model, path: Path) -> Model:
    """So that its tensors can be found in the other's graph. It may write beside `path`."""
    if not model_format(other.format).channels_last:
        return model
    return spilled(model_format(model.format).with_channels_last(model), path.with_name(f"{path.name}-model"))


def trace_call(
    model: Model, against: Model | None, call: Call, path: Path, reference: Target | None
) -> tuple[Trace, list[Part]]:
    """Raises Failure if the model cannot be taken apart."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    graph_of.cache_clear()
    _traces.clear()
    model, against = model.for_call(call.inputs), against and against.for_call(call.inputs)
    try:
        model = laid_out_like(model, against, path) if against else model
        graph = graph_of(model, call.entry)
        values = record_values(graph, stored_inputs(graph, call.inputs), path, reference)
        running = graph_of(against, call.entry) if against else graph
        pairs = _paired(graph, values, running, call.inputs) if against else _Pairs({n: n for n in values})
    except Failure:
        raise
    except Exception as error:
        raise raised(Verdict.UNSUPPORTED, Stage.REFERENCE, error) from error
    outputs = frozenset(spec.tensor for spec in running.signature.outputs)
    stood_in = frozenset(
        name for node in graph.nodes if graph.stood_in(node) for name in node.outputs if name
    )
    within = _within_kernels(running) - outputs
    shared = {name: counterpart for name, counterpart in pairs.shared.items() if name not in within}
    trace = Trace(
        model, against, call.entry, values, shared, fixed_tensors(graph), outputs, pairs.recast, stood_in
    )
    _traces[path] = cutter = Cutter(trace)
    return trace, [
        cutter.part(node, pairs) for node in running.nodes if any(n in shared for n in node.outputs)
    ]


@dataclass(frozen=True, slots=True)
class _Pairs:
    """`shared` and `recast` are those of `Trace`. The others are tensors of the second graph."""

    shared: Mapping[str, str]
    guesses: Collection[str] = ()
    twins: Collection[str] = ()
    recast: Mapping[str, DType] = field(default_factory=dict)


def _paired(graph: Graph, values: TensorStore, running: Graph, inputs: Tensors) -> _Pairs:
    """Each of the model's tensors has one counterpart at most: one of its name, or else the last."""
    chosen: dict[str, tuple[str, bool]] = {}
    recast, twins = {}, set()
    for match in matches(graph, values, running, inputs, lossy=False):
        own, other = values.form(match.counterpart)[0], match.value.dtype
        if running.casts_edges and own != other and is_float(own) and is_float(other):
            recast[match.tensor] = other
        if not match.guess or chosen.get(match.counterpart, ("", True))[1]:
            chosen[match.counterpart] = match.tensor, match.guess
        if match.twin:
            twins.add(match.tensor)
    shared = edge_of(graph, running, "inputs") | {tensor: name for name, (tensor, _) in chosen.items()}
    return _Pairs(shared, {tensor for tensor, guess in chosen.values() if guess}, twins, recast)


def _within_kernels(graph: Graph) -> set[str]:
    """The floats between an operator and the conversions around it, which runtimes make one kernel of."""
    within: set[str] = set()
    activations = (each for each in graph.nodes if each.semantics.function in (Function.RELU, Function.CLIP))
    clamped = {each.outputs[0]: each.inputs[:1] for each in activations}
    for node in graph.nodes:
        function = node.semantics.function
        is_weight = function is Function.DEQUANTIZE_FROM_RANGE and node.inputs[0] in graph.constants
        if is_weight or function is Function.DEQUANTIZE:
            within.update(node.outputs)
        elif function is Function.QUANTIZE and Quantized.RESULTS in node.semantics.quantized:
            within.update([node.inputs[0], *clamped.get(node.inputs[0], ())])
    return within


def cut(trace: Trace, nodes: Collection[int], outputs: Sequence[str]) -> Program:
    """These nodes of the graph that the target runs, as a program whose one call holds the right answers."""
    if trace.values.path not in _traces:
        _traces.clear()
        _traces[trace.values.path] = Cutter(trace)
    return _traces[trace.values.path].cut(nodes, outputs)


class Cutter:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._graph = graph_of(trace.model, trace.entry)
        self._running = graph_of(trace.against, trace.entry) if trace.against else self._graph
        self._counterparts = set(trace.shared.values())
        self._producers = {
            graph: {name: at for at, node in enumerate(graph.nodes) for name in node.outputs if name}
            for graph in (self._graph, self._running)
        }

    def _cone(self, graph: Graph, tensors: Sequence[str], stops: Callable[[str], bool]) -> set[int]:
        producers = self._producers[graph]
        found: set[int] = set()
        waiting = [producers[name] for name in tensors if name in producers]
        while waiting:
            if (at := waiting.pop()) not in found:
                found.add(at)
                inputs = graph.nodes[at].inputs
                waiting += [producers[name] for name in inputs if name in producers and not stops(name)]
        return found

    def part(self, node: Node, pairs: _Pairs) -> Part:
        shared, values = self._trace.shared, self._trace.values
        writes = tuple(name for name in node.outputs if name in shared)
        nodes = self._cone(self._running, writes, shared.__contains__)
        outside = read_from_outside([self._running.nodes[at] for at in nodes])
        reads = frozenset(name for name in outside if name in shared)
        cone = self._cone(self._graph, [shared[name] for name in writes], self._counterparts.__contains__)
        named = [each for each in (self._graph.nodes[at] for at in sorted(cone)) if not _is_copy(each)]
        size = sum(values.bytes_of(shared[name]) for name in (*reads, *writes))
        size += sum(self._running.constants[name].nbytes for name in outside if name not in shared)
        return Part(
            tuple(replace(each, attributes={}) for each in named),
            frozenset(nodes),
            reads,
            writes,
            size,
            next((each.name for each in named[::-1] if each.semantics.function not in CONVERTING), node.name),
            guess=any(name in pairs.guesses for name in writes),
            twin=all(name in pairs.twins for name in writes),
            nests=node.semantics.function is Function.CONTROL_FLOW,
            random=any(draws_at_random(self._running.nodes[at]) for at in nodes),
            quantized=node.semantics.function in QUANTIZING or Quantized.RESULTS in node.semantics.quantized,
            narrow=any(
                is_narrow(self._trace.recast.get(name, values.form(shared[name])[0])) for name in writes
            ),
        )

    def cut(self, positions: Collection[int], outputs: Sequence[str]) -> Program:
        trace, shared = self._trace, self._trace.shared
        nodes = [self._running.nodes[at] for at in sorted(positions)]
        read = [name for name in read_from_outside(nodes) if name in shared]
        wanted = [shared[name] for name in outputs]
        sources = self._sources(wanted, {shared[name] for name in read}) if trace.against else nodes
        needed = (*read_from_outside(sources), *(shared[name] for name in read), *wanted)
        values = {name: trace.values[name] for name in needed if name in trace.values}
        dynamic = not all(spec.is_static for spec in self._graph.signature.inputs)
        models = [self._graph.extract(sources, values, wanted, frozen=trace.fixed, dynamic=dynamic)]
        if trace.against:
            own = {name: values[shared[name]] for name in (*read, *outputs)}
            other = self._cut_against(nodes, own, read, outputs, dynamic)
            # Most parts are the same in both, and then their weights are held and sent once.
            models.append(models[0] if other == models[0] else other)
        inputs = {spec.name: values[spec.name] for each in models for spec in each.signature().inputs}
        # Stored answers count as right, which a stand-in's may not be. The reference then runs, and says so.
        doubtful = any(trace.stood_in.intersection(node.outputs) for node in sources)
        call = Call(
            inputs, expected=None if doubtful else {name: values[name] for name in wanted}, traced=True
        )
        return Program(models[0], (call,), against=tuple(models[1:]))

    def _sources(self, wanted: Sequence[str], read: set[str]) -> list[Node]:
        """The model's nodes for these tensors. They start where the other graph's do, for a fair budget."""
        downstream, producers = set(read), self._producers[self._graph]
        first = min((producers.get(name, -1) for name in read), default=-1) + 1
        last = max((producers.get(name, -1) for name in wanted), default=-1)
        for node in self._graph.nodes[first : last + 1]:
            if downstream.intersection(node.inputs):
                downstream.update(filter(None, node.outputs))

        def stops(name: str) -> bool:
            return name in read or (name in self._counterparts and name not in downstream)

        return [self._graph.nodes[at] for at in sorted(self._cone(self._graph, wanted, stops))]

    def _cut_against(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        read: Sequence[str],
        outputs: Sequence[str],
        dynamic: bool,
    ) -> Model:
        shared = self._trace.shared
        # A wrong scale is the fault of the operator that writes the tensor, and not of its readers too.
        for name in read:
            self._running.read_as(name, self._graph, shared[name])
        frozen = [name for name in read if shared[name] in self._trace.fixed]
        whole = self._running.signature
        outer = {spec.tensor: spec for spec in (*whole.inputs, *whole.outputs) if spec.outer or spec.keys}
        recast = {n: dtype for n, dtype in self._trace.recast.items() if n in values and n not in outer}
        held = {**values, **{name: values[name].astype(dtype) for name, dtype in recast.items()}}
        held |= {name: edges.inward(spec, values[name]) for name, spec in outer.items() if name in values}
        part = self._running.extract(nodes, held, outputs, frozen=frozen, dynamic=dynamic)
        if recast:
            part = self._running.cast_edges(part, {name: values[name].dtype for name in recast})

        def renamed(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
            return tuple(
                replace(spec, name=shared[spec.name], outer=edge.outer, keys=edge.keys)
                for spec in specs
                for edge in [outer.get(spec.name, spec)]
            )

        own = part.signature()
        return replace(
            part, signatures=(Signature(own.name, renamed(own.inputs), renamed(own.outputs), own.symbol),)
        )
