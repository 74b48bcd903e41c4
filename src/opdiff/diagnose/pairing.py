"""Pairs a converted file's entry points, inputs and outputs with those of its original."""

import re
from collections.abc import Sequence
from dataclasses import replace

from opdiff.core.errors import UsageError
from opdiff.core.model import Model, Outer, Signature, Steps, TensorSpec
from opdiff.core.model_format import model_format
from opdiff.core.tensors import as_dtype, is_float, is_integer
from opdiff.formats.tensor_files import describe


def aligned(against: Model, model: Model) -> Model:
    """The converted model under the names of the model's entry points, inputs and outputs."""
    own = {signature.name: signature for signature in against.signatures}
    pairs = [(each, own[each.name]) for each in model.signatures if each.name in own]
    pairs = pairs or [(model.signature(), against.signature())]
    signatures = tuple(
        _as(wanted, found, against, model_format(model.format).is_live) for wanted, found in pairs
    )
    # A fused recurrent layer has state that its original has not, and which is reset before each call.
    return replace(against, signatures=signatures, stateful=against.stateful and model.stateful)


def _as(wanted: Signature, found: Signature, against: Model, by_position: bool) -> Signature:
    own = model_format(against.format)
    steps = own.edge_steps(against, found.name)

    def side(theirs: Sequence[TensorSpec], ours: Sequence[TensorSpec], role: str) -> tuple[TensorSpec, ...]:
        partners = (_in_order if by_position else _partners)(theirs, ours, role)
        return tuple(
            _named(spec, partners[spec], steps.get(spec.tensor), own.scales_edges)
            for spec in theirs
            if spec in partners
        )

    inputs = side(found.inputs, wanted.inputs, "input")
    return Signature(wanted.name, inputs, side(found.outputs, wanted.outputs, "output"), found.symbol)


def _partners(
    found: Sequence[TensorSpec], wanted: Sequence[TensorSpec], role: str
) -> dict[TensorSpec, TensorSpec]:
    """By name, less what converters add to it; the rest by shape, or else by position."""

    def plain(name: str) -> str:
        return name.removeprefix("serving_default_").removesuffix(":0").casefold()

    partners: dict[TensorSpec, TensorSpec] = {}
    for key in (lambda spec: spec.name, lambda spec: plain(spec.name), _form, lambda spec: ""):
        for spec in (each for each in found if each not in partners):
            free = [each for each in wanted if key(each) == key(spec) and each not in partners.values()]
            if free:
                partners[spec] = free[0]
    return _complete(partners, found, wanted, role)


def _in_order(
    found: Sequence[TensorSpec], wanted: Sequence[TensorSpec], role: str
) -> dict[TensorSpec, TensorSpec]:
    """For a callable's tensors: by name if all are found so, and else by position, which exporters keep."""
    own = [spec for spec in wanted if not (spec.updates or spec.is_state)]
    named = {spec.name: spec for spec in wanted}
    partners = {spec: named[spec.name] for spec in found if spec.name in named}
    if len(partners) < len(found) and (role == "input" or not {*own} <= {*partners.values()}):
        if role == "input" and len(found) < len(own):  # An unused one was dropped.
            return _partners(found, own, role)
        numbered = all(re.fullmatch(r"(args|output)_\d+", spec.name) for spec in found)
        ordered = sorted(found, key=lambda spec: int(spec.name.partition("_")[2])) if numbered else found
        partners = dict(zip(ordered, own, strict=False))
    return _complete(partners, found, own, role)


def _complete(
    partners: dict[TensorSpec, TensorSpec],
    found: Sequence[TensorSpec],
    wanted: Sequence[TensorSpec],
    role: str,
) -> dict[TensorSpec, TensorSpec]:
    # A converter may drop an input that is not used, and may add outputs.
    needed = found if role == "input" else wanted
    misfit = role == "input" and any(not _can_feed(wanted, found) for found, wanted in partners.items())
    if not {*needed} <= {*partners, *partners.values()} or misfit:
        raise UsageError(
            f"--against has the {role}s {describe(found)}, but the model's are {describe(wanted)}"
        )
    return partners


def _form(spec: TensorSpec) -> object:
    return spec.shape and tuple(size if isinstance(size, int) else None for size in spec.shape[1:])


def _is_recast(found: TensorSpec, wanted: TensorSpec) -> bool:
    """Whether it is a change of type that converters make on purpose."""
    theirs, ours = as_dtype(found.dtype), as_dtype(wanted.dtype)
    if theirs == ours or found.kind != "tensor":
        return False
    if is_float(ours):
        return is_float(theirs) or (is_integer(theirs) and theirs.itemsize <= 2)
    return {found.dtype, wanted.dtype} == {"int32", "int64"}


def _can_feed(wanted: TensorSpec, found: TensorSpec) -> bool:
    if found.dtype != wanted.dtype and not _is_recast(found, wanted):
        return False
    if found.shape is None or wanted.shape is None:
        return True
    return len(found.shape) == len(wanted.shape) and all(
        a == b or not isinstance(a, int) or not isinstance(b, int)
        for a, b in zip(found.shape, wanted.shape, strict=True)
    )


def _named(found: TensorSpec, wanted: TensorSpec, steps: Steps | None, runtime_scales: bool) -> TensorSpec:
    found = replace(found, name=wanted.name, keys=found.keys and (wanted.keys or found.keys))
    if not _is_recast(found, wanted):
        return found
    if steps is None or steps.dtype != found.dtype or not is_float(as_dtype(wanted.dtype)):
        return replace(found, outer=Outer(wanted.dtype))
    if runtime_scales:
        return replace(found, dtype=wanted.dtype)
    return replace(found, outer=Outer(wanted.dtype, steps.scale, steps.zero_point))
