"""A serialized graph and its entry points."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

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
    """

    name: str
    dtype: str
    shape: Shape
    tensor: str
    kind: Literal["tensor", "sequence", "optional"] = "tensor"
    other_order: tuple[int, ...] = ()
    outer: Outer | None = None
    keys: tuple[int | str, ...] = ()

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


@dataclass(frozen=True)
class Model:
    """Only the entry points in `signatures` count, even if the content has more.

    `content` is a path only for a user's own file or folder, which must never be changed.
    `notes` say what was done to the model that its user would not assume, such as a raised opset.
    """

    format: str
    content: bytes | Path = field(repr=False)
    signatures: tuple[Signature, ...]
    ops: tuple[str, ...] = ()
    stateful: bool = False
    notes: tuple[str, ...] = ()

    @property
    def suffix(self) -> str:
        from opdiff.core.model_format import model_format

        return model_format(self.format).suffix or f".{self.format}"

    def signature(self, entry: str | None = None) -> Signature:
        """The entry point of that name, or the first."""
        return next(each for each in self.signatures if entry in (None, each.name))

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
