"""What the readers of all formats share."""

from collections.abc import Collection, Iterable
from pathlib import Path

from opdiff.core.errors import UsageError

# Enough of a file to tell what it is.
HEAD = 4096


def telling_ops(ops: Iterable[str], plumbing: Collection[str]) -> tuple[str, ...]:
    """The distinct operator types in order, without the plumbing unless there is nothing else."""
    distinct = tuple(dict.fromkeys(ops))
    return tuple(op for op in distinct if op not in plumbing) or distinct


def read_model_file(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most)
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


def external_file(model: Path, location: str, least_size: int) -> Path:
    """The file in which a model keeps weights. Raises UsageError if it is not there, or not the model's."""
    data = (model.parent / location).resolve()
    # A model cache links the model and its data alike into one store.
    folders = (model.parent.resolve(), model.resolve().parent)
    if Path(location).is_absolute() or not any(data.is_relative_to(folder) for folder in folders):
        raise UsageError(f"{model}: its external data {location!r} lies outside the model's folder")
    if not data.is_file():
        raise UsageError(f"{model}: its external data {location!r} is missing")
    if least_size > data.stat().st_size:
        raise UsageError(f"{model}: its external data {location!r} is cut short")
    return data
