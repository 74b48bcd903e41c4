"""Causes that show in many operators, most of them by how a target treats a dtype."""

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
from opdiff.report.peers import Peers

_WIDE_INTEGERS = frozenset({"int64", "uint64"})
# So many operators must show a cause. It takes many where each may have a narrow kernel of its own.
_MANY, _SEVERAL = 8, 3


@dataclass(frozen=True)
class _Cause:
    """`shown_by` gives the dtype in which a result shows it plainly, if it does.

    Once many operators have, it also `explains` the results in which it would leave no such mark.
    A result that was stored without a severity has no form either, so there its worst elements decide.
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
    if not each.difference or each.difference.severity:
        return "int64" * (each.form == IN_32_BITS)
    got = list(numbers_in(element.actual for element in each.difference.elements))
    # A negative 32-bit number comes back from an unsigned tensor as one just below 2^64.
    narrow = all(abs(number) <= 2**31 or number >= 2**64 - 2**31 for number in got)
    return "int64" * (bool(got) and narrow and _needs_64_bits(each))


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


def _through_float32(each: Diagnosed) -> str:
    return (
        "integers" if each.form == IN_FLOAT32 and each.difference and "int" in each.difference.dtype else ""
    )


_CAUSES = (
    _Cause("64-bit integers are truncated to 32 bits", _SEVERAL, _in_32_bits, _needs_64_bits),
    _Cause("float64 is rounded to float32", _SEVERAL, _in_float32, _needs_float64),
    _Cause("wrong when an unsigned operand has its top bit set", _SEVERAL, _with_top_bit),
    _Cause("an infinite constant becomes finite", _SEVERAL, _as_finite_constant),
    _Cause("integers are rounded to float32", _MANY, _through_float32),
)


def widespread(failing: Sequence[Diagnosed], peers: Peers) -> Iterator[tuple[str, list[Diagnosed]]]:
    """Each cause with its results, and its words if their form does not say it. A result has one at most."""
    by_owner = defaultdict(list)
    for each in failing:
        result = each.result
        if result.verdict is Verdict.MISMATCH:
            # Each framework has a converter of its own.
            converter = result.framework if result.suspect == "converter" else ""
            owner = None if each.is_shrunk else (result.suspect, converter)
            by_owner[result.target, result.known, owner].append(each)
    for left in by_owner.values():
        for cause in _CAUSES:
            if shown := {each for group in _marked(left, cause.shown_by, cause.fewest) for each in group}:
                is_general = len({each.subject for each in shown}) >= _MANY
                members = {
                    each: None for each in left if each in shown or (is_general and cause.explains(each))
                }
                left = [each for each in left if each not in members]
                yield cause.words, list(members)
        yield from (("", group) for group in _marked(left, lambda each: _telling_form(each, peers), _SEVERAL))


def _telling_form(each: Diagnosed, peers: Peers) -> str:
    """One that unrelated faults would not share: a dtype, a number, or any in every case of a dtype."""
    if not each.difference or not each.form or len(each.ops) > 1 or each.is_shrunk:
        return ""
    if each.difference.symptom == "dtype" or each.form.startswith(("scaled by", "offset by")):
        return each.form
    always = each.result.severity is Severity.WRONG and peers.never_pass_in_its_dtype(each.result)
    return f"{each.form} in {each.difference.dtype}" * always


def _marked(
    failing: Sequence[Diagnosed], mark: Callable[[Diagnosed], str], fewest: int
) -> list[list[Diagnosed]]:
    """The results with each mark that so many operators show."""
    found = defaultdict(list)
    for each in failing:
        if own := mark(each):
            found[own].append(each)
    return [group for group in found.values() if len({each.subject for each in group}) >= fewest]
