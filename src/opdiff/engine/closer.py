"""Which side is closer to the reference's run in float64."""

import logging
from collections.abc import Sequence

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.model import Model
from opdiff.core.model_format import model_format, open_graph
from opdiff.core.result import Difference, Stage
from opdiff.core.tensors import Array, Tensors, is_inexact
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial
from opdiff.engine.worker import announce
from opdiff.judge.compare import BUDGET, fits
from opdiff.judge.high_precision import WideRun, centred_on, largest_error, run_wide
from opdiff.judge.precision import is_narrow

MOST_ELEMENTS = 1 << 23

_log = logging.getLogger(__name__)


def _run_wide(model: Model, call: Call) -> WideRun | None:
    """Runs in a worker."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    try:
        return run_wide(open_graph(model.for_call(call.inputs), call.entry), call.inputs)
    except (Unsupported, ModuleNotFoundError) as error:
        _log.info("no run in float64: %s", error)
        return None


def _is_large_and_wide(outputs: Tensors) -> bool:
    """Then a run in float64 would double the memory that a check takes, for the last digit of float32."""
    large = sum(value.size for value in outputs.values()) > MOST_ELEMENTS
    return large and not any(is_narrow(value.dtype) for value in outputs.values())


def _wide_run(executor: Executor, trial: Trial, at: int) -> WideRun | None:
    """None too if the right answers are not those of the format's own reference."""
    model, call = trial.program.model, trial.program.calls[at]
    own = executor.settings.reference in (None, model_format(model.format).reference)
    stored = call.expectations or (call.expected is not None and not call.traced)
    if not own or stored or _is_large_and_wide(trial.outputs[at]):
        return None
    if at not in trial.wide_runs:
        try:
            trial.wide_runs[at] = executor.call(_run_wide, model, Call(call.inputs, call.entry))
        except Failure as failure:
            _log.info("no run in float64: %s", failure)
            trial.wide_runs[at] = None
    return trial.wide_runs[at]


def without_the_references_error(
    executor: Executor, trial: Trial, expected: Sequence[Expectations], actual: Sequence[Tensors]
) -> list[Expectations]:
    """An output is not wrong for being more accurate than the reference's kernels."""

    def better(at: int, name: str, own: Expectation, got: Array | None) -> Expectation:
        if got is None or not own.rule.startswith(BUDGET) or not is_inexact(own.value.dtype):
            return own
        if (got.dtype, got.shape) != (own.value.dtype, own.value.shape) or fits(own, got):
            return own
        run = _wide_run(executor, trial, at)
        centred = centred_on(run.outputs[name], own) if run and name in run.outputs else None
        if not run or centred is None or not fits(centred, got):
            return own
        error = largest_error(own.value, run.outputs[name])
        return centred.noting(
            f"{name}: judged by the reference's run in float64, from which its own is {error:.2g} off"
        )

    if len(actual) != len(expected):
        return list(expected)
    return [
        {name: better(at, name, each, got.get(name)) for name, each in wanted.items()}
        for at, (wanted, got) in enumerate(zip(expected, actual, strict=True))
    ]


def real_errors(executor: Executor, trial: Trial, actual: Sequence[Tensors], worst: Difference | None) -> str:
    """Evidence on a mismatch's worst output, or nothing."""
    if (
        worst is None
        or worst.symptom != "values"
        or not worst.dtype.startswith(("float", "bfloat", "complex"))
    ):
        return ""
    run = _wide_run(executor, trial, worst.call)
    wide = run.outputs.get(worst.output) if run else None
    if run is None or wide is None or wide.shape != worst.shape:
        return ""
    own, got = (largest_error(each[worst.call][worst.output], wide) for each in (trial.outputs, actual))
    but = f" (but for {', '.join(run.narrow)})" if run.narrow else ""
    return f"from a run in float64{but}, the reference is up to {own:.2g} off and the target {got:.2g}"
