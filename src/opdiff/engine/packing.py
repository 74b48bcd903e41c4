"""Merges independent models into one, keeping them apart by a prefix on every name."""

from collections.abc import Sequence
from dataclasses import replace

from opdiff.core.model import MAIN, Example, Model, Signature, TensorSpec
from opdiff.core.model_format import PackTraits, model_format
from opdiff.core.tensors import Array, Tensors

PREFIX_PATTERN = r"pack(\d+)_"
_LARGEST_MEMBER = 1 << 20


def _prefix(index: int) -> str:
    return f"pack{index}_"


def traits_of(models: Sequence[Model]) -> list[PackTraits | None]:
    """None for a model that must stay alone."""
    return [_traits(model) for model in models]


def _traits(model: Model) -> PackTraits | None:
    signature = model.signature()
    if (
        model.stateful
        or len(model.signatures) > 1
        or not isinstance(model.content, bytes)
        or len(model.content) > _LARGEST_MEMBER
        or not signature.inputs
        or not all(spec.is_static for spec in signature.inputs)
        or any(
            spec.kind != "tensor" or spec.dtype == "string" for spec in signature.inputs + signature.outputs
        )
    ):
        return None
    found = model_format(model.format).pack_traits(model)
    if found is None:
        return None
    # One tensor whose shape is known only at run time changes how a runtime treats the whole graph.
    kind = (model.format, all(spec.is_static for spec in signature.outputs), found.kind)
    return replace(found, kind=kind)


def pack(models: Sequence[Model]) -> Model:
    def prefixed(index: int, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
        prefix = _prefix(index)
        return [replace(spec, name=prefix + spec.name, tensor=prefix + spec.tensor) for spec in specs]

    signatures = list(enumerate(model.signature() for model in models))
    signature = Signature(
        MAIN,
        tuple(spec for index, each in signatures for spec in prefixed(index, each.inputs)),
        tuple(spec for index, each in signatures for spec in prefixed(index, each.outputs)),
    )
    merged = model_format(models[0].format).merge(models, [_prefix(index) for index in range(len(models))])
    ops = tuple(dict.fromkeys(op for model in models for op in model.ops))
    examples = [model.examples[0].inputs for model in models if model.examples]
    return Model(
        models[0].format, merged, (signature,), ops, examples=(Example(merge(examples)),) if examples else ()
    )


def merge(tensors: Sequence[Tensors]) -> Tensors:
    return {
        _prefix(index) + name: array for index, each in enumerate(tensors) for name, array in each.items()
    }


def split(tensors: Tensors, count: int) -> list[Tensors]:
    parts: dict[str, dict[str, Array]] = {_prefix(index): {} for index in range(count)}
    for name, array in tensors.items():
        head, _, own = name.partition("_")
        parts[f"{head}_"][own] = array
    return list(parts.values())


def member(converted: Model, index: int, entry: str) -> Model:
    """A converted pack, seen as one of its members under that member's own names."""
    prefix = _prefix(index)

    def own(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        return tuple(
            replace(spec, name=spec.name[len(prefix) :]) for spec in specs if spec.name.startswith(prefix)
        )

    whole = converted.signature()
    return replace(
        converted, signatures=(Signature(entry, own(whole.inputs), own(whole.outputs), whole.symbol),)
    )
