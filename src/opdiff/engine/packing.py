"""Merges independent models into one, keeping them apart by a prefix on every name. Runs in a worker."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from opdiff.core.case import Call
from opdiff.core.model import MAIN, Example, Model, Signature, TensorSpec
from opdiff.core.model_format import PackTraits, model_format
from opdiff.core.result import Stage
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors
from opdiff.engine import cache, steps
from opdiff.engine.executor import Executor, Run
from opdiff.engine.trial import Trial

PREFIX_PATTERN = r"pack(\d+)_"
_LARGEST_MEMBER = 1 << 20


def _prefix(index: int) -> str:
    return f"pack{index}_"


def traits_of(trial: Trial) -> tuple[PackTraits, ...]:
    """Empty for a case that must stay alone."""
    program = trial.program
    # Compilers treat empty tensors as dead code, in ways that depend on the rest of the graph.
    arrays = (array for tensors in (program.calls[0].inputs, trial.outputs[0]) for array in tensors.values())
    if program.against or len(program.calls) > 1 or not all(array.size for array in arrays):
        return ()
    return (found,) if (found := _traits(program.model)) else ()


def _traits(model: Model) -> PackTraits | None:
    signature, own = model.signature(), model_format(model.format)
    if (
        model.stateful
        or any(word in op for op in model.ops for word in own.writing_by_index)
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
    found = own.pack_traits(model)
    if found is None:
        return None
    # One tensor whose shape is known only at run time changes how a runtime treats the whole graph.
    kind = (model.format, all(spec.is_static for spec in signature.outputs), found.kind)
    return replace(found, kind=kind)


def run_together(executor: Executor, members: Sequence[Trial], target: Target, key: str) -> list[Run]:
    """Each member's run. With a `key` the merged model is kept, since merging takes its framework."""
    whole = cache.get(cache.CONVERSIONS, key) if key else None
    if whole is None:
        whole = executor.call(_pack, [trial.program.model for trial in members])
        if key:
            cache.put(cache.CONVERSIONS, key, whole)
    converted = executor.convert(whole, target, functools.partial(_calibration, members), is_pack=True)
    views = [_member(converted, index, trial.program.calls[0].entry) for index, trial in enumerate(members)]
    call = Call(_merge([trial.program.calls[0].inputs for trial in members]))
    described = [replace(view.signature(), name=call.entry) for view in views]
    arguments = converted, target, [call], described, executor.route(whole, target).converters
    (outputs,), applied = executor.call(steps.execute, *arguments, stage=Stage.RUN)
    return [
        Run([part], each.facts, (view,), {view.signature().name: each})
        for part, each, view in zip(_split(outputs, len(members)), applied, views, strict=True)
    ]


def _calibration(members: Sequence[Trial]) -> list[Tensors]:
    """Repeating a sample changes no range, so each member is calibrated as it would be alone."""
    samples = [trial.calibration() for trial in members]
    return [_merge([own[at % len(own)] for own in samples]) for at in range(max(map(len, samples)))]


def _pack(models: Sequence[Model]) -> Model:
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
        models[0].format, merged, (signature,), ops, examples=(Example(_merge(examples)),) if examples else ()
    )


def _merge(tensors: Sequence[Tensors]) -> Tensors:
    return {
        _prefix(index) + name: array for index, each in enumerate(tensors) for name, array in each.items()
    }


def _split(tensors: Tensors, count: int) -> list[Tensors]:
    parts: dict[str, dict[str, Array]] = {_prefix(index): {} for index in range(count)}
    for name, array in tensors.items():
        head, _, own = name.partition("_")
        parts[f"{head}_"][own] = array
    return list(parts.values())


def _member(converted: Model, index: int, entry: str) -> Model:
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
