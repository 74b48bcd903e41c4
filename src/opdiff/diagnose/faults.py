"""Which results have a culprit to look for."""

from opdiff.core.result import Result, Stage, Verdict

OF_THE_TARGET = (Stage.CONVERT, Stage.LOAD, Stage.RUN)


def is_fault(result: Result) -> bool:
    """Whether the target went wrong, and not the reference or a suite's own check."""
    crashed = result.verdict is Verdict.CRASH and result.stage in OF_THE_TARGET
    return crashed or (result.verdict is Verdict.MISMATCH and result.stage is Stage.COMPARE)
