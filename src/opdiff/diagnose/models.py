"""A user's model, from a file or from Python."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.model_format import all_formats, model_format
from opdiff.core.result import Stage
from opdiff.engine.worker import announce
from opdiff.formats.tensor_files import describe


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


def aligned(against: Model, model: Model) -> Model:
    """The converted model under the names of the model's entry points, inputs and outputs."""
    own = {signature.name: signature for signature in against.signatures}
    pairs = [(each, own[each.name]) for each in model.signatures if each.name in own]
    return replace(
        against,
        signatures=tuple(
            Signature(
                wanted.name,
                _renamed(found.inputs, wanted.inputs, "input"),
                _renamed(found.outputs, wanted.outputs, "output"),
                found.symbol,
            )
            for wanted, found in pairs or [(model.signature(), against.signature())]
        ),
    )


def _renamed(found: Sequence[TensorSpec], wanted: Sequence[TensorSpec], role: str) -> tuple[TensorSpec, ...]:
    """By name, less what converters add to it; the rest by shape, or else by position."""

    def plain(name: str) -> str:
        return name.removeprefix("serving_default_").removesuffix(":0").casefold()

    partners: dict[TensorSpec, TensorSpec] = {}
    for key in (lambda spec: spec.name, lambda spec: plain(spec.name), _form, lambda spec: ""):
        for spec in (each for each in found if each not in partners):
            free = [each for each in wanted if key(each) == key(spec) and each not in partners.values()]
            if free:
                partners[spec] = free[0]
    # A converter may drop an input that is not used, and may add outputs.
    needed = found if role == "input" else wanted
    misfit = role == "input" and any(not _can_feed(wanted, found) for found, wanted in partners.items())
    if len(partners) < len(needed) or misfit:
        raise UsageError(
            f"--against has the {role}s {describe(found)}, but the model's are {describe(wanted)}"
        )
    return tuple(_named(spec, partners[spec]) for spec in found if spec in partners)


def _form(spec: TensorSpec) -> object:
    return spec.shape and tuple(size if isinstance(size, int) else None for size in spec.shape[1:])


def _is_quantized_edge(found: TensorSpec, wanted: TensorSpec) -> bool:
    return found.dtype in ("int8", "uint8", "int16") and wanted.dtype == "float32"


def _can_feed(wanted: TensorSpec, found: TensorSpec) -> bool:
    if found.dtype != wanted.dtype and not _is_quantized_edge(found, wanted):
        return False
    if found.shape is None or wanted.shape is None:
        return True
    return len(found.shape) == len(wanted.shape) and all(
        a == b or not isinstance(a, int) or not isinstance(b, int)
        for a, b in zip(found.shape, wanted.shape, strict=True)
    )


def _named(found: TensorSpec, wanted: TensorSpec) -> TensorSpec:
    """A runtime turns quantized inputs and outputs into floats where the spec asks for those."""
    return replace(
        found, name=wanted.name, dtype=wanted.dtype if _is_quantized_edge(found, wanted) else found.dtype
    )
