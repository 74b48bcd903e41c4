"""Causes that lie in how a target treats a dtype, and so show in many operators."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.core.result import Severity, Verdict
from opdiff.judge.forms import FINITE, IN_32_BITS, IN_FLOAT32
from opdiff.judge.special_values import HUGE, INFINITE, TOP_BIT
from opdiff.report.conditions import numbers_in, operand_trait
from opdiff.report.diagnosed import Diagnosed

_WIDE_INTEGERS = frozenset({"int64", "uint64"})
# So many operators must show it. Fewer may each have a narrow kernel of their own.
_MANY, _SEVERAL = 8, 3


@dataclass(frozen=True)
class _Cause:
    """`shown_by` gives the dtype in which a result shows it plainly, if it does.

    Once enough operators have, it also `explains` the results in which it would leave no such mark.
    """

    words: str
    fewest: int
    shown_by: Callable[[Diagnosed], str]
    explains: Callable[[Diagnosed], bool] = lambda each: False


def _in_float32(each: Diagnosed) -> str:
    difference = each.difference
    if not difference or difference.dtype != "float64" or not difference.elements:
        return ""
    if difference.severity:
        return "float64" * (each.form == IN_FLOAT32)
    with np.errstate(all="ignore"):
        actual = np.array([float(element.actual) for element in difference.elements])
        return "float64" * bool((actual.astype(np.float32) == actual).all())


def _needs_float64(each: Diagnosed) -> bool:
    """Its values are too large, too small or too close together for float32."""
    subtle = each.result.severity is not Severity.WRONG or each.form == "off by one"
    return "float64" in each.dtypes and (subtle or bool(each.difference and each.difference.dtype == "bool"))


def _in_32_bits(each: Diagnosed) -> str:
    if not each.difference or not each.dtypes & _WIDE_INTEGERS:
        return ""
    got = list(numbers_in(element.actual for element in each.difference.elements))
    # A negative 32-bit number comes back from an unsigned tensor as one just below 2^64.
    narrow = all(abs(number) <= 2**31 or number >= 2**64 - 2**31 for number in got)
    return "int64" * (each.form == IN_32_BITS or (bool(got) and narrow and _needs_64_bits(each)))


def _needs_64_bits(each: Diagnosed) -> bool:
    if not each.dtypes & _WIDE_INTEGERS:
        return False
    texts = [
        text
        for one in each.tensors
        if one.dtype in _WIDE_INTEGERS
        for text in re.findall(r"-?\d+", one.values)
    ]
    for element in each.difference.elements if each.difference else ():
        texts += [element.expected, *element.operands.values()]
    hidden = any(
        HUGE in one.special and not one.values for one in each.tensors if one.dtype in _WIDE_INTEGERS
    )
    return hidden or any(2**31 <= abs(number) <= 2**64 for number in numbers_in(texts))


def _with_top_bit(each: Diagnosed) -> str:
    unsigned = sorted(dtype for dtype in each.dtypes if dtype.startswith("uint"))
    if not unsigned or not each.difference:
        return ""
    has_it = any(TOP_BIT in one.special for one in each.tensors) and each.result.severity is Severity.EDGE
    ungraded = not each.difference.severity and re.match(
        "is above|has its top", operand_trait([each.difference]) or ""
    )
    return unsigned[0] if TOP_BIT in each.only_with or has_it or ungraded else ""


def _as_finite_constant(each: Diagnosed) -> str:
    """The infinity is a constant, or is computed from nothing but constants."""
    if each.form != FINITE:
        return ""
    given = [one for one in each.tensors if one.constant or one.values or one.special]
    stored = any(one.constant and INFINITE in one.special for one in given)
    return "constant" * (stored or (bool(given) and all(one.constant for one in given)))


def _in_another_dtype(each: Diagnosed) -> str:
    return each.form if each.difference and each.difference.symptom == "dtype" else ""


def _through_float32(each: Diagnosed) -> str:
    return (
        "integers" if each.form == IN_FLOAT32 and each.difference and "int" in each.difference.dtype else ""
    )


_CAUSES = (
    _Cause("64-bit integers are truncated to 32 bits", _MANY, _in_32_bits, _needs_64_bits),
    _Cause("float64 is rounded to float32", _MANY, _in_float32, _needs_float64),
    _Cause("wrong when an unsigned operand has its top bit set", _SEVERAL, _with_top_bit),
    _Cause("an infinite constant becomes finite", _SEVERAL, _as_finite_constant),
    _Cause("integers are rounded to float32", _MANY, _through_float32),
)


def widespread(failing: Sequence[Diagnosed]) -> Iterator[tuple[str, list[Diagnosed]]]:
    """Each cause in words, with its results. A result has one at most."""
    by_owner = defaultdict(list)
    for each in failing:
        result = each.result
        if result.verdict is Verdict.MISMATCH:
            # Each framework has a converter of its own.
            converter = result.framework if result.suspect == "converter" else ""
            by_owner[result.target, result.known, result.suspect, converter].append(each)
    for left in by_owner.values():
        for cause in _CAUSES:
            marked = _by_mark(left, cause.shown_by).values()
            plain = (group for group in marked if len({each.subject for each in group}) >= cause.fewest)
            if shown := {each for group in plain for each in group}:
                members = {each: None for each in left if each in shown or cause.explains(each)}
                left = [each for each in left if each not in members]
                yield cause.words, list(members)
        for form, group in _by_mark(left, _in_another_dtype).items():
            if len({each.subject for each in group}) >= _SEVERAL:
                yield f"wrong dtype ({form})", group


def _by_mark(failing: Sequence[Diagnosed], mark: Callable[[Diagnosed], str]) -> dict[str, list[Diagnosed]]:
    found = defaultdict(list)
    for each in failing:
        if own := mark(each):
            found[own].append(each)
    return found
