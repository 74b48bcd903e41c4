"""What a rule draws its operands and attributes with. All is recorded, so that it can be made simpler."""

import math
import random
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from opdiff.core.tensors import Array
from opdiff.fuzz.dialect import Dialect
from opdiff.fuzz.script import Code, Line, Tensor
from opdiff.fuzz.sketch import Recipe, Rejected, Sketch, Step

T = TypeVar("T")

_RANKS = (4, 4, 4, 4, 4, 4, 4, 3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 1, 1, 0, 5)
_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 7, 8)
# Past the width of a vector register, where kernels take their main loop.
_LONG_SIZES = (9, 16, 17, 33)
# What rewritings look for.
_NOTABLE = (1, 0, 2, -1, 0.5, 3, 6)
_OF_KIND = {"f": "float32", "i": "int32", "u": "uint8", "b": "bool"}
_MOST_DRAWN = 400


@dataclass(frozen=True)
class Domain:
    """Values from `low` to `high` that are no nearer to 0 than `gap`."""

    low: float = -math.inf
    high: float = math.inf
    gap: float = 0

    def holds(self, tensor: Tensor) -> bool:
        if self == ANY:
            return True
        low, high = tensor.span
        inside = self.low <= low and high <= self.high
        return inside and not (self.gap and np.abs(tensor.value).min() < self.gap)


ANY, POSITIVE, NONZERO, UNIT = Domain(), Domain(0.01), Domain(gap=0.05), Domain(-0.97, 0.97)


def pick(rng: random.Random, options: Sequence[T]) -> T:
    """Python promises the same sequence in every release only for `random()`."""
    return options[int(rng.random() * len(options))]


def _tensors_in(argument: Any) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, list | tuple):
        yield from (tensor for each in argument for tensor in _tensors_in(each))


