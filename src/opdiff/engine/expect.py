"""The expectations of a case: its right values with an error budget. Runs in a worker."""

import functools
import logging
import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.graph import Graph
from opdiff.core.model import Model
from opdiff.core.model_format import NarrowTensors, functions_of, model_format, open_graph
from opdiff.core.tensors import Array, Tensors
from opdiff.frameworks import lazy
from opdiff.judge.precision import rounds

if TYPE_CHECKING:
    from opdiff.judge import budget, fallback, last_operator, narrowing, quantized
else:
    # A run whose budgets are all in the cache needs none of them.
    budget, fallback, last_operator, narrowing, quantized = (
        lazy(f"opdiff.judge.{name}")
        for name in ("budget", "fallback", "last_operator", "narrowing", "quantized")
    )

Run: TypeAlias = Callable[[Sequence[Call]], list[Tensors]]

LONGEST_REASON = 200
# As the number of a tail, which comes before the shortest.
LAST_OPERATOR = -1

_log = logging.getLogger(__name__)


def expectations(
    model: Model,
    calls: Sequence[Call],
    outputs: Sequence[Tensors],
    precision: str | None,
    run: Run,
    quantizes: str = "",
    tail: int | None = None,
    also_cheap: bool = False,
) -> list[Expectations]:
    """`outputs` are the right values, and `run` answers calls on a fresh session of the reference.

    `quantizes` is what `Runtime.quantizes_activations` gave for the model. A costly call gets just the lower
    bound from the graph's `tail` of that number, and with `also_cheap` any call does.
    """
    try:
        return _by_operator(model, calls, outputs, precision, quantizes, tail, also_cheap)
    except (Unsupported, ModuleNotFoundError, budget.CannotEvaluate) as error:
        _log.debug("no budget operator by operator", exc_info=True)
        reason = _reason(error)
    if not precision and fallback.only_moves(functions_of(model)):
        expected: list[Expectations] = [
            {name: Expectation(value) for name, value in values.items()} for values in outputs
        ]
        return _noting(expected, f"budget: none, since no operator rounds ({reason})")
    expected = _as_a_whole(model, calls, outputs, precision, run)
    return _noting(expected, f"budget: not derived operator by operator: {reason}")


def _reason(error: Exception) -> str:
    return textwrap.shorten(str(error).strip().partition("\n")[0], LONGEST_REASON) or type(error).__name__


def _noting(expected: Sequence[Expectations], *notes: str) -> list[Expectations]:
    return [{name: each.noting(*notes) for name, each in wanted.items()} for wanted in expected]


def _by_operator(
    model: Model,
    calls: Sequence[Call],
    outputs: Sequence[Tensors],
    precision: str | None,
    quantizes: str,
    tail: int | None,
    also_cheap: bool,
) -> list[Expectations]:
    opened = functools.lru_cache(maxsize=1)(open_graph)
    expected = []
    for call, values in zip(calls, outputs, strict=True):
        graph = opened(model.for_call(call.inputs), call.entry)
        if graph.hidden_ways:
            raise Unsupported(graph.hidden_ways)
        if tail == LAST_OPERATOR and (least := last_operator.lower_bound(graph, values)):
            expected.append(least)
            continue
        last = (
            None if tail is None else budget.tail_of(graph, call.inputs, max(tail, 0), also_cheap=also_cheap)
        )
        quantizing = _quantizing(graph, quantizes)
        expected.append(budget.for_graph(graph, call.inputs, values, precision, quantizing, last))
    return expected


def count_tails(model: Model, entries: Collection[str]) -> int:
    return max(len(open_graph(model, entry).tails) for entry in entries)


def _quantizing(graph: Graph, reason: str) -> dict[str, str]:
    note = f"budget: 8 bits for the activations of products with quantized weights, since {reason}"
    return dict.fromkeys(narrowing.weight_only_products(graph), note) if reason else {}


