"""A graph as lines of its framework's own Python. The same lines run a node, a part and a reproducer.

A node's `code` is an expression in its operands `_0`, `_1` and so on, and `helpers` defines what else it
calls. It gives a sequence of results if it `unpacks`. `literals` spell the operands that are Python numbers.
Only literals of ours and the framework's own names enter the code.
"""

import builtins
import functools
import keyword
import math
import re
from abc import abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opdiff.core.graph import Graph, Node, Slots, needed_for, read_from_outside
from opdiff.core.model import MAIN, Example, Model, Signature, TensorSpec
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors
from opdiff.formats.common import telling_ops, unused_name
from opdiff.formats.eager import pickling

_OPERAND = re.compile(r"(?<![\w.'])_(\d+)\b")
# Names that the lines or their file use.
_RESERVED = ("self", "torch", "aten", "jax", "jnp", "lax", "np", "written", "weights")


@dataclass(frozen=True)
class Listing:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: Tensors
    reads_values: bool = False
    hidden_ways: str = ""

    @property
    def ops(self) -> tuple[str, ...]:
        copies = {node.op for node in self.nodes if node.semantics.function is Function.IDENTITY}
        return telling_ops((node.op for node in self.nodes), copies)

    def pruned(self) -> "Listing":
        nodes = tuple(needed_for(self.outputs, self.nodes))
        read = dict.fromkeys([*read_from_outside(nodes), *self.outputs])
        constants = {name: self.constants[name] for name in read if name in self.constants}
        return replace(self, nodes=nodes, constants=constants)

    @functools.cached_property
    def variables(self) -> Mapping[str, str]:
        """By tensor."""
        found: dict[str, str] = {}
        taken = {*_RESERVED, *keyword.kwlist, *dir(builtins)}
        for name in (*self.inputs, *self.constants, *(each for node in self.nodes for each in node.outputs)):
            plain = re.sub(r"^(?=[\d_]|$)", "v", re.sub(r"\W", "_", name, flags=re.ASCII))
            found[name] = unused_name(plain, taken)
            taken.add(found[name])
        return found

    @property
    def weights(self) -> dict[str, Array]:
        """By variable, the constants that are no literals."""
        literal = {node.inputs[at] for node in self.nodes for at in node.attributes.get("literals", ())}
        return {self.variables[name]: value for name, value in self.constants.items() if name not in literal}

    @property
    def helpers(self) -> list[str]:
        return list(dict.fromkeys(each for node in self.nodes for each in node.attributes.get("helpers", ())))

    @property
    def parameters(self) -> list[str]:
        return [self.variables[name] for name in self.inputs]

    def lines(self, weight: str) -> Iterator[str]:
        """A function's body. `weight` is the form of the expression that reads a weight."""
        spelled = {
            name: weight.format(each) if name in self.constants else each
            for name, each in self.variables.items()
        }
        for node in self.nodes:
            literals = node.attributes.get("literals", {})
            operands = [literals.get(at) or spelled[name] for at, name in enumerate(node.inputs)]
            results = [self.variables[name] for name in node.outputs]
            target = _tuple(results) if node.attributes.get("unpacks") else results[0]
            yield f"{target} = {filled(node.attributes['code'], operands)}"
        yield f"return {_tuple([spelled[name] for name in self.outputs])}"


def _tuple(items: Sequence[str]) -> str:
    return ", ".join(items) if len(items) > 1 else f"({''.join(each + ',' for each in items)})"


def filled(code: str, operands: Sequence[str]) -> str:
    return _OPERAND.sub(lambda found: operands[int(found[1])], code)


def number(value: complex) -> str:
    if isinstance(value, complex):
        return f"complex({number(value.real)}, {number(value.imag)})"
    return repr(value) if math.isfinite(value) else f"float({str(value)!r})"


def spec_of(name: str, value: Any) -> TensorSpec:
    return TensorSpec(name, value.dtype.name, tuple(value.shape), name)


@functools.lru_cache(maxsize=4096)
def _compiled(prelude: str, helpers: tuple[str, ...], code: str, operands: int) -> Any:
    names: dict[str, Any] = {}
    exec("\n".join([prelude, *helpers]), names)
    return eval(f"lambda {', '.join(f'_{at}' for at in range(operands))}: {code}", names)


class ListingGraph(Graph):
    # The imports that its lines need.
    prelude: ClassVar[str]
    counts_names = True

    def __init__(self, listing: Listing, signature: Signature) -> None:
        self.listing, self.nodes, self.constants = listing, listing.nodes, listing.constants
        self.signature = signature
        self.reads_values, self.hidden_ways = listing.reads_values, listing.hidden_ways

    @abstractmethod
    def call(self, function: Any, operands: Sequence[Any], node: Node) -> Iterable[Array]:
        """Calls a node's function on arrays and Python numbers, and leaves the arrays as they are."""

    def evaluate(self, node: Node, inputs: Slots) -> Slots:
        own, operands = node.attributes, list[Any](inputs)
        for at, literal in own.get("literals", {}).items():
            # Its array may have fewer digits than the number that was written.
            same = np.array_equal(operands[at], self.constants.get(node.inputs[at], np.nan))
            operands[at] = _compiled("", (), literal, 0)() if same else operands[at].item()
        code = own["code"] if own.get("unpacks") else f"[{own['code']}]"
        return list(
            self.call(_compiled(self.prelude, own.get("helpers", ()), code, len(inputs)), operands, node)
        )

    def spelled(self, node: Node) -> str | None:
        literals = node.attributes.get("literals", {})
        operands = [literals.get(at, f"_{at}") for at in range(len(node.inputs))]
        return None if node.attributes.get("helpers") else filled(node.attributes["code"], operands)

    def shown_attributes(self, node: Node) -> Mapping[str, object]:
        return {"call": call} if (call := self.spelled(node)) else {}

    def fingerprint(self, node: Node) -> Hashable:
        return node.attributes["code"], *node.attributes.get("literals", {}).values()

    def extract(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        *,
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Model:
        made = {name for node in nodes for name in node.outputs}
        outside = dict.fromkeys([*read_from_outside(nodes), *(name for name in outputs if name not in made)])
        constants = {
            name: values[name] if name in values else self.constants[name]
            for name in outside
            if name in self.constants or name in frozen
        }
        inputs = {name: values[name] for name in outside if name not in constants}
        listing = Listing(tuple(inputs), tuple(outputs), tuple(nodes), constants)
        known = values if all(name in values for name in outputs) else self.through(listing, inputs)
        return as_model(self.format, listing, {**known, **inputs}, self.wrapped(listing))

    def through(self, listing: Listing, inputs: Tensors) -> Tensors:
        found = {**listing.constants, **inputs}
        for _, held in self.walk_through(listing.nodes, dict(found)):
            found.update({name: held[name] for name in listing.outputs if name in held})
        return found

    def wrapped(self, listing: Listing) -> Any:
        """What a model of this format holds for a listing."""
        return listing


def as_model(format_name: str, listing: Listing, values: Tensors, body: Any) -> Model:
    inputs, outputs = (
        tuple(spec_of(name, values[name]) for name in side) for side in (listing.inputs, listing.outputs)
    )
    example = Example({name: values[name] for name in listing.inputs})
    signature = Signature(MAIN, inputs, outputs)
    return Model(format_name, pickling.dumps(body), (signature,), listing.ops, examples=(example,))
