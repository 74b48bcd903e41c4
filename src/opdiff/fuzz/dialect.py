"""What the generator needs to know of a framework."""

import functools
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from opdiff.core.tensors import Array

if TYPE_CHECKING:
    from opdiff.fuzz.draw import Draw

Rule: TypeAlias = Callable[["Draw"], object]

# By the name after `--from`.
FRAMEWORKS = {
    "onnx": "opdiff.fuzz.rules.onnx.dialect:Onnx",
    "tensorflow": "opdiff.fuzz.rules.tensorflow.dialect:TensorFlow",
    "torch": "opdiff.fuzz.rules.torch.dialect:Torch",
    "jax": "opdiff.fuzz.rules.jax.dialect:Jax",
}


LIKE = "--like"


class Dialect:
    """Making one imports no framework."""

    name: str
    format: str
    # What its lines need at the top of a file and of a suite's function, and what `Graph.spelled` needs more.
    imports: tuple[str, ...] = ()
    opening: tuple[str, ...] = ()
    opening_of_models: tuple[str, ...] = ()
    # What `Draw.op` stands for, and how a dtype is spelled.
    prefix: str
    dtype_form: str

    rules: Mapping[str, Rule]
    # The rules that nearly every model uses, and for each rule those that optimizers like to merge it with.
    common: Sequence[str]
    followers: Mapping[str, Sequence[str]]
    # A rule that no tool gets wrong. It takes the place of one that a failure needs only as a neighbour.
    plain: str
    # Operators whose operands' sizes must agree in ways that the reference does not check.
    sized: tuple[str, ...] = ()
    # Graphs in these modes are made of `quantizable` rules.
    modes: Sequence[str] = ()
    quantizable: Sequence[str] = ()
    # How often each is drawn. The first opset is the usual one. Without `shapes`, any small one is drawn.
    dtypes: Mapping[str, int]
    opsets: Sequence[int] = ()
    shapes: Sequence[tuple[int, ...]] = ()
    # Whether its lines run on the reference's own kernels, whose answers then need not be asked for again.
    has_answers = False
    # The most elements of a tensor, and how many cases travel together.
    largest = 2048
    batch = 32

    # If its rules are those of users' models: their digest, the flags that name them, what was left out, and
    # the call that makes it again in another process.
    like = ""
    arguments: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    recipe: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe or (dialect_of, (self.name,))

    def takes(self, format_name: str) -> bool:
        """Whether its cases can be like a graph of this format."""
        return format_name == self.format

    def rule_for(self, op: str) -> str:
        """For an operator of another format that it `takes`."""
        return op

    def keywords(self, op: str) -> Sequence[str]:
        """The names of its operands, if it takes none by position."""
        return ()

    def namespace(self, opset: int) -> dict[str, Any]:
        """In which a line computes at once."""
        names: dict[str, Any] = {"np": np}
        exec("\n".join([*self.imports, *self.opening]), names)
        return names

    def tensor(self, array: Array) -> Any:
        return array

    def array(self, tensor: Any) -> Array:
        return np.asarray(tensor)


@functools.cache
def dialect_of(framework: str) -> Dialect:
    found: Dialect = pkgutil.resolve_name(FRAMEWORKS[framework])()
    return found


def table(text: str) -> dict[str, list[str]]:
    """Lines of the form "A B: C D" give C and D for both A and B."""
    found: dict[str, list[str]] = {}
    for keys, _, values in (line.partition(":") for line in text.splitlines()):
        for key in keys.split():
            found.setdefault(key, []).extend(values.split())
    return found
