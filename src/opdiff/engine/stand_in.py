"""Outputs whose right answer came from a runtime that stood in for the reference, and may be wrong itself."""

import logging
from collections.abc import Mapping, Sequence

from opdiff.core.expectation import Expectations
from opdiff.core.plugins import STAND_IN
from opdiff.core.result import Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.engine import peers, worker
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial
from opdiff.judge.compare import judge

_log = logging.getLogger(__name__)


def undecided(
    executor: Executor, trial: Trial, target: Target, run: Run, expected: Sequence[Expectations]
) -> Mapping[str, str]:
    """The outputs whose verdict would rest on the stand-in's word alone, each with a message."""
    if (runtime := trial.stand_in.get(STAND_IN)) is None:
        return {}
    program = trial.program

    def agrees(name: str, outputs: Sequence[Tensors]) -> bool:
        wanted = [{name: each[name]} if name in each else {} for each in expected]
        got = [{name: each[name]} if name in each else {} for each in outputs]
        return judge(program.calls, wanted, got).verdict is not Verdict.MISMATCH

    itself = runtime in (target.runtime, run.facts.get(STAND_IN))
    messages = {}
    for name in dict.fromkeys(name for each in expected for name in each):
        ops = trial.stand_in.get(f"{STAND_IN} for {name}")
        # Two runtimes that agree confirm each other, and one that contradicts itself is wrong somewhere.
        if not ops or agrees(name, run.outputs) != itself:
            continue
        # A copy that does without those operators is a second opinion on them.
        if itself and set(ops.split(", ")).isdisjoint(trial.start_for(target).ops):
            continue
        finding = "agrees only with itself" if itself else f"differs from {target}"
        messages[name] = f"{name}: the reference cannot run {ops}; {runtime} stood in, and {finding}"
    others = (each for each in peers.of(program.model) if each.runtime not in (runtime, target.runtime))
    for witness in peers.installed(list(others) if messages else [], program.model):
        try:
            with worker.throughout(Stage.REFERENCE):
                outputs = executor.run(program.model, witness, program.calls).outputs
        except Failure as failure:
            _log.info("%s gives no answer for %s: %s", witness, trial.info.id, failure)
            continue
        messages = {
            name: f"{message}; {witness} does not agree with {runtime}"
            for name, message in messages.items()
            if not agrees(name, outputs)
        }
        if not messages:
            break
    return {name: f"{message}; no other runtime confirms it" for name, message in messages.items()}
