"""How a run is carried out."""

from dataclasses import dataclass, field

from opdiff.core.expectation import Tolerance
from opdiff.core.target import Target
from opdiff.engine import machine

DEFAULT_TIMEOUT = 120.0


# What one worker needs with a large framework and a compiler beside it.
_WORKER_BYTES = 1 << 30


def default_jobs() -> int:
    """One for each core, as far as the memory goes."""
    return max(min(machine.cores(), _usable_memory() // _WORKER_BYTES), 1)


def _usable_memory() -> int:
    return machine.memory() * 3 // 4


@dataclass(frozen=True)
class Settings:
    """`timeout` (seconds) and `memory` (bytes) bound each stage of each case.

    `tolerance` replaces every budget, and `upstream_tolerance` does so with that of a case's own harness.
    `reference` replaces the format's own reference.
    """

    jobs: int = field(default_factory=default_jobs)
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
        """By default the workers share three quarters of the memory, but each may take 2 GiB of that."""
        usable = _usable_memory()
        return self.memory or max(usable // self.jobs, min(usable, 2 << 30))

    @property
    def threads(self) -> int:
        return max(machine.cores() // self.jobs, 1)
