"""A user's model, from a file or from Python."""

from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError
from opdiff.core.model import Model
from opdiff.core.model_format import all_formats, model_format
from opdiff.core.result import Stage
from opdiff.engine.worker import announce


def format_of(path: Path) -> str:
    """The format that `read` will give, without reading. Raises UsageError unless that can be read here."""
    if not path.exists():
        raise UsageError(f"cannot read {path}: No such file or directory")
    problems: list[str] = []
    kinds = []
    for name, each in all_formats(problems):
        if each.recognizes(path):
            if missing := each.missing():
                raise UsageError(f"to read {path}, run {missing[0]}")
            return name
        kinds += [each.reads] if each.reads else []
    what = "a folder without a model" if path.is_dir() else "no kind of model that opdiff reads"
    raise UsageError(
        "; ".join([f"{path} is {what}", f"give {', '.join(kinds[:-1])} or {kinds[-1]}", *problems])
    )


def read(path: Path, scratch: Path) -> Model:
    """Runs in a worker."""
    announce(Stage.BUILD, f"reading {path}", slow=True)
    return model_format(format_of(path)).read(path, scratch)


def from_object(given: Any, example: Any, scratch: Path) -> Model | Path:
    """Runs in the caller's process, which has the framework loaded. `example` are its inputs, or None."""
    problems: list[str] = []
    for _, each in all_formats(problems):
        if (found := each.from_object(given, example, scratch)) is not None:
            return found
    wanted = "give a path, or a model or function of a framework that opdiff reads"
    raise UsageError("; ".join([f"cannot check a {type(given).__name__}", wanted, *problems]))
