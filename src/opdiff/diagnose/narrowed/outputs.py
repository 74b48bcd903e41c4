"""What a float model's outputs are made of. The functions here run in a worker."""

import logging
from dataclasses import dataclass, field

import numpy as np

from opdiff.core import edges
from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph, Node, fixed_tensors, needed_for, read_from_outside
from opdiff.core.model import Model
from opdiff.core.model_format import model_format, open_graph
from opdiff.core.result import Stage
from opdiff.core.semantics import COPYING, Function
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float
from opdiff.engine.worker import announce
from opdiff.judge import quantized
from opdiff.judge.operators import RULES, Kind

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Makeup:
    """`ranked` outputs follow a choice among scores, so a little noise may put their rows in another order.

    For outputs that are joined, as boxes and scores are, `pieces` has the elements that each node gives.
    """

    ranked: frozenset[str] = frozenset()
    pieces: dict[str, dict[str, Array]] = field(default_factory=dict)


def makeup(model: Model, call: Call) -> Makeup:
    announce(Stage.REFERENCE, "the reference", slow=True)
    try:
        graph = open_graph(model.for_call(call.inputs), call.entry)
    except Unsupported as error:
        _log.info("the outputs are taken as wholes, since %s", error)
        return Makeup()
    scores = {spec.tensor for spec in graph.signature.inputs if is_float(as_dtype(spec.dtype))}
    ranked: set[str] = set()
    for node in (each for each in graph.nodes if each.semantics.function is not Function.SHAPE):
        lookup, ranks = node.semantics.lookup, RULES[node.semantics.function].kind is Kind.RANK
        if ranks or (lookup and node.inputs[lookup.indices] in scores) or ranked.intersection(node.inputs):
            ranked.update(node.outputs)
        if scores.intersection(node.inputs):
            scores.update(filter(None, node.outputs))
    names = frozenset(spec.name for spec in graph.signature.outputs if spec.tensor in ranked)
    return Makeup(names, _pieces(graph, call.inputs, {*ranked, *fixed_tensors(graph)}))


def _pieces(graph: Graph, inputs: Tensors, left_out: set[str]) -> dict[str, dict[str, Array]]:
    """Numbers each piece, and copies the numbers as the last nodes copy the pieces."""
    computing = {
        name: node
        for node in graph.nodes
        for name in node.outputs
        if node.semantics.function not in COPYING and name not in left_out
    }
    floats = (spec for spec in graph.signature.outputs if is_float(as_dtype(spec.dtype)))
    joined: dict[str, list[Node]] = {}
    for spec in (each for each in floats if each.tensor not in left_out):
        nodes = needed_for([spec.tensor], graph.nodes, computing)
        if sum(name in computing for name in read_from_outside(nodes)) > 1:
            joined[spec.name] = nodes
    read = {name for nodes in joined.values() for name in read_from_outside(nodes)} - graph.constants.keys()
    values = graph.compute(read, graph.by_tensor(inputs))
    numbers = {name: 1000 + at for at, name in enumerate(sorted(read)) if is_float(values[name].dtype)}
    values |= {name: np.full_like(values[name], number) for name, number in numbers.items()}
    found = {}
    for spec in (each for each in graph.signature.outputs if each.name in joined):
        (numbered,) = graph.compute([spec.tensor], values).values()
        masks = {computing[name].name: numbered == at for name, at in numbers.items() if name in computing}
        found[spec.name] = {name: mask for name, mask in masks.items() if mask.any()}
    return found


def operator_by_operator(model: Model, call: Call) -> Tensors:
    """The outputs with nothing fused, for a format that has no reference."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    graph = open_graph(model.for_call(call.inputs), call.entry)
    return edges.returned(graph.signature, graph.run(call.inputs))


def without_rounding(model: Model, call: Call) -> Tensors:
    """The outputs of a quantized model's float equivalent."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    equivalent = model_format(model.format).float_equivalent(model, call.entry)
    names = {spec.tensor: spec.name for spec in equivalent.signature.outputs}
    graph, inputs = open_graph(model.for_call(call.inputs), call.entry), dict(call.inputs)
    for spec in equivalent.signature.inputs:
        if scale := graph.quantization(spec.tensor):
            inputs[spec.name] = scale.real(inputs[spec.name])
    found = {}
    for _, name, value in quantized.unrounded(equivalent, inputs):
        if name in names:
            scale = graph.quantization(name)
            found[names[name]] = value / scale.scale + scale.zero_point if scale else value
    return found
