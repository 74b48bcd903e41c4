"""Culprits and reproducers for the cases of a suite."""

import tempfile
from dataclasses import replace
from pathlib import Path

from opdiff.core.graph import culprit_of
from opdiff.core.result import Result
from opdiff.core.target import Target
from opdiff.diagnose import subgraphs
from opdiff.diagnose.culprits import Diagnosis
from opdiff.diagnose.faults import is_fault
from opdiff.diagnose.findings import Findings, with_model_shown
from opdiff.diagnose.reproducer import with_reproducers
from opdiff.diagnose.trace import computing_nodes
from opdiff.engine import registry
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial

# A run may have thousands of failures, and `opdiff check` is there for a model that needs more.
MOST_RUNS = 40
# For a route that takes this long for each model, as a compiler does.
COSTLY_SECONDS = 0.5
MOST_COSTLY_RUNS = 6


def diagnosed(
    executor: Executor,
    trial: Trial,
    target: Target,
    result: Result,
    reproducer: Path | None,
    written: dict[object, str],
) -> Result:
    """`written` has the case whose reproducer stands for each kind of finding."""
    if not is_fault(result):
        return with_model_shown(executor, trial, result)
    try:
        with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
            return _located(
                executor,
                trial,
                registry.for_case(target, trial.info),
                result,
                Path(scratch),
                reproducer,
                written,
            )
    except Failure as failure:
        return replace(result, notes=(*result.notes, f"diagnosis stopped: {failure.message}"))


def _located(
    executor: Executor,
    trial: Trial,
    target: Target,
    result: Result,
    scratch: Path,
    reproducer: Path | None,
    written: dict[object, str],
) -> Result:
    call = result.difference.call if result.difference else 0
    nodes = executor.call(computing_nodes, trial.program.model, trial.program.calls[call].entry)
    found = Findings()
    if len(nodes) == 1:
        found.culprits.append(replace(culprit_of(nodes), graph=subgraphs.of_model(executor, trial, call)))
    elif nodes:
        costly = executor.route(trial.start_for(target), target).cost >= COSTLY_SECONDS
        most_runs = MOST_COSTLY_RUNS if costly and not reproducer else MOST_RUNS
        found = Diagnosis(executor, trial, scratch, most_runs).locate(target, result)
    result = replace(result, culprits=tuple(found.culprits), notes=(*result.notes, *found.notes))
    result = with_model_shown(executor, trial, result)
    kind = (result.target, result.verdict, tuple(each.ops for each in result.culprits) or result.suite)
    if reproducer and written.setdefault(kind, result.case) == result.case:
        result = with_reproducers(executor, trial, target, result, found.faults, reproducer)
    return result
