"""What a model does with each input, which decides the values that are valid for it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from opdiff.core.graph import Graph, Node
from opdiff.core.tensors import Array, Tensors, is_integer

# By operator: the positions of the table and of the indices among its inputs.
LOOKUPS = {
    **dict.fromkeys(("Gather", "GatherV2", "GatherElements", "GATHER"), (0, 1)),
    **dict.fromkeys(("GatherND", "GatherNd", "GATHER_ND"), (0, 1)),
    **dict.fromkeys(("ScatterND", "ScatterElements", "TensorScatterUpdate"), (0, 1)),
    "EMBEDDING_LOOKUP": (1, 0),
}
SHAPE_READERS = {"Shape", "ShapeN", "Size", "Rank", "SHAPE", "RANK"}
CASTS = {"Cast", "CAST"}
MOVES = {"Identity", "Reshape", "RESHAPE", "Squeeze", "SQUEEZE", "Unsqueeze", "ExpandDims", "EXPAND_DIMS"}
SUBTRACTIONS = {"Sub", "SUB"}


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
    with suppress(Exception):
        for node, values in graph.walk(probe):
            read = [name for name in node.inputs if name in carries]
            if not read or node.op in SHAPE_READERS:
                continue
            if (lookup := _lookup(node, values)) is not None:
                indices, size = lookup
                tables.update({name: min(size, tables.get(name, size)) for name in carries.get(indices, ())})
                read = [name for name in read if name != indices]
            if node.op in SUBTRACTIONS and _is_one_minus(node, values, graph):
                masks.update(name for name in copies.get(node.inputs[1], ()) if is_integer(probe[name].dtype))
            if node.op in CASTS | MOVES and node.inputs[0] in copies:
                copies[node.outputs[0]] = copies[node.inputs[0]]
                carries[node.outputs[0]] = carries[node.inputs[0]]
                continue
            # ArgMax and its like make integers that have nothing to do with the range of a float input.
            sources = {source for name in read if is_integer(values[name].dtype) for source in carries[name]}
            carries.update(
                {name: sources for name in node.outputs if name and is_integer(values[name].dtype)}
            )
    return Roles(tables, frozenset(masks - tables.keys()))


def _may_index(graph: Graph, probe: Tensors) -> bool:
    ops = {node.op for node in graph.nodes}
    integers = any(is_integer(value.dtype) for value in probe.values())
    return bool((integers or ops & CASTS) and ops & {*LOOKUPS, *SUBTRACTIONS, "OneHot", "ONE_HOT"})


def _lookup(node: Node, values: Mapping[str, Array]) -> tuple[str, int] | None:
    """The tensor of indices, and how many places they may choose from."""
    if node.op in ("OneHot", "ONE_HOT"):
        return node.inputs[0], int(values[node.inputs[1]].item())
    if node.op not in LOOKUPS:
        return None
    table, indices = (node.inputs[position] for position in LOOKUPS[node.op])
    shape = values[table].shape
    if node.op.upper().endswith(("ND", "SCATTERUPDATE")):
        first = node.attributes.get("batch_dims", 0)
        return indices, min(shape[first : first + values[indices].shape[-1]])
    axis = values[node.inputs[2]].item() if node.op == "GatherV2" else node.attributes.get("axis", 0)
    return indices, shape[axis]


def _is_one_minus(node: Node, values: Mapping[str, Array], graph: Graph) -> bool:
    """Attention turns a mask into a bias by way of 1 - mask."""
    return node.inputs[0] in graph.constants and bool((values[node.inputs[0]] == 1).all())
