"""One trial on one target, from conversion to the result."""

from collections.abc import Callable
from dataclasses import replace

from opdiff.core.model import Model
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import registry
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.suspect import find_suspect
from opdiff.engine.trial import Trial, expected_of, failed, judged


def run_trial(
    executor: Executor,
    trial: Trial,
    target: Target,
    *,
    suspect: bool = True,
    inspect: Callable[[Model], None] | None = None,
    spare_budget: bool = False,
    ran: Run | Failure | None = None,
) -> Result:
    """Never raises Failure. With `suspect`, a mismatch is followed by the runs that show whose it is.

    With `spare_budget`, outputs that repeat stored answers bit for bit pass without one. `ran` is what came
    of running the trial, if that was done already.
    """
    effective = registry.for_case(target, trial.info)
    try:
        if isinstance(ran, Failure):
            raise ran
        run = ran or executor.run(
            trial.start_for(effective), effective, trial.program.calls, trial.calibration
        )
        if inspect:
            for model in run.loaded:
                executor.call(inspect, model)
        expected = expected_of(executor, trial, effective, run, spare=spare_budget)
    except Failure as failure:
        result = failed(trial.info, target, failure)
        if failure.verdict in (Verdict.CRASH, Verdict.TIMEOUT) and failure.stage is not Stage.BUDGET:
            result = replace(result, suspect="converter" if failure.stage is Stage.CONVERT else "runtime")
        return result
    result = judged(trial, target, run, expected)
    if suspect and result.verdict is Verdict.MISMATCH:
        found, evidence = find_suspect(executor, trial, effective, run, expected)
        result = replace(result, suspect=found, evidence=evidence)
    return result
