"""The expectations of a case: its right values with an error budget. Runs in a worker."""

import logging
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.model import Model
from opdiff.core.model_format import functions_of, model_format, open_graph
from opdiff.core.tensors import Array, Tensors
from opdiff.judge import budget, fallback, quantized
from opdiff.judge.precision import rounds

Run: TypeAlias = Callable[[Sequence[Call]], list[Tensors]]

LONGEST_REASON = 200

_log = logging.getLogger(__name__)


def expectations(
    model: Model, calls: Sequence[Call], outputs: Sequence[Tensors], precision: str | None, run: Run
) -> list[Expectations]:
    """`outputs` are the right values, and `run` answers calls on a fresh session of the reference."""
    try:
        return _by_operator(model, calls, outputs, precision)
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
    model: Model, calls: Sequence[Call], outputs: Sequence[Tensors], precision: str | None
) -> list[Expectations]:
    graphs = {entry: open_graph(model, entry) for entry in {call.entry for call in calls}}
    return [
        budget.for_graph(graphs[call.entry], call.inputs, values, precision)
        for call, values in zip(calls, outputs, strict=True)
    ]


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
    model: Model, converted: Model, calls: Sequence[Call], expected: Sequence[Expectations]
) -> list[Expectations]:
    """`expected`, widened by the rounding that `converted` adds if it is quantized or narrowed."""
    own = model_format(model.format)
    if (narrow := model_format(converted.format).narrow_weights(converted)) and not own.narrow_weights(model):
        outputs = [{name: each.value for name, each in wanted.items()} for wanted in expected]
        return expectations(model, calls, outputs, narrow, lambda calls: [])
    # A model that is quantized itself has its rounding in its budget already.
    return [
        wanted if own.quantized_operators(model, call.entry) else with_rounding(converted, call, wanted)
        for call, wanted in zip(calls, expected, strict=True)
    ]


def with_rounding(converted: Model, call: Call, expected: Expectations) -> Expectations:
    """`expected` of a float model, widened by the rounding of the operators that `converted` quantizes."""
    operators = model_format(converted.format).quantized_operators(converted, call.entry)
    if not operators:
        return expected
    try:
        equivalent = model_format(converted.format).float_equivalent(converted, call.entry)
        return quantized.widened(equivalent, call.inputs, expected)
    except (Unsupported, budget.CannotEvaluate) as error:
        _log.debug("no float equivalent", exc_info=True)
        return quantized.coarsely_widened(expected, operators, _reason(error))
