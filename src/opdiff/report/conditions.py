"""What separates failing cases from passing ones: their parameters, and the operands of wrong elements."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from opdiff.core.result import Difference

Params: TypeAlias = Mapping[str, str]

_MOST_CONDITIONS = 3
_MOST_VALUES = 4
# Once in so many passing cases.
_RARE = 5
# A pattern is named only if luck would produce it less often than this.
_SIGNIFICANCE = 0.05


def separating(failing: Sequence[Params], passing: Sequence[Params]) -> dict[str, list[str]]:
    """Parameters with the values that every failing case has and some passing cases lack, best first."""
    shared = [name for name in failing[0] if all(name in params for params in failing)]
    values = {name: dict.fromkeys(params[name] for params in failing) for name in shared}
    candidates = [name for name in shared if len(values[name]) <= _MOST_VALUES]
    found: dict[str, list[str]] = {}
    while candidates and passing and len(found) < _MOST_CONDITIONS:
        left = {name: [each for each in passing if each.get(name) in values[name]] for name in candidates}
        candidates = sorted(
            (name for name in candidates if len(left[name]) < len(passing)),
            key=lambda name: (len(left[name]), len(values[name])),
        )
        supported = (
            name
            for name in candidates
            if _is_significant(name, failing, passing) or _has_passing_neighbour(name, failing, passing)
        )
        if (best := next(supported, None)) is None:
            break
        found[best], passing = list(values[best]), left[best]
    return found


def rare_in_common(failing: Sequence[Params], passing: Sequence[Params]) -> dict[str, list[str]]:
    """What all failing cases have and few passing ones do. It describes them, and may not be the cause."""
    shared = [item for item in failing[0].items() if all(item in params.items() for params in failing)]
    rare = [
        item for item in shared if _RARE * (1 + sum(item in each.items() for each in passing)) <= len(passing)
    ]
    return {name: [value] for name, value in rare} if len(rare) < _MOST_CONDITIONS else {}


def _is_significant(name: str, failing: Sequence[Params], passing: Sequence[Params]) -> bool:
    """Whether failures spread at random would seldom fall on so few of the parameter's values."""
    hit = {params[name] for params in failing}
    # A case without the parameter is of another grid, and differs in much else.
    passed = [params[name] for params in passing if name in params]
    choices = len(hit.union(passed))
    share = (len(failing) + sum(value in hit for value in passed)) / (len(failing) + len(passed))
    return bool(math.comb(choices, len(hit)) * share ** len(failing) < _SIGNIFICANCE)


def _has_passing_neighbour(name: str, failing: Sequence[Params], passing: Sequence[Params]) -> bool:
    """Whether a failing case passes when this parameter alone takes a value that never fails."""

    def others(params: Params) -> frozenset[tuple[str, str]]:
        return frozenset(item for item in params.items() if item[0] != name)

    hit = {params[name] for params in failing}
    failed = set(map(others, failing))
    return any(params.get(name) not in hit and others(params) in failed for params in passing)


def operand_trait(failing: Sequence[Difference]) -> str | None:
    """Such as "is above 127", if each wrong element on record has an operand of that kind."""
    rows: list[tuple[list[float], str]] = []
    partly_right, exact = False, True
    for difference in failing:
        if not difference.elements:
            return None
        partly_right |= difference.wrong < math.prod(difference.shape)
        exact &= all(element.allowed == "0" for element in difference.elements)
        rows.extend(
            (list(numbers_in(element.operands.values())), difference.dtype) for element in difference.elements
        )
    if not partly_right:
        return None
    for trait, holds in _RARE_TRAITS:
        if all(any(map(holds, operands)) for operands, _ in rows):
            return trait
    limits = [_largest_signed(dtype) for _, dtype in rows]
    if all(max(operands, default=0) > limit for (operands, _), limit in zip(rows, limits, strict=True)):
        return f"is above {limits[0]:.0f}" if max(limits) == min(limits) < 2**16 else "has its top bit set"
    # Half of all ordinary values are negative, so this needs many elements. It also needs exact ones, since
    # the worst elements of a smooth error lie together whatever its cause.
    by_luck = math.prod(1 - 0.5 ** len(operands) for operands, _ in rows)
    if exact and by_luck < _SIGNIFICANCE and all(min(operands, default=0) < 0 for operands, _ in rows):
        return "is negative"
    for power in (53, 32, 24):
        if all(max(map(abs, operands), default=0) > 2**power for operands, _ in rows):
            return f"is beyond 2^{power}"
    return None


_RARE_TRAITS: tuple[tuple[str, Callable[[float], bool]], ...] = (
    ("is NaN", math.isnan),
    ("is infinite", math.isinf),
    ("is NaN or infinite", lambda value: not math.isfinite(value)),
    ("is zero", lambda value: value == 0),
    ("is halfway between two integers", lambda value: value % 1 == 0.5),
)


def _largest_signed(dtype: str) -> float:
    """The largest value of an unsigned dtype without its top bit; nothing exceeds that of another dtype."""
    unsigned = re.fullmatch(r"uint(\d\d?)", dtype)
    return 2 ** (int(unsigned[1]) - 1) - 1 if unsigned else math.inf


def numbers_in(texts: Iterable[str]) -> Iterator[float]:
    for text in texts:
        try:
            yield int(text) if text.lstrip("-").isdecimal() else float(text)
        except ValueError:
            continue  # booleans, strings and complex numbers have none of the traits
