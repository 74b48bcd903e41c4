"""What a model does with each input, which decides the values that are valid for it."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Function, Lookup, resolve
from opdiff.core.tensors import Array, Tensors, is_integer

KEEPING_VALUES = (Function.IDENTITY, Function.RESHAPE, Function.CAST)
_LENGTHS = re.compile(r"(^|[^a-z])(seq)?len(s|gths?)?($|[^a-z])")
# No table has a key that is as large as the numbers that mark the columns.
_MARK = 1 << 22

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Roles:
    """By input: the size of the smallest table that it indexes, or of the sequences whose lengths it holds.

    `categories` has the keys that are known for each of its columns, by their index along the last axis.
    """

    masks: set[str]
    tables: dict[str, int] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    categories: dict[str, dict[int, list[object]]] = field(default_factory=dict)


def find_roles(graph: Graph | None, probe: Tensors) -> Roles:
    """Follows the inputs through a run on `probe`, as far as that gets."""
    roles = Roles({name for name in probe if "mask" in name.lower()})
    if graph is not None:
        try:
            _follow_integers(graph, probe, roles)
        except Exception as error:  # Zeros are not valid for every model.
            _log.info("the inputs' roles are known only up to a node that rejects zeros: %s", error)
        for name, column, keys in _categories(graph, probe):
            roles.categories.setdefault(name, {}).setdefault(column, []).extend(keys)
    for name, value in probe.items():
        if is_integer(value.dtype) and value.ndim <= 1 and _LENGTHS.search(name.lower()):
            steps = _steps(graph, probe, name)
            roles.lengths.update({name: steps} if steps and name not in roles.lengths else {})
    roles.masks.difference_update(roles.tables, roles.lengths)
    return roles


def _steps(graph: Graph | None, probe: Tensors, lengths: str) -> int:
    """The likeliest length of the sequences: that of the first dynamic axis after a batch, or of axis 1."""
    sequences = {name: value.shape for name, value in probe.items() if value.ndim > 1}
    dynamic = (
        sequences[spec.name][axis]
        for spec in (graph.signature.inputs if graph else ())
        for axis, size in enumerate(spec.shape or ())
        if axis and spec.name in sequences and not isinstance(size, int)
    )
    return next(dynamic, next((shape[1] for shape in sequences.values()), 0))


def _follow_integers(graph: Graph, probe: Tensors, roles: Roles) -> None:
    # By tensor: the inputs that it is a copy of, and those that it is integer arithmetic on.
    copies = {spec.tensor: {spec.name} for spec in graph.signature.inputs}
    carries = {tensor: set(names) for tensor, names in copies.items()}
    counting: dict[str, int] = {}
    readers = [
        (at, node) for at, node in enumerate(graph.nodes) if node.semantics.function is not Function.SHAPE
    ]
    last_read = {name: at for at, node in readers for name in node.inputs}
    casts = {name for _, node in readers if node.semantics.function in KEEPING_VALUES for name in node.inputs}
    given = graph.by_tensor(probe)
    followed = (name for name, value in given.items() if is_integer(value.dtype) or name in casts)
    # The walk ends with the last node that reads what is followed, which is early in most models.
    last = max((last_read.get(name, -1) for name in followed), default=-1)
    for at, (node, values) in enumerate(graph.walk(probe) if last >= 0 else ()):
        function = node.semantics.function
        if function is Function.RANGE:
            counting[node.outputs[0]] = values[node.outputs[0]].size
        elif function in (*KEEPING_VALUES, Function.MOVE) and node.inputs and node.inputs[0] in counting:
            counting[node.outputs[0]] = counting[node.inputs[0]]
        if function is not Function.SHAPE and any(name in carries for name in node.inputs):
            read = _note_roles(node, values, carries, counting, roles)
            if function is Function.SUBTRACT and _is_one_minus(node, values, graph):
                roles.masks.update(n for n in copies.get(node.inputs[1], ()) if is_integer(probe[n].dtype))
            if function in KEEPING_VALUES and len(node.outputs) == 1 and node.inputs[0] in copies:
                copies[node.outputs[0]] = copies[node.inputs[0]]
                carries[node.outputs[0]] = carries[node.inputs[0]]
            # Indices that are found in a float input have nothing to do with its range.
            elif sources := {
                each for name in read if is_integer(values[name].dtype) for each in carries[name]
            }:
                made = (name for name in node.outputs if name in values and is_integer(values[name].dtype))
                carries.update(dict.fromkeys(made, sources))
            last = max(last, *(last_read.get(name, -1) if name in carries else -1 for name in node.outputs))
        if at >= last:
            return


def _note_roles(
    node: Node, values: Tensors, carries: Mapping[str, set[str]], counting: Mapping[str, int], roles: Roles
) -> list[str]:
    """Returns the followed tensors whose values go on into the node's results."""
    read, semantics = [name for name in node.inputs if name in carries], node.semantics

    def note(sizes: dict[str, int], found: tuple[str, int] | None) -> None:
        if found and found[0] in read:
            sizes.update({name: min(found[1], sizes.get(name, found[1])) for name in carries[found[0]]})
            read.remove(found[0])

    if semantics.function is Function.ONE_HOT:
        note(roles.tables, (node.inputs[0], int(values[node.inputs[1]].item())))
    note(roles.tables, _extent(node, semantics.lookup, values))
    note(roles.lengths, _extent(node, semantics.lengths, values))
    # A sequence mask compares each step's number with the lengths.
    steps = [counting[name] for name in node.inputs if counting.get(name)]
    if semantics.function is Function.STEP and steps and is_integer(values[read[0]].dtype):
        note(roles.lengths, (read[0], steps[0]))
    return read


