"""Where a target or a converted copy computes with fewer bits than the model, and what that reaches."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from opdiff.core.expectation import Answer, Expectation
from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import COPYING, Function
from opdiff.core.tensors import Array, Tensors
from opdiff.judge.probing import CannotEvaluate, evaluate


def weight_only_products(graph: Graph) -> list[str]:
    """The results of the products of more than 8 bits with a matrix of quantized constants."""
    dequantized = {
        node.outputs[0]: node for node in graph.nodes if node.semantics.function is Function.DEQUANTIZE
    }

    def are_weights(name: str) -> bool:
        sources = [each for each in dequantized[name].inputs if each] if name in dequantized else []
        if not sources or any(each not in graph.constants for each in sources):
            return False
        stored = graph.constants[sources[0]]
        return stored.ndim == 2 and stored.itemsize == 1

    def has_eight_bits(name: str) -> bool:
        zero_point = dequantized[name].inputs[2:3] if name in dequantized else None
        return zero_point is not None and all(
            graph.constants[each].itemsize == 1 for each in zero_point if each in graph.constants
        )

    return [
        node.outputs[0]
        for node in graph.nodes
        if node.semantics.function in (Function.MATMUL, Function.DENSE)
        and not has_eight_bits(node.inputs[0])
        and are_weights(node.inputs[1])
    ]


def computed_from(graph: Graph, sources: Collection[str], inputs: Tensors) -> dict[str, Array]:
    """By output name, a mask of the elements that these tensors reach. It broadcasts, and is never empty."""
    whole, partly = set(sources), set[str]()
    for node in graph.nodes:
        read = [name for name in node.inputs if name and (name in whole or name not in graph.constants)]
        if node.semantics.function is Function.SHAPE or not any(n in whole or n in partly for n in read):
            continue
        joins = node.semantics.function in COPYING and not whole.issuperset(read)
        (partly if joins else whole).update(set(node.outputs).difference(sources))
    tensors = {spec.name: spec.tensor for spec in graph.signature.outputs}
    # Only an output that joins both kinds is worth a run of the graph.
    masks = _joined(graph, whole, partly, inputs) if partly.intersection(tensors.values()) else {}
    found = {name: masks.get(tensor, np.asarray(tensor in whole)) for name, tensor in tensors.items()}
    return {name: mask for name, mask in found.items() if mask.any()}


def _joined(graph: Graph, whole: set[str], partly: set[str], inputs: Tensors) -> dict[str, Array]:
    masks: dict[str, Array] = {}
    try:
        for node, values in graph.walk(inputs):
            if partly.intersection(node.outputs):
                reached = {name: np.asarray(True) for name in node.inputs if name in whole}
                masks |= _moved(graph, node, values, masks | reached)
    except Exception as error:  # Each framework has its own exceptions, and no common base.
        raise CannotEvaluate(str(error)) from error
    return masks


def _moved(graph: Graph, node: Node, values: Tensors, masks: Mapping[str, Array]) -> dict[str, Array]:
    """The masks, moved as the node moves their tensors. One on an index or a condition reaches all."""
    dtype = values[node.outputs[0]].dtype
    if dtype.kind != "f" or any(name in masks and values[name].dtype != dtype for name in node.inputs):
        return dict.fromkeys(node.outputs, np.asarray(True))
    marked = {
        slot: np.broadcast_to(masks.get(name, False), values[name].shape).astype(dtype)
        if values[name].dtype == dtype and slot not in node.semantics.pinned
        else values[name]
        for slot, name in enumerate(node.inputs)
        if name
    }
    return {node.outputs[slot]: each != 0 for slot, each in evaluate(graph, node, marked).items()}


def narrow_within(mask: Array, narrow: Expectation, wide: Expectation) -> Expectation:
    """The narrow budget for the elements of the mask, and the wide one for the others."""
    if mask.all() or mask.shape != wide.value.shape or wide.any_order:
        return narrow

    def within(each: Answer) -> Answer:
        own = 0 if wide.allowed is None else wide.allowed
        allowed = np.where(mask, 0 if each.allowed is None else each.allowed, own)
        return Answer(np.where(mask, each.value, wide.value), allowed)

    first, *others = map(within, narrow.answers)
    return replace(narrow, allowed=first.allowed, alternatives=(*others, *wide.alternatives))
