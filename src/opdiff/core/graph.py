"""A view of a native model as operators, for the budget and for diagnosis. Nothing is lowered from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from opdiff.core.model import Model, Signature
from opdiff.core.tensors import Array, Tensors


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """An operator under its own framework's names. An omitted optional input or output is "".

    `inputs` end with the outer tensors that its subgraphs read. `attributes` hold plain Python values.
    """

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)


class Graph(Protocol):
    """One entry point of a model without state. Tensors go by `TensorSpec.tensor`."""

    @property
    def format(self) -> str: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def nodes(self) -> Sequence[Node]:
        """In an order in which they can run, without the nodes that only hold a constant or an input."""

    @property
    def constants(self) -> Tensors:
        """Read on demand, so that the weights are not all held twice."""

    def evaluate(self, node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
        """Runs one node on the format's reference."""

    def extract(self, nodes: Sequence[Node], values: Tensors, outputs: Sequence[str]) -> Model:
        """A model of just these nodes, whose inputs and outputs are named after their tensors.

        Constants stay constants, with the value in `values` if there is one. Every other tensor that they
        read from outside becomes an input, typed after its entry in `values`.
        """
