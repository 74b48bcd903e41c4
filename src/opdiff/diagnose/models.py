"""A user's model, from a file or from Python."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError, is_slip
from opdiff.core.model import Model, TensorSpec
from opdiff.core.model_format import Arguments, all_formats, model_format
from opdiff.core.result import Stage
from opdiff.core.tensors import as_dtype
from opdiff.engine.failure import describe
from opdiff.engine.worker import announce

# A runtime holds the weights as it read them and as it packed them. An input or output is held by the
# reference and by the target, and once more on its way between processes.
WEIGHT_COPIES, TENSOR_COPIES = 2, 3


def format_of(path: Path) -> str:
    """The format that `read` will give, without reading. Raises UsageError unless that can be read here."""
    if path.suffix.lower() == ".py":
        raise UsageError(
            f"write {path}:NAME, for the function in it that returns the model and its example inputs"
        )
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


def read(given: Path | Model, scratch: Path, memory: int | None) -> Model:
    """Runs in a worker. Raises UsageError as soon as it shows that the model needs more than `memory`."""
    if isinstance(given, Model):
        # Neither sending it to a worker nor opening it again then costs a copy.
        return _completed(
            given if model_format(given.format).side_effects(given) else spilled(given, scratch)
        )
    announce(Stage.BUILD, f"reading {given}", slow=True)
    _require_room(given, WEIGHT_COPIES * _bytes_at(given), memory)
    model = model_format(format_of(given)).read(given, scratch)
    specs = (spec for each in model.signatures for spec in (*each.inputs, *each.outputs))
    tensors = sum(map(_least_bytes, specs))
    _require_room(given, WEIGHT_COPIES * size_of(model) + TENSOR_COPIES * tensors, memory)
    return _completed(spilled(model, scratch)) if model.examples else model


def _completed(model: Model) -> Model:
    announce(Stage.REFERENCE, "the reference", slow=True)
    try:
        return model_format(model.format).completed(model)
    except UsageError:
        raise
    except Exception as error:  # A user's code may raise anything.
        if is_slip(error):
            raise
        raise UsageError(f"the model fails on its example inputs: {describe(error)}") from error


def _bytes_at(path: Path) -> int:
    return sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())


def size_of(model: Model) -> int:
    own = _bytes_at(model.content) if isinstance(model.content, Path) else len(model.content)
    return own + model_format(model.format).external_bytes(model)


def _least_bytes(spec: TensorSpec) -> int:
    return (
        math.prod(size for size in spec.shape or () if isinstance(size, int)) * as_dtype(spec.dtype).itemsize
    )


def _require_room(path: Path, needed: int, memory: int | None) -> None:
    if memory is not None and needed > memory:
        raise UsageError(
            f"{path} needs at least {-(-needed >> 20):,} MiB, and --memory allows {memory >> 20:,} MiB"
        )


def spilled(model: Model, path: Path) -> Model:
    """The model with its content in a file."""
    if isinstance(model.content, Path) or model_format(model.format).is_folder:
        return model
    path = path.with_suffix(model.suffix)
    path.write_bytes(model.content)
    return replace(model, content=path)


def as_calls(inputs: Any) -> list[Any]:
    """A list of tuples or of dictionaries is several calls. A tuple is always one."""
    several = (
        isinstance(inputs, list) and inputs and all(isinstance(each, tuple | Mapping) for each in inputs)
    )
    return [] if inputs is None else list(inputs) if several else [inputs]


def from_object(given: Any, example: Arguments, scratch: Path) -> Model | Path:
    """Runs in the caller's process, which has the framework loaded."""
    problems: list[str] = []
    for _, each in all_formats(problems):
        if (found := each.from_object(given, example, scratch)) is not None:
            return found
    wanted = "give a path, or a model or function of a framework that opdiff reads"
    raise UsageError("; ".join([f"cannot check a {type(given).__name__}", wanted, *problems]))