def _extent(node: Node, lookup: Lookup | None, values: Tensors) -> tuple[str, int] | None:
    """The tensor of indices, and how many places they may choose from."""
    operands = {position: values[name] for position, name in enumerate(node.inputs) if name}
    if lookup is None or lookup.indices not in operands:
        return None
    shape, axis = operands[lookup.table].shape, np.asarray(resolve(lookup.axis, operands)).item()
    sizes = shape[axis:][: operands[lookup.indices].shape[-1] if lookup.coordinates else 1]
    return (node.inputs[lookup.indices], min(sizes)) if sizes else None


def _is_one_minus(node: Node, values: Mapping[str, Array], graph: Graph) -> bool:
    """Attention turns a mask into a bias by way of 1 - mask."""
    return node.inputs[0] in graph.constants and bool((values[node.inputs[0]] == 1).all())


def _categories(graph: Graph, probe: Tensors) -> Iterator[tuple[str, int, list[object]]]:
    """Marks each column with a value of its own, and sees which marks arrive where keys are looked up."""
    tables = {node: keys for node in graph.nodes if (keys := graph.categories(node)) is not None}
    marked, columns = {}, dict[object, tuple[str, int]]()
    for name, value in probe.items() if tables else ():
        numbers = [_MARK + len(columns) + at for at in range(value.shape[-1] if value.ndim else 1)]
        marks = np.array([b"m%dm" % each for each in numbers] if value.dtype.kind == "O" else numbers)
        marks = marks.astype(value.dtype)
        marked[name] = np.array(np.broadcast_to(marks if value.ndim else marks.reshape(()), value.shape))
        columns.update({mark: (name, at) for at, mark in enumerate(marks.tolist())})
    for node, keys in tables.items():
        try:
            (operand,) = graph.compute(node.inputs[:1], graph.by_tensor(marked)).values()
        except Exception as error:  # An earlier table may reject the marks.
            _log.info("the categories of %s belong to no known column: %s", node.name, error)
            continue
        for mark in dict.fromkeys(operand.ravel().tolist()):
            if mark in columns:
                yield (
                    *columns[mark],
                    [key for key in keys if isinstance(key, bytes) == isinstance(mark, bytes)],
                )
