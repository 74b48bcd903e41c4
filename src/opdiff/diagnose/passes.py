"""Which pass of a runtime's optimizer is at fault."""

from collections.abc import Sequence

from opdiff.core.result import Verdict
from opdiff.core.target import Target
from opdiff.diagnose.search import Fault, smallest_failing
from opdiff.engine import registry
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.trial import Trial, prepare


def advice_on_passes(executor: Executor, trial: Trial, target: Target, faults: Sequence[Fault]) -> str:
    """Sought on the culprits, and tried on the whole. Empty if no passes that can be named are at fault."""
    runtime = registry.runtime(target)
    passes, guilty = runtime.passes(target), list[str]()

    def is_right(case: Trial, on: Target, off: Sequence[str]) -> bool:
        verdict = evaluate(executor, case, runtime.without_passes(on, off)[0]).result().verdict
        return verdict in (Verdict.PASS, Verdict.INCONCLUSIVE)

    parts = ((prepare(executor, f.probe.info, f.probe.program(f.group)), f.probe.target) for f in faults)
    for case, on in (parts if faults else [(trial, target)]) if passes else ():
        if not (guilty and is_right(case, on, guilty)) and is_right(case, on, passes):
            # Of two that will do, the earlier may only prepare the way for the later.
            guilty += smallest_failing(passes[::-1], lambda off, c=case, t=on: is_right(c, t, off))  # type: ignore[misc]
    if not guilty:
        return ""
    mended, setting = runtime.without_passes(target, guilty := list(dict.fromkeys(guilty)))
    whole = (
        "the model is right"
        if is_right(trial, target, guilty)
        else "the culprit is right, but not the model,"
    )
    return f"the optimizer's pass {' with '.join(guilty)} is at fault; {whole} with {setting}, or -t {mended}"
