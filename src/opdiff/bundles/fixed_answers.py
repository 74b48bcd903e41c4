"""What a format without budgets can hold: one right value for each element, and thresholds for all."""

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from opdiff.bundles.export import Item, cannot_hold
from opdiff.core.expectation import Expectation
from opdiff.core.model_format import functions_of
from opdiff.core.tensors import is_integer, is_sequence
from opdiff.engine.executor import Executor
from opdiff.judge.compare import RANGE, UNSPECIFIED
from opdiff.judge.distance import gap
from opdiff.judge.operators import RULES, Kind


def tensors_of(whole: Expectation) -> Iterator[Expectation]:
    """The expectation itself, or that of each tensor of a sequence, with one budget for all right answers."""
    if not is_sequence(whole.value):
        yield _as_one_answer(whole)
        return
    for at, value in enumerate(whole.value):
        yield from tensors_of(
            Expectation(value, None if whole.allowed is None else whole.allowed[at], whole.rule)
        )


def _as_one_answer(expectation: Expectation) -> Expectation:
    if not (expectation.alternatives or expectation.any_order):
        return expectation
    value = expectation.value
    if expectation.any_order or expectation.rule == UNSPECIFIED or not is_integer(value.dtype):
        return Expectation(value, np.full(value.shape, np.inf), expectation.rule)
    # Near ties between indices, which real kernels may well all settle alike.
    reaches = [
        gap(value, each.value) + (0 if each.allowed is None else each.allowed) for each in expectation.answers
    ]
    return Expectation(value, np.asarray(np.max(reaches, 0)), expectation.rule)


def with_budgets(item: Item) -> Iterator[tuple[str, Expectation]]:
    """Each call's output tensors that need not be exact, with their names."""
    for call in item.calls:
        for name, whole in (call.expectations or {}).items():
            yield from (
                (name, each) for each in tensors_of(whole) if each.allowed is not None and each.allowed.any()
            )


def _is_open(expectation: Expectation) -> bool:
    """The budget of an integer that may be anything reaches the far end of its type."""
    dtype = expectation.value.dtype
    least = 1 if dtype.kind == "b" else ml_dtypes.iinfo(dtype).max if is_integer(dtype) else np.inf
    return bool((np.asarray(expectation.allowed) >= float(least)).any())


def require_fixed_answers(executor: Executor, item: Item, reader: str) -> None:
    """Raises Failure if a right kernel may give other answers than the item's, rounding apart."""
    for call in item.calls:
        wanted, made = (call.expectations or {}).keys(), item.model.signature(call.entry).outputs
        if differing := wanted ^ {spec.name for spec in made}:
            raise cannot_hold(f"the converter lost or added the output {min(differing)!r}")
        if undecided := [spec.name for spec in made if spec.other_order]:
            raise cannot_hold(f"the converter does not say which layout {undecided[0]} has")
    inexact = list(with_budgets(item))
    # A budget that was not derived node by node, as with state or a fixed tolerance, knows of no range.
    draws = any(RULES[each].kind is Kind.RANDOM for each in executor.call(functions_of, item.source))
    if any(each.rule == RANGE for _, each in inexact) or (draws and (inexact or item.source.stateful)):
        raise cannot_hold(f"its results are random, and {reader} takes only fixed answers")
    for name, each in inexact:
        if _is_open(each):
            raise cannot_hold(f"{name} is unspecified or overflows, and {reader} takes only fixed answers")
