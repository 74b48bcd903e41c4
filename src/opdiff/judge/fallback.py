"""Coarser budgets, for a model whose operators cannot be run one at a time."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from opdiff.core.case import Call
from opdiff.core.expectation import Expectation
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, as_dtype, as_sequence, is_sequence
from opdiff.judge.compare import BUDGET
from opdiff.judge.estimate import jitter, magnitude
from opdiff.judge.operators import MOVE, RULES, Kind, Rule
from opdiff.judge.precision import Arithmetic, arithmetic_of, rounds
from opdiff.judge.probing import furthest
from opdiff.judge.rounding import are_short, generic_error

# Each needs a fresh session. So few cannot measure one element's error, which the floor below makes up for.
RUNS = 3
# The whole model is allowed the forward error of this many unknown operators.
OPERATORS = 4
REACH = 8.0
EXACT_RULES = (MOVE, Rule(Kind.ELEMENTWISE), Rule(Kind.STEP), Rule(Kind.FUSED))


def only_moves(functions: Collection[Function]) -> bool:
    """Whether there are operators, and none of them rounds."""
    return bool(functions) and all(RULES[function] in EXACT_RULES for function in functions)


def _arithmetic(value: Array, precision: str | None) -> Arithmetic:
    return arithmetic_of(value.dtype, as_dtype(precision) if precision else None)


def _forward(value: Array, precision: str | None) -> Array:
    if is_sequence(value):
        return as_sequence([_forward(item, precision) for item in value])
    if not rounds(value.dtype):
        return np.zeros(value.shape)
    arithmetic = _arithmetic(value, precision)
    share = OPERATORS / 2 if arithmetic.narrow else OPERATORS
    return np.asarray(share * generic_error(value, arithmetic) + arithmetic.smallest_normal)


def by_precision(value: Array, precision: str | None) -> Expectation:
    """From the value's type alone."""
    if not (rounds(value.dtype) or is_sequence(value)):
        return Expectation(value)
    return Expectation(value, _forward(value, precision), f"{BUDGET} (precision only)")


def moved_calls(calls: Sequence[Call], precision: str | None, number: int) -> list[Call]:
    """The calls with a backward error on each float input."""

    def moved(value: Array, seed: int) -> Array:
        if not rounds(value.dtype) or are_short(value):  # It may be a counter, which nothing rounds.
            return value
        with np.errstate(all="ignore"):
            return jitter(value, magnitude(value) * _arithmetic(value, precision).backward, seed, number)

    return [
        replace(
            call,
            inputs={
                name: moved(value, 31 * index + slot)
                for slot, (name, value) in enumerate(call.inputs.items())
            },
        )
        for index, call in enumerate(calls)
    ]


def by_inputs(value: Array, samples: Sequence[Array], precision: str | None) -> Expectation:
    """From what the reference answered to `moved_calls`."""
    alike = [each for each in samples if each.shape == value.shape and each.dtype == value.dtype]
    if not alike or not rounds(value.dtype):
        return by_precision(value, precision)
    spread = furthest(value, alike)
    # Moved inputs may leave the domain or cross a jump, which says nothing of rounding.
    spread = np.where(np.isfinite(spread), spread, 0)
    reach = REACH / 2 if _arithmetic(value, precision).narrow else REACH
    return Expectation(
        value, np.asarray(reach * spread + _forward(value, precision)), f"{BUDGET} (inputs only)"
    )
