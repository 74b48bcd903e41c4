"""Makes a failing program smaller, and rids it of its owner's weights and data, as far as it still fails."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff.core.case import Call, Program
from opdiff.core.graph import Graph, Node, read_from_outside
from opdiff.core.model import Model
from opdiff.core.model_format import digest, open_graph
from opdiff.core.result import Stage
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, is_float
from opdiff.diagnose.probe import Outcome
from opdiff.diagnose.trace import on_target, with_names_of
from opdiff.engine.worker import announce

MOST_SIZES = 6
# A constant of no more elements is more likely a setting, such as a scale for each axis, than a weight.
SETTING = 8


@dataclass(frozen=True)
class Change:
    """`windows` gives, for each size of an axis, the start and length of the slice that is kept.

    Weights of more than `random_above` elements are replaced by random ones.
    """

    windows: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    random_above: int | None = None
    random_inputs: bool = False


@dataclass(frozen=True)
class Contents:
    """`sizes` are those of the axes that may be shortened, largest first."""

    sizes: list[int]
    has_weights: bool


@dataclass(frozen=True)
class Shrunk:
    """`drawn` are the digests of its random tensors, or None if the program is as it was."""

    program: Program
    outcome: Outcome
    drawn: frozenset[bytes] | None = None


# Returns the changed program if it fails as the original does.
Attempt = Callable[[Change], Shrunk | None]


def shrink(best: Shrunk, contents: Contents, attempt: Attempt) -> Shrunk:
    outcome, change = best.outcome, Change()
    for size in contents.sizes[:MOST_SIZES]:
        worst = _worst_place(outcome, size)
        for length in sorted({2, max(size // 8, 2), max(size // 2, 2)}):
            candidate = replace(change, windows={**change.windows, size: (min(worst, size - length), length)})
            if found := attempt(candidate):
                best, change = found, candidate
                break
    for above in (1, SETTING) if contents.has_weights else ():
        if found := attempt(candidate := replace(change, random_above=above)):
            best, change = found, candidate
            break
    return attempt(replace(change, random_inputs=True)) or best


def _worst_place(outcome: Outcome, size: int) -> int:
    difference = outcome.difference
    if not difference or not difference.elements or size not in difference.shape:
        return 0
    return difference.elements[0].index[difference.shape.index(size)]


def _weights(graph: Graph) -> dict[str, Array]:
    held = {name: graph.constants[name] for name in read_from_outside(graph.nodes) if name in graph.constants}
    return {
        name: value
        for name, value in held.items()
        if value.size > 1 and (is_float(value.dtype) or value.itemsize == 1 or graph.quantization(name))
    }


def _hash(value: Array) -> bytes:
    return hashlib.sha256(repr(value.shape).encode() + value.tobytes()).digest()


def _graphs(program: Program) -> list[Graph]:
    call = program.calls[0]
    return [
        open_graph(model.for_call(call.inputs), call.entry) for model in (program.model, *program.against)
    ]


def contents_of(program: Program) -> Contents:
    """Runs in a worker."""
    graphs = _graphs(program)
    weights = [list(_weights(graph).values()) for graph in graphs]
    arrays = [*program.calls[0].inputs.values(), *weights[0]]
    sizes = sorted({size for array in arrays for size in array.shape if size > 3}, reverse=True)
    return Contents(sizes, any(weights))


def changed(program: Program, change: Change, reference: Target | None) -> tuple[Program, frozenset[bytes]]:
    """With the digests of its random tensors. Runs in a worker, and raises anything if it is not valid."""
    announce(Stage.REFERENCE, "the reference")
    graphs = _graphs(program)
    weights = [_weights(graph) for graph in graphs]
    # Two models' weights that differ must go on differing in the same way.
    common = set.intersection(*({_hash(value) for value in own.values()} for own in weights))
    tables = {size for value in weights[0].values() for size in value.shape}
    inputs = {name: _changed_input(value, change, tables) for name, value in program.calls[0].inputs.items()}
    drawn = set()
    for name, value in inputs.items():
        if change.random_inputs and (is_float(value.dtype) or value.itemsize == 1):
            inputs[name] = _random_like(value)
            drawn.add(digest(inputs[name]))
    built: list[tuple[Model, Tensors]] = []
    for graph, own in zip(graphs, weights, strict=True):
        constants = {
            name: _resized(graph.constants[name], change)
            for name in read_from_outside(graph.nodes)
            if name in graph.constants
        }
        for name, value in own.items():
            if (
                change.random_above is not None
                and value.size > change.random_above
                and _hash(value) in common
            ):
                constants[name] = _random_like(_sliced(value, change))
                drawn.add(digest(constants[name]))
        built.append(_rebuilt(graph, inputs, constants, None if built else reference))
    (model, outputs), *others = built
    against = tuple(each for each, _ in others)
    return Program(model, (Call(inputs, expected=outputs, traced=True),), against=against), frozenset(drawn)


def _rebuilt(
    graph: Graph, inputs: Tensors, constants: Tensors, reference: Target | None
) -> tuple[Model, Tensors]:
    evaluate = on_target(graph, reference) or graph.evaluate

    def with_constants(node: Node, operands: Sequence[Array | None]) -> Sequence[Array | None]:
        return evaluate(
            node, [constants.get(name, value) for name, value in zip(node.inputs, operands, strict=True)]
        )

    values = {name: value for _, held in graph.walk(inputs, with_constants) for name, value in held.items()}
    values.update(constants)
    signature = graph.signature
    model = graph.extract(graph.nodes, values, [spec.tensor for spec in signature.outputs], dynamic=True)
    return with_names_of(model, signature), {spec.name: values[spec.tensor] for spec in signature.outputs}


def _sliced(value: Array, change: Change) -> Array:
    windows = (change.windows.get(size, (0, size)) for size in value.shape)
    return np.array(value[tuple(slice(start, start + length) for start, length in windows)], value.dtype)


def _resized(constant: Array, change: Change) -> Array:
    """A short list of integers may be a shape, which names the sizes."""
    if constant.dtype.name in ("int32", "int64") and constant.ndim <= 1 and constant.size <= SETTING:
        sizes = [
            change.windows[size][1] if size in change.windows else size for size in constant.ravel().tolist()
        ]
        return np.array(sizes, constant.dtype).reshape(constant.shape)
    return _sliced(constant, change)


def _changed_input(value: Array, change: Change, tables: Collection[int]) -> Array:
    value = _sliced(value, change)
    if value.dtype.name in ("int32", "int64") and value.size and value.min() >= 0:
        # These may be indices into a table that is now shorter.
        fitting = [size for size in change.windows if size in tables and size > value.max()]
        return np.asarray(value % change.windows[max(fitting)][1]) if fitting else value
    return value


def _random_like(value: Array) -> Array:
    """Of the same sign and order of magnitude. Equal arrays get equal replacements."""
    random = np.random.default_rng(list(_hash(value)[:2]))
    numbers = np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0)
    top = 2.0 ** np.ceil(np.log2(np.abs(numbers).max(initial=0) or 1))
    drawn = random.uniform(-top if (numbers < 0).any() else top / 16, top, value.shape)
    if value.dtype.kind == "b":
        return np.asarray(drawn > top / 2)
    return np.asarray(drawn * 0.99).astype(value.dtype)
