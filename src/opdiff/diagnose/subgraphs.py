"""Nodes as a result shows them: attributes and shapes, but no weights."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph, Node, read_from_outside
from opdiff.core.model import Model
from opdiff.core.result import NodeInfo, Stage, Subgraph, TensorInfo
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors, dtype_name, is_float, is_integer
from opdiff.diagnose.trace import Trace, graph_of
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial
from opdiff.judge.difference import show
from opdiff.judge.special_values import INFINITE, NAN, kinds_in, where_special

MOST_NODES = 16
_MOST_LISTED = 8

_log = logging.getLogger(__name__)


def of_nodes(executor: Executor, trace: Trace, names: Collection[str]) -> Subgraph | None:
    return _asked(executor, _in_trace, trace, names)


def of_model(executor: Executor, trial: Trial, call: int = 0) -> Subgraph | None:
    given = trial.program.calls[call]
    return _asked(executor, _whole, trial.program.model, Call(given.inputs, given.entry), trial.outputs[call])


def _asked(executor: Executor, *call: Any) -> Subgraph | None:
    try:
        found: Subgraph | None = executor.call(*call, stage=Stage.REFERENCE)
    except Failure as failure:
        _log.info("the nodes cannot be shown: %s", failure)
        return None
    return found


def _in_trace(trace: Trace, names: Collection[str]) -> Subgraph:
    graph = graph_of(trace.model, trace.entry)
    return _subgraph(graph, [node for node in graph.nodes if node.name in names], trace.values, trace.fixed)


def _whole(model: Model, call: Call, outputs: Tensors) -> Subgraph | None:
    try:
        graph = graph_of(model.for_call(call.inputs), call.entry)
    except Unsupported:
        return None
    sides = ((graph.signature.inputs, call.inputs), (graph.signature.outputs, outputs))
    values = {spec.tensor: held[spec.name] for specs, held in sides for spec in specs if spec.name in held}
    # A copy that only names an output says nothing, and its operand has the same value.
    nodes = list(graph.nodes)
    while (
        len(nodes) > 1
        and nodes[-1].semantics.function is Function.IDENTITY
        and nodes[-1].outputs[0] in values
    ):
        copy = nodes.pop()
        values |= {
            old: values[new] for old, new in zip(copy.inputs, copy.outputs, strict=False) if new in values
        }
    return _subgraph(graph, nodes, values, ())


def _subgraph(graph: Graph, nodes: Sequence[Node], values: Tensors, fixed: Collection[str]) -> Subgraph:
    shown, tensors = nodes[:MOST_NODES], {}
    for name in read_from_outside(shown):
        if name in graph.constants:
            tensors[name] = _tensor(graph.constants[name], constant=True)
        elif name in values:
            tensors[name] = _tensor(values[name], constant=name in fixed)
    for name in (name for node in shown for name in node.outputs if name in values):
        tensors[name] = TensorInfo(dtype_name(values[name].dtype), values[name].shape)
    described = (
        NodeInfo(node.name, node.op, node.inputs, node.outputs, _as_text(graph.shown_attributes(node)))
        for node in shown
    )
    return Subgraph(tuple(described), tensors, len(nodes) - len(shown))


def _as_text(attributes: Mapping[str, object]) -> dict[str, str]:
    def text(value: object) -> str:
        if isinstance(value, list | tuple):
            # A long list may be a model's weights, as those of a tree ensemble are.
            return (
                f"[{', '.join(map(text, value))}]" if len(value) <= _MOST_LISTED else f"{len(value)} values"
            )
        return f"{value:.7g}" if isinstance(value, float) else str(value)[:200]

    return {name: text(value) for name, value in attributes.items() if value is not None}


def _tensor(array: Array, *, constant: bool) -> TensorInfo:
    numbers, values = is_float(array.dtype) or is_integer(array.dtype), ""
    may_be_weights = constant and array.size > 1 and not (is_integer(array.dtype) and array.itemsize >= 4)
    if 0 < array.size <= _MOST_LISTED and not may_be_weights and array.dtype.kind != "O":
        values = ", ".join(map(show, array.flat))
    elif numbers and not constant and (finite := array[~where_special(array, (NAN, INFINITE))]).size:
        values = f"{show(finite.min())} to {show(finite.max())}"
    return TensorInfo(dtype_name(array.dtype), array.shape, constant, values, kinds_in(array))