def _as_a_whole(
    model: Model, calls: Sequence[Call], outputs: Sequence[Tensors], precision: str | None, run: Run
) -> list[Expectations]:
    answers, notes = [], []
    movable = any(rounds(value.dtype) for call in calls for value in call.inputs.values())
    for number in range(fallback.RUNS if movable else 0):
        moved = fallback.moved_calls(calls, precision, number)
        try:
            answers.append(run(moved))
        except Exception as error:  # The reference is missing, or rejects the model or the moved inputs.
            notes.append(
                f"budget: the reference ran on {number} of {fallback.RUNS} moved inputs: {_reason(error)}"
            )
            break
    # Measured from stored answers, the spread would grow with the very disagreement that is to be found.
    centres = outputs
    if answers and any(call.expected or call.expectations for call in calls):
        try:
            centres = run(calls)
        except Exception as error:
            notes.append(
                f"budget: measured from the stored answers, as the reference failed: {_reason(error)}"
            )

    def around(index: int, name: str, value: Array) -> Expectation:
        centre = centres[index].get(name, value) if centres else value
        centre = centre if (centre.shape, centre.dtype) == (value.shape, value.dtype) else value
        samples = [each[index][name] for each in answers if each and name in each[index]]
        return replace(fallback.by_inputs(centre, samples, precision), value=value).noting(*notes)

    return [
        {name: around(index, name, value) for name, value in values.items()}
        for index, values in enumerate(outputs)
    ]


def for_converted(
    model: Model,
    converted: Model,
    calls: Sequence[Call],
    expected: Sequence[Expectations],
    quantizes: str = "",
    may_saturate: float = 0,
) -> list[Expectations]:
    """`expected`, widened by the rounding that `converted` adds if it is quantized or narrowed."""
    own, widened = model_format(model.format), []
    if narrow := added_narrow_tensors(model, converted):
        expected = _narrowed(model, converted, calls, expected, narrow)
    for call, wanted in zip(calls, expected, strict=True):
        # A model that is quantized itself has its rounding in its budget already.
        as_it_is = own.quantized_operators(model, call.entry)
        widened.append(
            wanted if as_it_is else with_rounding(converted, call, wanted, quantizes, may_saturate)
        )
    return widened


def may_add_rounding(model: Model, converted: Model) -> bool:
    """Spares the expectations a way to the worker and back, where `for_converted` would change nothing."""
    own, entries = model_format(converted.format), (each.name for each in converted.signatures)
    quantizes = any(own.quantized_operators(converted, entry) for entry in entries)
    return quantizes or added_narrow_tensors(model, converted) is not None


def added_narrow_tensors(model: Model, converted: Model) -> NarrowTensors | None:
    narrow = model_format(converted.format).narrow_tensors(converted)
    if narrow and (before := model_format(model.format).narrow_tensors(model)):
        # A copy with no more such tensors than its original was not narrowed.
        added = len(narrow.names) > len(before.names)
        return replace(narrow, names=narrow.names - before.names) if added else None
    return narrow


def _narrowed(
    model: Model,
    converted: Model,
    calls: Sequence[Call],
    expected: Sequence[Expectations],
    narrow: NarrowTensors,
) -> list[Expectations]:
    """With the narrow type's budget for just the elements that `converted` computes from such tensors."""
    outputs = [{name: each.value for name, each in wanted.items()} for wanted in expected]
    throughout = expectations(model, calls, outputs, narrow.dtype, lambda calls: [])
    try:
        masks = [
            narrowing.computed_from(
                open_graph(converted.for_call(call.inputs), call.entry), narrow.names, call.inputs
            )
            for call in calls
        ]
    except (Unsupported, ValueError, budget.CannotEvaluate) as error:
        _log.debug("the narrow tensors cannot be followed", exc_info=True)
        note = (
            f"budget: {narrow.dtype} throughout, as the converted model cannot be followed: {_reason(error)}"
        )
        return _noting(throughout, note)
    return [
        {
            name: narrowing.narrow_within(reached[name], wider[name], each) if name in reached else each
            for name, each in wanted.items()
        }
        for wanted, wider, reached in zip(expected, throughout, masks, strict=True)
    ]


def with_rounding(
    converted: Model, call: Call, expected: Expectations, quantizes: str = "", may_saturate: float = 0
) -> Expectations:
    """`expected` of a float model, widened by the rounding of the operators that `converted` quantizes."""
    operators = model_format(converted.format).quantized_operators(converted, call.entry)
    if not operators:
        return expected
    converted = converted.for_call(call.inputs)
    try:
        equivalent = model_format(converted.format).float_equivalent(converted, call.entry)
        quantizing = _quantizing(open_graph(converted, call.entry), quantizes) if quantizes else {}
        return quantized.widened(equivalent, call.inputs, expected, quantizing, may_saturate)
    except (Unsupported, budget.CannotEvaluate) as error:
        _log.debug("no float equivalent", exc_info=True)
        return quantized.coarsely_widened(expected, operators, _reason(error))
