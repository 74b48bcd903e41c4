"""The last operators before a graph's outputs. Their rounding alone is a lower bound of the budget."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from opdiff.core.semantics import Function

if TYPE_CHECKING:
    from opdiff.core.graph import Node

# A product with a matrix counts as so many other nodes, which is about one layer's worth.
LAYER = 32
# Each tail has so many times the weight of the one before, so that the shorter ones cost no more than it.
GROWTH = 2
_PRODUCTS = (Function.MATMUL, Function.DENSE, Function.CONVOLUTION)


def _weight(node: "Node") -> int:
    return LAYER if node.semantics.function in _PRODUCTS else 1


def tails(nodes: Sequence["Node"], outputs: Iterable[str]) -> Iterator[list["Node"]]:
    """Ever longer ones, each in the nodes' order, and then all the nodes. None for a shallow graph."""
    partial = list(_up_to_half(nodes, outputs))
    yield from partial
    if partial or any(node.semantics.function is Function.CONTROL_FLOW for node in nodes):
        yield list(nodes)


def _up_to_half(nodes: Sequence["Node"], outputs: Iterable[str]) -> Iterator[list["Node"]]:
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    ends = {producers[name] for name in outputs if name in producers}
    whole, limit = sum(map(_weight, nodes)), LAYER
    while 2 * limit <= whole:
        chosen = {at for end in ends for at in _last_before(end, nodes, producers, limit)}
        tail = [nodes[at] for at in sorted(chosen)]
        if 2 * sum(map(_weight, tail)) > whole or not tail:
            return
        yield tail
        limit *= GROWTH


def _last_before(end: int, nodes: Sequence["Node"], producers: dict[str, int], limit: int) -> Iterator[int]:
    waiting, seen = [-end], {end}
    while waiting and limit > 0:
        at = -heapq.heappop(waiting)
        yield at
        limit -= _weight(nodes[at])
        for earlier in {producers[name] for name in nodes[at].inputs if name in producers} - seen:
            seen.add(earlier)
            heapq.heappush(waiting, -earlier)
