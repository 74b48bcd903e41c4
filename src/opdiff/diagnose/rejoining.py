"""Where two graphs have parted: which of the reference's tensors makes the second graph meet it again."""

import heapq
import logging
import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import cast

from opdiff.core.graph import Graph
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors

_log = logging.getLogger(__name__)

# How many nodes of the second graph are run ahead, and how many more they may need for their other inputs.
AHEAD, BESIDE = 8, 32
# How many nodes of the reference after the last shared tensors are looked at, and how many are tried.
REACH, MOST_CANDIDATES = 32, 10
MOST_FAILURES = 24
# A relative error at which quantized graphs surely meet. Neighbouring tensors may be alike by less.
CLOSE = 0.05


@dataclass(frozen=True, slots=True)
class Meeting:
    """Going on from `candidate`, the second graph's `tensor` is the reference's `counterpart`."""

    candidate: str
    tensor: str
    counterpart: str
    error: float


class _Links:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.producers = {name: at for at, node in enumerate(graph.nodes) for name in node.outputs if name}
        self._readers: dict[str, list[int]] = defaultdict(list)
        for at, node in enumerate(graph.nodes):
            for name in node.inputs if node.semantics.function is not Function.SHAPE else ():
                self._readers[name].append(at)

    def after(self, tensors: Iterable[str], most: int) -> Iterator[int]:
        """The first nodes that depend on these."""
        waiting = sorted(seen := {at for name in tensors for at in self._readers[name]})
        for _ in range(most):
            if not waiting:
                return
            yield (at := heapq.heappop(waiting))
            for reader in {each for name in self.nodes[at].outputs for each in self._readers[name]} - seen:
                seen.add(reader)
                heapq.heappush(waiting, reader)

    def cone(self, last: int, known: Tensors) -> list[int] | None:
        found, waiting = {last}, [last]
        while waiting and len(found) <= BESIDE:
            inputs = (name for name in self.nodes[waiting.pop()].inputs if name not in known)
            earlier = {self.producers[name] for name in inputs if name in self.producers} - found
            found |= earlier
            waiting += earlier
        return None if waiting else sorted(found)


class Rejoining:
    """`nearest` gives the reference's tensor that a tensor of the second graph equals, with the error.

    `held` has the second graph's inputs and shared tensors, as far as the walk has got.
    """

    def __init__(
        self,
        reference: Graph,
        other: Graph,
        held: Tensors,
        nearest: Callable[[str, Array], tuple[str, float] | None],
    ) -> None:
        self._other, self._held, self._nearest = other, held, nearest
        self._ours, self._theirs = _Links(reference), _Links(other)
        self._failures = 0

    def find(
        self, name: str, value: Array, anchors: Iterable[str], as_held: Callable[[str], Array | None]
    ) -> Meeting | None:
        """None too if the graphs meet again as they are. `anchors` are the last tensors that they shared."""
        if self._failures >= MOST_FAILURES:
            return None
        as_it_is = self._ahead(name, value, "")
        if as_it_is and as_it_is.error < CLOSE:
            return None
        later = (out for at in self._ours.after(anchors, REACH) for out in self._ours.nodes[at].outputs)
        fitting = ((each, held) for each in (*anchors, *later) if (held := as_held(each)) is not None)
        meetings: list[Meeting] = []
        for (candidate, held), _ in zip(fitting, range(MOST_CANDIDATES), strict=False):
            meetings += filter(None, [self._ahead(name, held, candidate)])
        better = [each for each in meetings if not as_it_is or each.error < as_it_is.error / 2]
        self._failures += not (better or as_it_is)
        return min(better, key=lambda each: each.error, default=None)

    def _ahead(self, name: str, value: Array, candidate: str) -> Meeting | None:
        computed = {name: value}
        known: Mapping[str, Array] = ChainMap(computed, cast(MutableMapping[str, Array], self._held))
        start = self._ours.producers.get(candidate, -math.inf)
        try:
            for last in self._theirs.after([name], AHEAD):
                nodes = [self._theirs.nodes[at] for at in self._theirs.cone(last, known) or ()]
                for node, values in self._other.walk_through(nodes, known):
                    computed.update({each: values[each] for each in node.outputs if each in values})
                for tensor in filter(computed.__contains__, self._theirs.nodes[last].outputs):
                    found = self._nearest(tensor, computed[tensor])
                    if found and self._ours.producers[found[0]] > start:
                        return Meeting(candidate, tensor, *found)
        except Exception as error:  # Each framework has its own exceptions.
            _log.debug("the second graph does not go on from %s: %s", candidate or name, error)
        return None
