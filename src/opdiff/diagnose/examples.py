"""The calls of a model that brings example inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.model_format import open_graph
from opdiff.core.result import Stage
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.diagnose.generation import dimensions
from opdiff.diagnose.generation.variations import Variation, Variations
from opdiff.engine import steps
from opdiff.engine.worker import announce


def _with_inputs(model: Model, inputs: Sequence[TensorSpec]) -> Model:
    own = model.signature()
    if tuple(inputs) == own.inputs:
        return model
    static = all(spec.is_static for spec in inputs)
    outputs = own.outputs if static else (replace(e, shape=(None,) * len(e.shape or ())) for e in own.outputs)
    return replace(model, signatures=(replace(own, inputs=tuple(inputs), outputs=tuple(outputs)),))


def with_dynamic(model: Model, asked: Mapping[str, Sequence[int]]) -> Model:
    """The axes that --dim names become dynamic: "INPUT:AXIS", or "batch" for each first one."""
    inputs = []
    for spec in model.signature().inputs:
        shape = list(spec.shape or ())
        for axis, size in enumerate(shape):
            is_batch = not axis and not spec.is_state and "batch" in map(str.casefold, asked)
            if isinstance(size, int) and (is_batch or f"{spec.name}:{axis}" in asked):
                shape[axis] = "batch" if is_batch else None
        inputs.append(replace(spec, shape=tuple(shape)))
    return _with_inputs(model, inputs)


def like(model: Model, against: Model) -> Model:
    """With the sizes that the converted file takes, which are the ones that its users will give it."""
    theirs = {spec.name: spec for spec in against.signature().inputs}
    inputs = []
    for spec in model.signature().inputs:
        other = theirs.get(spec.name, spec)
        if other.shape is None:
            other = replace(other, shape=(None,) * len(spec.shape or ()))
        pairs = zip(other.shape or (), spec.shape or (), strict=True)
        shape = tuple(own if size is None and isinstance(own, str) else size for size, own in pairs)
        inputs.append(replace(spec, shape=shape, limits=other.limits or spec.limits))
    return _with_inputs(model, inputs)


def for_calls(model: Model, calls: Sequence[Call]) -> Model:
    """Dynamic wherever the calls differ from the example, with a largest size, which some targets need."""
    inputs = []
    for spec in model.signature().inputs:
        shapes = [
            model.examples[0].inputs[spec.tensor].shape,
            *(call.inputs[spec.name].shape for call in calls),
        ]
        sizes = list(zip(*shapes, strict=True))
        pairs = zip(spec.shape or (), sizes, strict=True)
        shape = tuple(None if isinstance(own, int) and len(set(seen)) > 1 else own for own, seen in pairs)
        stated = zip(spec.limits or [(0, None)] * len(sizes), sizes, strict=True)
        limits = tuple((min(least, *seen), max(most or 2, *seen)) for (least, most), seen in stated)
        inputs.append(
            spec if shape == spec.shape and spec.is_static else replace(spec, shape=shape, limits=limits)
        )
    return _with_inputs(model, inputs)


def given_inputs(signature: Signature) -> list[TensorSpec]:
    """Those that a user's files hold, which may have any size."""
    return [
        replace(spec, shape=(None,) * len(spec.shape or ())) for spec in signature.inputs if not spec.is_state
    ]


def own_calls(model: Model) -> list[Tensors]:
    specs = model.signature().inputs
    return [{spec.name: each.inputs[spec.tensor] for spec in specs} for each in model.examples]


def _run(model: Model, reference: Target, inputs: Tensors) -> Tensors:
    return steps.run_here(model, reference, [Call(inputs, model.signature().name)])[0]


def with_state(model: Model, calls: Sequence[Call], reference: Target) -> tuple[Call, ...]:
    """Each call gets the state that the one before leaves on the reference."""
    own = model.signature()
    names = {spec.tensor: spec.name for spec in own.inputs if spec.is_state}
    state = {name: model.examples[0].inputs[tensor] for tensor, name in names.items()}
    threaded = []
    for call in calls:
        threaded.append(replace(call, inputs={**call.inputs, **state}))
        outputs = _run(model, reference, threaded[-1].inputs) if state else {}
        state = {names[spec.updates]: outputs[spec.name] for spec in own.outputs if spec.updates in names}
    return tuple(threaded)


def varied(
    model: Model,
    reference: Target,
    dims: Mapping[str, Sequence[int]],
    ranges: Mapping[str, tuple[float, float]],
    calibrated: bool,
) -> tuple[list[Variation], list[str]]:
    """Runs in a worker."""
    own = model.signature()

    def graph(inputs: Tensors) -> Graph | None:
        announce(Stage.REFERENCE, "the reference", slow=True)
        try:
            return open_graph(model.for_call(inputs))
        except Unsupported:
            return None

    asked = dimensions.combinations(dimensions.resolve(dims, [own]))
    variations = Variations(
        own, own_calls(model)[0], lambda inputs: _run(model, reference, inputs), graph, ranges, calibrated
    )
    return variations.made(asked)
