"""Forms of rules, and the layers that exporters spell out in plain arithmetic."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opdiff.fuzz.dialect import Rule
from opdiff.fuzz.draw import ANY, Domain, Draw
from opdiff.fuzz.rules.geometry import EPSILONS
from opdiff.fuzz.script import Tensor

NUMBERS, EVERY = "fiu", "fiub"


def each(ops: str, rule: Callable[[Draw, str], object]) -> dict[str, Rule]:
    return {op: functools.partial(_with_op, rule, op) for op in ops.split()}


def _with_op(rule: Callable[[Draw, str], object], op: str, g: Draw) -> object:
    return rule(g, op)


def unary(ops: str, kinds: str = "f", domain: Domain = ANY, api: str = "") -> dict[str, Rule]:
    return each(ops, lambda g, op: (g.api(api) if api else g.op)[op](g.x(kinds, domain=domain)))


def binary(
    ops: str, kinds: str = "f", first: Domain = ANY, second: Domain = ANY, api: str = ""
) -> dict[str, Rule]:
    def rule(g: Draw, op: str) -> object:
        call, swapped = (g.api(api) if api else g.op)[op], g.rarely()
        x = g.x(kinds, domain=second if swapped else first)
        other = g.like(x, first if swapped else second)
        return call(other, x) if swapped else call(x, other)

    return each(ops, rule)


class Rules(dict[str, Rule]):
    """As a decorator, it takes a function of the draw and the operator for each of the operators named."""

    def __call__(self, ops: str) -> Callable[[Callable[[Draw, str], object]], None]:
        return lambda rule: self.update(each(ops, rule))


@dataclass(frozen=True)
class Arithmetic:
    """A framework's names for a few operators, and how it calls those that have attributes."""

    names: str
    reduce: Callable[[Draw, str, Tensor, list[int], bool], Tensor]
    softmax: Callable[[Draw, Tensor, int], Tensor]
    transpose: Callable[[Draw, Tensor, list[int]], Tensor]

    ORDER = "add sub mul div pow sqrt exp tanh erf sigmoid max min mean sum matmul"

    def rules(self) -> dict[str, Rule]:
        forms = (_normalization, _softmax, _gelu, _gated, _hard_swish, _leaky, _attention)
        return {f"spelled{form.__name__}": functools.partial(_spelled, self, form) for form in forms}


def _spelled(arithmetic: Arithmetic, form: Callable[[Draw, "_Spelling"], object], g: Draw) -> object:
    return form(g, _Spelling(g, arithmetic))


class _Spelling:
    def __init__(self, g: Draw, arithmetic: Arithmetic) -> None:
        self._g, self.own = g, arithmetic
        self._names = dict(zip(arithmetic.ORDER.split(), arithmetic.names.split(), strict=True))

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        """A number becomes a constant."""
        api, _, op = self._names[name].rpartition(".")
        g = self._g

        def call(x: Any, *others: Any) -> Tensor:
            operands = [x, *(each if isinstance(each, Tensor) else g.fixed(each, x.dtype) for each in others)]
            swapped = name in ("add", "mul") and g.rarely()
            result: Tensor = (g.api(api) if api else g.op)[op](*operands[:: -1 if swapped else 1])
            return result

        return call

    def reduced(self, name: str, x: Tensor, axes: list[int], keeps: bool) -> Tensor:
        return self.own.reduce(self._g, self._names[name], x, axes, keeps)


def _near(g: Draw, usual: float) -> float:
    """A rewriting must take the first, and leave the others alone."""
    return g.mostly(usual, usual, usual * 1.01, usual * 2, -usual)


def _normalization(g: Draw, m: _Spelling) -> None:
    x = g.x("f", 1)
    axes, keeps = g.mostly([-1], g.axes(x)), not g.rarely()
    if g.flag():
        x = m.sub(x, m.reduced("mean", x, axes, keeps))
    square = m.pow(x, g.mostly(2, 2, 4)) if g.flag() else m.mul(x, x)
    spread = m.reduced(g.mostly("mean", "mean", "sum"), square, g.mostly(axes, axes, [0]), keeps)
    x = m.div(x, m.sqrt(m.add(spread, g.one_of(EPSILONS))))
    if g.flag():
        x = m.mul(x, g.weight(x.shape[-1:], x.dtype) if not g.rarely() else g.like(x))
        if g.flag():
            m.add(x, g.weight(x.shape[-1:], x.dtype) if not g.rarely() else g.like(x))


def _softmax(g: Draw, m: _Spelling) -> None:
    raised = m.exp(g.x("f", 1, domain=Domain(-6, 6)))
    m.div(raised, m.reduced("sum", raised, g.axes(raised), not g.rarely()))


def _gelu(g: Draw, m: _Spelling) -> None:
    x = g.x()
    if g.flag():
        cube = m.mul(m.pow(x, g.mostly(3, 3, 2)), _near(g, 0.044715))
        step = m.tanh(m.mul(m.add(x, cube), _near(g, math.sqrt(2 / math.pi))))
    else:
        step = m.erf(m.div(x, _near(g, math.sqrt(2))) if g.flag() else m.mul(x, _near(g, math.sqrt(0.5))))
    step, half = m.add(step, _near(g, 1)), _near(g, 0.5)
    m.mul(m.mul(x, half), step) if g.flag() else m.mul(m.mul(x, step), half)


def _gated(g: Draw, m: _Spelling) -> None:
    x = g.x()
    gate = m.sigmoid(m.mul(x, g.like(x)) if g.flag() else x)
    m.mul(g.like(x) if g.rarely() else x, gate)


def _hard_swish(g: Draw, m: _Spelling) -> None:
    x = g.x()
    step = m.min(m.max(m.add(x, _near(g, 3)), g.mostly(0, 0, 1)), _near(g, 6))
    step = m.mul(x, step) if g.flag() else step
    m.div(step, _near(g, 6)) if g.flag() else m.mul(step, _near(g, 1 / 6))


def _leaky(g: Draw, m: _Spelling) -> None:
    x = g.x()
    g.pick(m.max, m.min)(m.mul(x, g.like(x) if g.flag() else g.pick(0.2, 2, -0.5)), x)


def _attention(g: Draw, m: _Spelling) -> None:
    query = g.x("f", 2, 4, Domain(-4, 4))
    shape = [*query.shape[:-2], g.pick(query.shape[-2], 1, 3), query.shape[-1]]
    swap = [*range(query.rank - 2), query.rank - 1, query.rank - 2]
    scores = m.matmul(query, m.own.transpose(g, g.peer(query, shape), swap))
    if g.flag():
        scores = g.pick(m.mul, m.div)(scores, _near(g, 0.5))
    if g.flag():
        scores = m.add(scores, g.like(scores))
    m.matmul(m.own.softmax(g, scores, g.mostly(-1, -1, -2)), g.peer(query, shape))
