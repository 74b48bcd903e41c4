"""The engine's `after` hook. A run in which all passes never imports the search."""

from dataclasses import dataclass, field
from pathlib import Path

from opdiff.core.result import Result, Verdict
from opdiff.core.target import Target
from opdiff.diagnose.faults import is_fault
from opdiff.engine.executor import Executor
from opdiff.engine.trial import Trial


@dataclass
class Diagnose:
    """It writes one reproducer for each target, verdict and set of operators."""

    reproducer: Path | None = None
    _written: dict[object, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.reproducer:
            from opdiff.diagnose.reproducer import require_folder

            require_folder(self.reproducer)

    def wants(self, result: Result) -> bool:
        return is_fault(result) or result.verdict is Verdict.TIMEOUT

    def __call__(self, executor: Executor, trial: Trial, target: Target, result: Result) -> Result:
        from opdiff.diagnose.suite_case import diagnosed

        return diagnosed(executor, trial, target, result, self.reproducer, self._written)
