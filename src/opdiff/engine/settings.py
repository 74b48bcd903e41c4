"""How a run is carried out."""

import os
from dataclasses import dataclass, field

import psutil

from opdiff.core.expectation import Tolerance
from opdiff.core.target import Target

DEFAULT_TIMEOUT = 120.0


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    """`timeout` (seconds) and `memory` (bytes) bound each stage of each case.

    `tolerance` replaces every budget, and `upstream_tolerance` does so with that of a case's own harness.
    `reference` replaces the format's own reference.
    """

    jobs: int = field(default_factory=cores)
    timeout: float = DEFAULT_TIMEOUT
    timeout_was_set: bool = False
    memory: int | None = None
    tolerance: Tolerance | None = None
    upstream_tolerance: bool = False
    reference: Target | None = None
    cache: bool = True
    pack: bool = True
    # Whether each mismatch is cross-checked for its suspect.
    suspects: bool = True

    @property
    def memory_limit(self) -> int:
        """By default the workers share three quarters of the machine, and none gets less than 2 GiB."""
        return self.memory or max(psutil.virtual_memory().total * 3 // 4 // self.jobs, 2 << 30)

    @property
    def threads(self) -> int:
        return max(cores() // self.jobs, 1)
