"""A graph while it is drawn, and the recipe that draws it again."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opdiff.core.tensors import Array
from opdiff.fuzz.dialect import Dialect
from opdiff.fuzz.script import Line, Script, Tensor

# The greatest magnitudes. Squares and long sums must fit too, and a sine must keep some digits.
_GREATEST, _GREATEST_IN_FLOAT16 = 1000, 60


class Rejected(Exception):
    """This draw gives no valid and well-conditioned graph."""


@dataclass(frozen=True)
class Theme:
    """What holds for a whole case. Values are drawn from `span`, in multiples of `grain` if there is one.

    A step reads an earlier result than the last about so often as `branching` says.
    """

    dtype: str = "float32"
    span: tuple[float, float] = (-2, 2)
    grain: float = 0
    opset: int = 0
    quantize: str = ""
    branching: float = 0.3


@dataclass(frozen=True)
class Step:
    """One use of a rule. Its `choices` count from 0, which is the simplest."""

    number: int
    rule: str
    seed: str
    choices: tuple[int, ...] = ()
    operands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recipe:
    """`leaves` are the tensors that no step computes.

    The lines that write the tensors in `cut` are left out, and those in `exposed` are outputs even if read.
    """

    theme: Theme
    steps: tuple[Step, ...] = ()
    leaves: Mapping[str, Tensor] = field(default_factory=dict)
    cut: frozenset[str] = frozenset()
    exposed: frozenset[str] = frozenset()
    dynamic: int = 0


@functools.lru_cache(maxsize=32)
def _namespace(dialect: Dialect, opset: int) -> dict[str, Any]:
    return dialect.namespace(opset)


class Sketch:
    """Each line is run as it is written, so every tensor has its shape and its values."""

    def __init__(self, dialect: Dialect, recipe: Recipe) -> None:
        self.dialect, self.recipe, self.theme = dialect, recipe, recipe.theme
        self.tensors: dict[str, Tensor] = {}
        self.lines: list[Line] = []
        self.steps: list[Step] = []
        # By step and tensor, what its values had to meet.
        self.conditions: dict[tuple[int, str], Callable[[Tensor], bool]] = {}

    def computed(self, expression: str, operands: Mapping[str, Array]) -> tuple[list[Array], bool]:
        """With whether they came as a sequence."""
        dialect = self.dialect
        try:
            names = {name: dialect.tensor(value) for name, value in operands.items()}
            result = eval(expression, _namespace(dialect, self.theme.opset) | names)
            unpacks = isinstance(result, tuple | list)
            values = [dialect.array(each) for each in (result if unpacks else [result])]
        except ImportError:
            raise
        except Exception as error:  # Each framework has its own for arguments that it does not take.
            raise Rejected(f"{expression}: {error}") from error
        for value in values:
            self._require_tame(value)
        return values, unpacks

    def _require_tame(self, value: Array) -> None:
        if not 0 < value.size <= self.dialect.largest or value.ndim > 6 or value.dtype.kind not in "fiub":
            raise Rejected(f"a tensor of {value.dtype} and the shape {value.shape}")
        if value.dtype.kind == "f":
            greatest = _GREATEST_IN_FLOAT16 if value.itemsize == 2 else _GREATEST
            if not float(np.abs(value).max()) <= greatest:
                raise Rejected("values that are not finite, or too large")

    def undo(self, tensors: int, lines: int) -> None:
        """Back to when it had so many."""
        while len(self.tensors) > tensors:
            self.tensors.popitem()
        del self.lines[lines:]

    @property
    def kept(self) -> list[Line]:
        return [line for line in self.lines if line.writes[0] not in self.recipe.cut]

    @property
    def whole(self) -> Recipe:
        return self.keeping(self.kept)

    def script(self) -> Script:
        recipe, lines = self.recipe, tuple(self.kept)
        written = [name for line in lines for name in line.writes]
        read = dict.fromkeys(name for line in lines for name in line.reads)
        given = [self.tensors[name] for name in read if name not in written]
        if not given:
            raise Rejected("no line reads anything")
        if all(each.constant for each in given):
            given[0] = replace(given[0], constant=False)
        outputs = tuple(name for name in written if name not in read or name in recipe.exposed)
        params = {"opset": self.theme.opset, "quantize": self.theme.quantize}
        params = {key: each for key, each in params.items() if each}
        script = Script(tuple(given), lines, outputs, 0, params, ([self.tensors[n].value for n in outputs],))
        longer = self._longer(replace(script, dynamic=recipe.dynamic)) if recipe.dynamic else None
        return (
            replace(script, dynamic=recipe.dynamic, answers=(*script.answers, longer)) if longer else script
        )

    def _longer(self, script: Script) -> list[Array] | None:
        """Its outputs at the second size, if it takes that."""
        values = {each.name: np.resize(each.value, script.longer(each)) for each in script.given}
        same = all(values[each.name].shape == each.shape for each in script.given)
        if same or any(line.op in self.dialect.sized for line in script.lines):
            return None
        try:
            for line in script.lines:
                for name in line.reads:
                    if not self.conditions.get((line.step, name), bool)(Tensor(name, values[name])):
                        return None
                results = self.computed(line.expression, {name: values[name] for name in line.reads})[0]
                values.update(zip(line.writes, results, strict=True))
        except (Rejected, ValueError):
            return None
        return [values[name] for name in script.outputs]

    def keeping(self, kept: Collection[Line]) -> Recipe:
        """What the other lines computed for these becomes an input."""
        numbers = {line.step for line in kept}
        steps = tuple(step for step in self.steps if step.number in numbers)
        computed = {name for line in self.lines if line.step in numbers for name in line.writes}
        leaves = {
            name: replace(self.tensors[name], path=())
            for step in steps
            for name in step.operands
            if name not in computed
        }
        cut = frozenset(line.writes[0] for line in self.lines if line.step in numbers and line not in kept)
        return replace(self.recipe, steps=steps, leaves=leaves, cut=cut)
