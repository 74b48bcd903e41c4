"""What the readers of all formats share."""

from collections.abc import Collection, Iterable
from pathlib import Path

from opdiff.core.errors import UsageError


def telling_ops(ops: Iterable[str], plumbing: Collection[str]) -> tuple[str, ...]:
    """The distinct operator types in order, without the plumbing unless there is nothing else."""
    distinct = tuple(dict.fromkeys(ops))
    return tuple(op for op in distinct if op not in plumbing) or distinct


def read_model_file(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if not data:
        raise UsageError(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the model; run `git lfs pull`")
    return data


def unused_name(wanted: str, taken: Collection[str]) -> str:
    name, count = wanted, 0
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    return name
