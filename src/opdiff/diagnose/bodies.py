"""A part with conditionals or loops, written out as the plain nodes that they run. Runs in a worker."""

from dataclasses import replace
from pathlib import Path

from opdiff.core.case import Call, Program
from opdiff.core.graph import Node, needed_for
from opdiff.core.model import Model
from opdiff.core.model_format import open_graph
from opdiff.core.result import Stage
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array
from opdiff.diagnose.models import spilled
from opdiff.diagnose.trace import with_names_of
from opdiff.engine.worker import announce


def written_out(program: Program, folder: Path) -> Program | None:
    """For its one call. None if the format cannot do that, or the loop is too long."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    (call,), given = program.calls, (program.model, *program.against)
    model, *against = (_written_out(each, call, folder / f"written-{at}") for at, each in enumerate(given))
    if (model, *against) == given:
        return None
    calls = (Call(call.inputs, model.signature().name, call.expected),)
    return replace(program, model=model, against=tuple(against), calls=calls)


def _written_out(model: Model, call: Call, path: Path) -> Model:
    graph, inputs = open_graph(model, call.entry), call.inputs
    nodes: list[Node] = []
    values, constants = graph.by_tensor(inputs), dict[str, Array]()
    for node, held in graph.walk(inputs):
        values |= {name: value for name, value in held.items() if name not in graph.constants}
        nests = node.semantics.function is Function.CONTROL_FLOW
        body = graph.unrolled(node, [held.get(name) for name in node.inputs]) if nests else None
        nodes += body.nodes if body else [node]
        constants |= body.constants if body else {}
    if nodes == list(graph.nodes):
        return model
    outputs = [spec.tensor for spec in graph.signature.outputs]
    part = graph.extract(needed_for(outputs, nodes), values | constants, outputs, frozen=constants)
    return spilled(with_names_of(part, graph.signature), path)
