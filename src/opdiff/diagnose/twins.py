"""Nodes of a second graph that are the reference's own, and so need not be run to be matched."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

import numpy as np

from opdiff.core.graph import Graph, Node, Slots
from opdiff.core.tensor_store import TensorStore

# Of nodes that differ only in their constants, so many are tried.
MOST_ALIKE = 16


class Twins:
    def __init__(self, reference: Graph, values: TensorStore, other: Graph) -> None:
        self._reference, self._values, self._other = reference, values, other
        self._nodes: dict[Hashable, dict[tuple[str, ...], Node]] = defaultdict(dict)
        self._found: dict[Node, Node] = {}
        for node in reference.nodes if reference.format == other.format else ():
            if (mark := reference.fingerprint(node)) is not None:
                computed = tuple(name if name in values else "" for name in node.inputs)
                self._nodes[mark, computed][node.outputs] = node

    def of(self, node: Node, operands: Slots, shared: Mapping[str, str]) -> Node | None:
        """The same operator on the counterparts of its inputs, and on equal constants."""
        if node in self._found or not self._nodes:
            return self._found.get(node)
        alike = self._nodes.get(
            (self._other.fingerprint(node), tuple(shared.get(n, "") for n in node.inputs)), {}
        )
        candidates = [alike[node.outputs]] if node.outputs in alike else []
        for each in candidates + [each for each, _ in zip(alike.values(), range(MOST_ALIKE), strict=False)]:
            if self._reads_the_same(each, operands):
                self._found[node] = alike.pop(each.outputs)
                return each
        return None

    def _reads_the_same(self, twin: Node, operands: Slots) -> bool:
        for name, value in zip(twin.inputs, operands, strict=True):
            if not name or value is None:
                same = not name and value is None
            elif name in self._values:
                same = self._values.form(name) == (value.dtype, value.shape)
            else:
                own = self._reference.constants[name]
                same = own.dtype == value.dtype and np.array_equal(own, value)
            if not same:
                return False
        return True