class _Api:
    def __init__(self, draw: "Draw", prefix: str) -> None:
        self._draw, self._prefix = draw, prefix

    def __getitem__(self, op: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            names = self._draw.dialect.keywords(op)
            named = {**dict(zip(names, args, strict=False)), **kwargs}
            parts = [
                *map(repr, args[len(names) :]),
                *(f"{key}={each!r}" for key, each in named.items() if each is not None),
            ]
            reads = _tensors_in([args, list(kwargs.values())])
            return self._draw.write(op, f"{self._prefix}.{op}({', '.join(parts)})", *reads)

        return call

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return self[op]


class Draw:
    """For one step. It repeats what the step has on record, and draws what that lacks."""

    def __init__(self, sketch: Sketch, step: Step) -> None:
        self.dialect, self.theme = sketch.dialect, sketch.theme
        self.op = self.api(self.dialect.prefix)
        self._sketch, self._step, self._rng = sketch, step, random.Random(step.seed)
        self._choices: list[int] = []
        self._operands: list[Tensor] = []
        self._domains: list[Domain] = []
        self._written = 0

    def take(self) -> Step:
        """Runs the step's rule. If it raises Rejected, the sketch is as it was."""
        sketch = self._sketch
        before = len(sketch.tensors), len(sketch.lines)
        try:
            self.dialect.rules[self._step.rule](self)
        except Rejected:
            sketch.undo(*before)
            raise
        names = tuple(each.name for each in self._operands)
        for name, domain in zip(names, self._domains, strict=True):
            if domain is not ANY or names.count(name) == 1:
                sketch.conditions[self._step.number, name] = domain.holds
        return replace(self._step, choices=tuple(self._choices), operands=names)

    def api(self, prefix: str) -> _Api:
        """Calling `api("F").relu(x)` writes the line `F.relu(x)`, and gives its result."""
        return _Api(self, prefix)

    def write(self, op: str, expression: str, *reads: Tensor) -> Any:
        sketch = self._sketch
        values, unpacks = sketch.computed(expression, {each.name: each.value for each in reads})
        stem = f"t{self._step.number}{string.ascii_lowercase[self._written] if self._written else ''}"
        self._written += 1
        path = (*max((each.path for each in reads[:2]), key=len, default=())[-2:], op)
        constant = all(each.constant for each in reads)
        results = [
            Tensor(f"{stem}_{at}" if len(values) > 1 else stem, value, constant, path)
            for at, value in enumerate(values)
        ]
        sketch.tensors.update((each.name, each) for each in results)
        names = (tuple(dict.fromkeys(each.name for each in side)) for side in (reads, results))
        sketch.lines.append(Line(op, expression, next(names), next(names), self._step.number, unpacks))
        return results if unpacks else results[0]

    def final(self, result: Tensor | Sequence[Tensor]) -> None:
        """For results whose shape depends on values, or whose order is open."""
        for each in _tensors_in(result):
            self._sketch.tensors[each.name] = replace(each, final=True)

    def require(self, condition: object) -> None:
        if not condition:
            raise Rejected("the operands do not suit it")

    def _choose(self, count: int, first: float = 0) -> int:
        self.require(count > 0)
        drawn = 0 if self._rng.random() < first else int(self._rng.random() * count)
        recorded = self._step.choices[len(self._choices) :]
        self._choices.append(min(recorded[0], count - 1) if recorded else 0 if self._step.operands else drawn)
        return self._choices[-1]

    def one_of(self, options: Sequence[T]) -> T:
        return options[self._choose(len(options))]

    def pick(self, *options: T) -> T:
        return self.one_of(options)

    def mostly(self, *options: T) -> T:
        """The first about two times in three."""
        return options[self._choose(len(options), 0.5)]

    def number(self, low: int, high: int) -> int:
        return low + self._choose(high - low + 1)

    def flag(self) -> bool:
        return bool(self._choose(2))

    def rarely(self) -> bool:
        return bool(self._choose(2, 0.7))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self._choose(len(left))) for _ in items]

    def axis(self, x: Tensor, more: int = 0) -> int:
        """In either spelling, the last more often than others."""
        rank = x.rank + more
        return self.one_of([*range(rank - 1, -1, -1), -1, *range(-1, -rank - 1, -1)])

    def axes(self, x: Tensor) -> list[int]:
        chosen = self.shuffled(range(x.rank - 1, -1, -1))[: self.mostly(1, *range(1, x.rank + 1))]
        chosen = sorted(chosen) if not self.rarely() else chosen
        return [each - x.rank for each in chosen] if self.flag() else chosen

    def dtype(self, name: str) -> Code:
        return Code(self.dialect.dtype_form.format(name))

    def other_dtype(self, x: Tensor) -> str:
        """One that holds all its values."""
        low, high = x.span
        limits = {name: np.iinfo(name) for name in self.dialect.dtypes if np.dtype(name).kind in "iu"}
        narrow = [name for name, each in limits.items() if low < each.min or high > each.max]
        return self.one_of([name for name in self.dialect.dtypes if name not in narrow])

    def x(self, kinds: str = "f", least: int = 0, most: int = 5, domain: Domain = ANY) -> Tensor:
        """The main operand: of one of NumPy's `kinds` of dtype, with a rank from `least` to `most`."""

        def fits(each: Tensor) -> bool:
            return each.value.dtype.kind in kinds and least <= each.rank <= most and domain.holds(each)

        if (recorded := self._recorded(domain)) is not None:
            self.require(fits(recorded))
            return self._use(recorded)
        rng, made = self._rng, self._made(fits)
        if made and rng.random() < self.theme.branching / 2:
            return self._use(pick(rng, made))
        if made and (made[-1].name in self._sketch.lines[-1].writes or rng.random() < self.theme.branching):
            return self._use(made[-1])
        self.require(not self._sketch.lines or rng.random() < self.theme.branching / 4)
        dtype = self.theme.dtype if rng.random() < 0.9 else "float32"
        dtype = dtype if np.dtype(dtype).kind in kinds else _OF_KIND[kinds[0]]
        if usual := [each for each in self.dialect.shapes if least <= len(each) <= most]:
            return self._new(self._values(pick(rng, usual), dtype, domain), constant=False)
        shape = [pick(rng, _SIZES) for _ in range(pick(rng, [r for r in _RANKS if least <= r <= most]))]
        if shape and rng.random() < 0.12:
            shape[pick(rng, range(len(shape)))] = pick(rng, _LONG_SIZES)
        while math.prod(shape) > _MOST_DRAWN:
            shape[pick(rng, range(len(shape)))] = pick(rng, (1, 2, 3))
        return self._new(self._values(shape, dtype, domain), constant=rng.random() < 0.05)

    def continued(self, shape: Sequence[int], dtype: str, domain: Domain) -> Tensor:
        """The main operand: an earlier result of this dtype and rank, or else an input of this shape."""
        if (recorded := self._recorded(domain)) is not None:
            return self._use(recorded)
        indices = not dtype.startswith("float")
        made = self._made(
            lambda t: (t.dtype, t.rank) == (dtype, len(shape)) and (not indices or domain.holds(t))
        )
        self.require(made or not self._sketch.lines or self._rng.random() < 0.08)
        return self._use(made[-1]) if made else self._new(self._values(shape, dtype, domain), constant=False)

    def like(self, x: Tensor, domain: Domain = ANY, dtype: str = "", *, grows: bool = True) -> Tensor:
        """One that broadcasts with `x`. Unless it `grows`, the result has the shape of `x`."""
        dtype, rng = dtype or x.dtype, self._rng

        def fits(each: Tensor) -> bool:
            pairs = zip(each.shape[::-1], x.shape[::-1], strict=False)
            suits = all(own in (1, size) or (grows and size == 1) for own, size in pairs)
            return each.dtype == dtype and suits and (grows or each.rank <= x.rank) and domain.holds(each)

        if (recorded := self._recorded(domain)) is not None:
            if fits(recorded):
                return self._use(recorded)
            pairs = zip(recorded.shape[::-1], x.shape[::-1], strict=False)
            return self.given([size if own > 1 else 1 for own, size in pairs][::-1], dtype, domain, recorded)
        if rng.random() < self.theme.branching and (
            found := [t for t in self._readable() if not t.constant and fits(t)]
        ):
            return self._use(pick(rng, found))
        shapes: list[Sequence[int]] = [x.shape, x.shape, (), (), (), x.shape[-1:], x.shape[-1:]]
        shapes += [(1,) if grows or x.rank else ()]
        shapes += [[size if rng.random() < 0.5 else 1 for size in x.shape]]
        shapes += [(*x.shape[1:2], *[1] * (x.rank - 2))] * (2 if x.rank > 2 else 0)
        shapes += [(pick(rng, (1, 2)), *(size if size > 1 else 3 for size in x.shape))] * (
            grows and x.rank < 5
        )
        values = self._values(pick(rng, shapes), dtype, domain)
        if rng.random() < (0.6 if values.size == 1 else 0.1):
            notable = np.full(values.shape, pick(rng, _NOTABLE)).astype(dtype)
            values = notable if domain.holds(Tensor("", notable)) and notable.max() <= 6 else values
        return self._new(values, constant=rng.random() < 0.7)

    def weight(
        self, shape: Sequence[int], dtype: str, domain: Domain = ANY, *, varies: float = 0.2
    ) -> Tensor:
        """Of just this shape. It `varies`, as an input or a result, about so often."""

        def fits(each: Tensor) -> bool:
            return each.shape == tuple(shape) and each.dtype == dtype and domain.holds(each)

        recorded = self._recorded(domain)
        if recorded is not None:
            return self._use(recorded) if fits(recorded) else self.given(shape, dtype, domain, recorded)
        constant = self._rng.random() >= varies or (bool(self.theme.quantize) and varies < 0.5)
        if (
            not constant
            and self._rng.random() < 2 * self.theme.branching
            and (found := list(filter(fits, self._readable())))
        ):
            return self._use(pick(self._rng, found))
        return self._new(self._values(shape, dtype, domain), constant)

    def peer(self, x: Tensor, shape: Sequence[int] | None = None, domain: Domain = ANY) -> Tensor:
        """Data of the same dtype, and by default of the same shape."""
        return self.weight(x.shape if shape is None else shape, x.dtype, domain, varies=0.7)

    def indices(
        self, shape: Sequence[int], size: int, dtype: str = "int64", *, negative: bool = False
    ) -> Tensor:
        return self.weight(shape, dtype, Domain(-size if negative else 0, size - 1), varies=0.4)

    def fixed(self, values: Any, dtype: str, *, varies: float = 0) -> Tensor:
        """Just these values, which no shrinking changes."""
        recorded, array = self._recorded(ANY), np.array(values, dtype)
        constant = recorded.constant if recorded is not None else self._rng.random() >= varies
        return self._new(array, constant, final=True)

    def given(self, shape: Sequence[int], dtype: str, domain: Domain, before: Tensor) -> Tensor:
        """What was `before`, in a new shape or dtype, if its values still serve."""
        resized = Tensor("", np.resize(before.value, tuple(shape)).astype(dtype))
        values = resized.value if domain.holds(resized) else self._values(shape, dtype, domain)
        return self._new(values, before.constant)

    def _recorded(self, domain: Domain) -> Tensor | None:
        """Asked once for each operand."""
        self._domains.append(domain)
        for name in self._step.operands[len(self._operands) :][:1]:
            return self._sketch.tensors.get(name) or self._sketch.recipe.leaves.get(name)
        return None

    def _readable(self) -> list[Tensor]:
        return [each for each in self._sketch.tensors.values() if not each.final]

    def _made(self, fits: Callable[[Tensor], bool]) -> list[Tensor]:
        """A tensor of one value would hide whatever went wrong before it, and tests little after it."""
        made = [each for each in self._readable() if each.path and fits(each)]
        return [each for each in made if each.span[0] < each.span[1] or each.value.size == 1]

    def _use(self, tensor: Tensor) -> Tensor:
        self._sketch.tensors.setdefault(tensor.name, tensor)
        self._operands.append(tensor)
        return tensor

    def _new(self, values: Array, constant: bool, *, final: bool = False) -> Tensor:
        self.require(values.size <= self.dialect.largest)
        name = f"x{self._step.number}" + (f"_{len(self._operands)}" if self._operands else "")
        while name in self._sketch.tensors:
            name += "_"
        return self._use(Tensor(name, values, constant, final=final))

    @cached_property
    def _numbers(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(int(self._rng.random() * 2**53)))

    def _values(self, shape: Sequence[int], dtype: str, domain: Domain) -> Array:
        self.require(math.prod(shape) <= self.dialect.largest)
        drawn, kind = self._numbers.random(tuple(shape)), np.dtype(dtype).kind
        if kind == "b":
            return np.asarray(drawn < 0.5)
        low, high = self.theme.span if kind == "f" else (0 if kind == "u" else -7, 7)
        low, high = max(low, domain.low), min(high, domain.high)
        if low >= high or (domain.high - domain.low < 64 and kind != "f"):
            low = domain.low if domain.low > -math.inf else domain.high - 2
            high = domain.high if domain.high < math.inf else low + 2
            low = max(low, 0) if kind == "u" else low
        if kind != "f":
            values = np.floor(math.ceil(low) + drawn * (math.floor(high) - math.ceil(low) + 1))
            return np.asarray(np.where(values == 0, 1, values) if domain.gap else values).astype(dtype)
        values = low + drawn * (high - low)
        if grain := self.theme.grain:
            rounded = np.round(values / grain) * grain + 0.0
            values = np.where((low <= rounded) & (rounded <= high), rounded, values)
        return np.asarray(np.where(np.abs(values) < 4 * domain.gap, 0.75, values)).astype(dtype)


def drawn_again(dialect: Dialect, recipe: Recipe) -> Sketch:
    sketch = Sketch(dialect, recipe)
    for step in recipe.steps:
        sketch.steps.append(Draw(sketch, step).take())
    return sketch
