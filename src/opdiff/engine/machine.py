"""The cores and the memory that this process may use, which in a container are not the machine's."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


@functools.cache
def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


@functools.cache
def memory() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in the files of our control group and those around it. Version 2 names no controller."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        own = Path(group.lstrip("/"))
        # A container may see its own group at the top, and the host's name for it here.
        for folder in (own, *own.parents) if controller in controllers.split(",") else ():
            with suppress(OSError):
                words = [
                    word
                    for file in files
                    for word in (_MOUNT / controller / folder / file).read_text().split()
                ]
                # "max" and -1 mean no limit.
                if words and all(map(str.isdecimal, words)):
                    yield list(map(int, words))
