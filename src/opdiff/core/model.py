"""A serialized graph and its entry points."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

from opdiff.core.tensors import Tensors, add_tensors

MAIN = "main"

# A dimension is a size, the name of a dynamic one, or None. A shape of None has unknown rank.
Shape: TypeAlias = tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Steps:
    """Integers of this type stand for `scale * (stored - zero_point)`."""

    dtype: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Outer:
    """The original's type of an input or output that a converted file holds in another, scaled or cast."""

    dtype: str
    scale: float | None = None
    zero_point: int = 0


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. `name` survives every conversion; `tensor` is its name in this model's graph.

    `other_order` is a transposition that an output may or may not need, since its converter does not say.
    With `outer`, calls give and get that type, and `core/edges.py` converts between the two.
    An output that is a list of maps is held as a matrix, with a column for each of its `keys`.
    `limits` are the least and the largest size of each axis, where the model states any.
    An output that `updates` an input, named by its `tensor`, is what the model left in that. An input that
    `is_state` is one that the model keeps for itself, so each call takes it from the one before.
    """

    name: str
    dtype: str
    shape: Shape
    tensor: str
    kind: Literal["tensor", "sequence", "optional"] = "tensor"
    other_order: tuple[int, ...] = ()
    outer: Outer | None = None
    keys: tuple[int | str, ...] = ()
    limits: tuple[tuple[int, int | None], ...] = ()
    updates: str = ""
    is_state: bool = False

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)


@dataclass(frozen=True)
class Signature:
    """An entry point. `name` survives every conversion; `symbol` is its name in this model, if it has one."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbol: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Example:
    """Inputs by `TensorSpec.tensor`. It compares by their values."""

    inputs: Tensors

    @cached_property
    def digest(self) -> str:
        add_tensors(digest := hashlib.sha256(), self.inputs)
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Example) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Example({self.digest})"


@dataclass(frozen=True)
class Model:
    """Only the entry points in `signatures` count, even if the content has more.

    `content` is a path only for a user's own file or folder, which must never be changed.
    `notes` say what was done to the model that its user would not assume, such as a raised opset.
    A model with `examples` is traced on the first, by converters and for its graph.
    """

    format: str
    content: bytes | Path = field(repr=False)
    signatures: tuple[Signature, ...]
    ops: tuple[str, ...] = ()
    stateful: bool = False
    notes: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()

    @property
    def suffix(self) -> str:
        from opdiff.core.model_format import model_format

        return model_format(self.format).suffix or f".{self.format}"

    @property
    def description(self) -> str:
        """All but the content, for a hash. It is the same for a model that comes back from the cache."""
        return repr((str(self.format), self.signatures, self.ops, self.stateful, self.notes, self.examples))

    def signature(self, entry: str | None = None) -> Signature:
        """The entry point of that name, or the first."""
        return next(each for each in self.signatures if entry in (None, each.name))

    def for_call(self, inputs: Tensors) -> "Model":
        """The model whose graph is what runs on these inputs, which go by name."""
        from opdiff.core.model_format import model_format

        if not model_format(self.format).is_traced:
            return self
        specs = self.signature().inputs
        return replace(self, examples=(Example({spec.tensor: inputs[spec.name] for spec in specs}),))

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content

    @contextmanager
    def file(self) -> Iterator[Path]:
        """The content as a path, to be read only."""
        if isinstance(self.content, Path):
            yield self.content
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model{self.suffix}")
            path.write_bytes(self.content)
            yield path
