"""Whether a mismatch needs the special values in its inputs: the case runs again without them."""

import logging
from collections.abc import Collection
from dataclasses import replace

from opdiff.core.case import Call
from opdiff.core.result import Difference, Severity, Verdict
from opdiff.engine import registry
from opdiff.engine.evaluation import Evaluation, evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import prepare
from opdiff.judge import special_values
from opdiff.judge.special_values import EDGES, HUGE, TOP_BIT

# Every image has bytes with their top bit set, and its model would run twice to no end.
_MOST_FOR_TOP_BIT = 4096

_log = logging.getLogger(__name__)


def with_condition(executor: Executor, evaluation: Evaluation, difference: Difference) -> Difference:
    """One NaN may spoil a whole row, so the wrong elements alone do not tell."""
    trial = evaluation.trial
    # Other inputs would give other scales, and a bundle has no reference for them.
    fixed = trial.info.made_for or registry.for_case(evaluation.target, trial.info).quantized_mode
    if fixed or difference.severity is Severity.PRECISION:
        return difference
    arrays = [array for call in trial.program.calls for array in call.inputs.values()]
    present = {kind for array in arrays for kind in special_values.kinds_in(array)}
    if TOP_BIT in present and sum(array.size for array in arrays) <= _MOST_FOR_TOP_BIT:
        severity = Severity.EDGE if HUGE in present else difference.severity
        if _is_right_without(executor, evaluation, [TOP_BIT]):
            return replace(difference, severity=severity, only_with=(TOP_BIT,))
    if (kinds := [kind for kind in EDGES if kind in present]) and _is_right_without(
        executor, evaluation, kinds
    ):
        return replace(difference, severity=Severity.EDGE, only_with=tuple(kinds))
    return difference


def _is_right_without(executor: Executor, evaluation: Evaluation, kinds: Collection[str]) -> bool:
    trial = evaluation.trial
    calls = tuple(
        Call(
            {name: special_values.without(array, kinds) for name, array in call.inputs.items()},
            call.entry,
            tolerance=call.tolerance,
        )
        for call in trial.program.calls
    )
    info = replace(trial.info, has_answers=False, all_nan=False)
    try:
        ordinary = prepare(executor, info, replace(trial.program, calls=calls))
    except Failure as failure:
        _log.info("%s does not run without its special values: %s", info.id, failure)
        return False
    result = evaluate(executor, ordinary, evaluation.target, settle=False).result()
    return result.verdict is Verdict.PASS or result.severity is Severity.PRECISION
