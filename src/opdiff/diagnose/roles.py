"""What a model does with each input, which decides the values that are valid for it."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Function, resolve
from opdiff.core.tensors import Array, Tensors, is_integer

KEEPING_VALUES = (Function.IDENTITY, Function.RESHAPE, Function.CAST)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Roles:
    """`tables` holds, by input, the size of the smallest table that it indexes."""

    tables: Mapping[str, int]
    masks: frozenset[str]


def find_roles(graph: Graph | None, probe: Tensors) -> Roles:
    """Follows the integer inputs through a run on `probe`, as far as that gets."""
    masks = {name for name in probe if "mask" in name.lower()}
    tables: dict[str, int] = {}
    if graph is None or not _may_index(graph, probe):
        return Roles(tables, frozenset(masks))
    # By tensor: the inputs that it is a copy of, and those that it is integer arithmetic on.
    copies = {spec.tensor: {spec.name} for spec in graph.signature.inputs}
    carries = {tensor: set(names) for tensor, names in copies.items()}
    for node, values in _as_far_as_it_runs(graph, probe):
        read = [name for name in node.inputs if name in carries]
        function = node.semantics.function
        if not read or function is Function.SHAPE:
            continue
        if (lookup := _lookup(node, values)) is not None:
            indices, size = lookup
            tables.update({name: min(size, tables.get(name, size)) for name in carries.get(indices, ())})
            read = [name for name in read if name != indices]
        if function is Function.SUBTRACT and _is_one_minus(node, values, graph):
            masks.update(name for name in copies.get(node.inputs[1], ()) if is_integer(probe[name].dtype))
        if function in KEEPING_VALUES and len(node.outputs) == 1 and node.inputs[0] in copies:
            copies[node.outputs[0]] = copies[node.inputs[0]]
            carries[node.outputs[0]] = carries[node.inputs[0]]
            continue
        # Indices that are found in a float input have nothing to do with its range.
        sources = {source for name in read if is_integer(values[name].dtype) for source in carries[name]}
        carries.update(
            {name: sources for name in node.outputs if name in values and is_integer(values[name].dtype)}
        )
    return Roles(tables, frozenset(masks - tables.keys()))


def _as_far_as_it_runs(graph: Graph, probe: Tensors) -> Iterator[tuple[Node, dict[str, Array]]]:
    try:
        yield from graph.walk(probe)
    except Exception as error:  # Zeros are not valid for every model.
        _log.info("the inputs' roles are known only up to a node that rejects zeros: %s", error)


def _may_index(graph: Graph, probe: Tensors) -> bool:
    functions = {node.semantics.function for node in graph.nodes}
    integers = Function.CAST in functions or any(is_integer(value.dtype) for value in probe.values())
    looks_up = Function.ONE_HOT in functions or any(node.semantics.lookup for node in graph.nodes)
    return integers and (looks_up or Function.SUBTRACT in functions)


def _lookup(node: Node, values: Mapping[str, Array]) -> tuple[str, int] | None:
    """The tensor of indices, and how many places they may choose from."""
    if node.semantics.function is Function.ONE_HOT:
        return node.inputs[0], int(values[node.inputs[1]].item())
    if (lookup := node.semantics.lookup) is None:
        return None
    operands = {position: values[name] for position, name in enumerate(node.inputs) if name}
    shape, axis = operands[lookup.table].shape, np.asarray(resolve(lookup.axis, operands)).item()
    sizes = shape[axis:][: operands[lookup.indices].shape[-1] if lookup.coordinates else 1]
    return (node.inputs[lookup.indices], min(sizes)) if sizes else None


def _is_one_minus(node: Node, values: Mapping[str, Array], graph: Graph) -> bool:
    """Attention turns a mask into a bias by way of 1 - mask."""
    return node.inputs[0] in graph.constants and bool((values[node.inputs[0]] == 1).all())
