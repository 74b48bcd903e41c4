"""The flags with which IREE's harness chooses backends and keeps artifacts. Needs no framework."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opdiff.core.errors import UsageError, unknown

BACKENDS = {"tf": "tensorflow", "tflite": "litert", "iree_llvmcpu": "iree", "iree_vmvx": "iree:vmvx"}


@dataclass(frozen=True, slots=True)
class HarnessFlags:
    """Targets are spelled as after `-t`. A flag that was not given is None."""

    targets: str | None = None
    reference: str | None = None
    artifacts_dir: Path | None = None


def harness_flags(arguments: Sequence[str]) -> HarnessFlags:
    """Picks these flags out of what followed `--`. The others are left to the files."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    names = ("target_backends", "reference_backend", "artifacts_dir")
    for name in names:
        parser.add_argument(f"--{name}")
    # absl takes a flag with one dash too.
    spelled = [
        f"-{word}" if word.partition("=")[0][1:] in names and word[0] == "-" else word for word in arguments
    ]
    try:
        given, _ = parser.parse_known_args(spelled)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from error
    if given.artifacts_dir == "":
        raise UsageError("--artifacts_dir names no folder")
    return HarnessFlags(
        None if given.target_backends is None else _targets(given.target_backends),
        None if given.reference_backend is None else _target(given.reference_backend),
        None if given.artifacts_dir is None else Path(given.artifacts_dir).expanduser(),
    )


def _targets(backends: str) -> str:
    targets = dict.fromkeys(_target(name) for name in backends.split(",") if name.strip())
    if not targets:
        raise UsageError("--target_backends names no backend")
    return ",".join(targets)


def _target(backend: str) -> str:
    name = backend.strip().lower()
    if name == "iree_vulkan":
        raise UsageError(f"opdiff has no target for {name}; choose from {', '.join(BACKENDS)}")
    if name not in BACKENDS:
        raise unknown("backend", backend, BACKENDS)
    return BACKENDS[name]
