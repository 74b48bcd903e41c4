"""The values that LiteRT's C++ test driver feeds a model and holds its outputs to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from opdiff.bundles.export import Item, cannot_hold
from opdiff.bundles.fixed_answers import with_budgets
from opdiff.core.case import Call
from opdiff.core.expectation import Tolerance
from opdiff.core.model import Model, Steps
from opdiff.core.model_format import model_format
from opdiff.core.result import Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_dtype
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.formats.tflite.usage import Usage
from opdiff.judge.compare import judge
from opdiff.judge.tolerance import allowed_by, fixed
from opdiff.suites.values import Uniform, generator

Answers: TypeAlias = Sequence[Tensors]

_REFERENCE = Target("litert", {"reference": ""})
# The driver runs the first unless it is given a delegate.
_KERNELS = (Target("litert", {"no-delegate": ""}), _REFERENCE, Target("litert"))
# A budget is a bound, of which kernels use a small part. Up to this multiple of a threshold, and for a
# quantized model, whose budget is usually wider still, LiteRT's own kernels show whether it can be met.
_HEADROOM = 16


def dequantized_outputs(model: Model) -> dict[str, Steps]:
    """The outputs that the driver turns into floats before it compares: every quantized one but uint8."""
    signature = model.signature()
    quantized = Usage(model).quantized_interface(signature)
    found = {spec.name: quantized[spec.tensor] for spec in signature.outputs if spec.tensor in quantized}
    return {name: how for name, how in found.items() if how.dtype != "uint8"}


def calls_for(
    executor: Executor, item: Item, model: Model, thresholds: Tolerance
) -> list[tuple[Tensors, Tensors]]:
    """Each call's inputs and outputs. Raises Failure if right kernels cannot all meet the thresholds."""
    signature = model.signature()
    inputs: Answers = [
        {spec.name: call.inputs[spec.name] for spec in signature.inputs} for call in item.calls
    ]
    if executor.call(_has_quantized_interface, model):
        # With integer inputs and outputs, an accelerator is held to the reference kernels.
        inputs = list(_over_the_whole_range(item, model, inputs))
        outputs = executor.call(_dequantized, model, _run(executor, model, _REFERENCE, inputs))
    else:
        outputs = _reachable(executor, item, model, inputs, thresholds)
    return [
        (given, {spec.name: got[spec.name] for spec in signature.outputs})
        for given, got in zip(inputs, outputs, strict=True)
    ]


def _has_quantized_interface(model: Model) -> bool:
    return bool(Usage(model).quantized_interface(model.signature()))


def _over_the_whole_range(item: Item, model: Model, calls: Answers) -> Iterator[Tensors]:
    specs = model.signature().inputs
    generators = {spec.name: generator(item.info.id, spec.name) for spec in specs}
    for inputs in calls:
        yield {
            spec.name: inputs[spec.name]
            if inputs[spec.name].dtype == as_dtype(spec.dtype)
            else Uniform(-(2**15), 2**15)(
                generators[spec.name], inputs[spec.name].shape, as_dtype(spec.dtype)
            )
            for spec in specs
        }


def _run(executor: Executor, model: Model, kernels: Target, inputs: Answers) -> Answers:
    return executor.run(model, kernels, [Call(each) for each in inputs]).outputs


def _dequantized(model: Model, answers: Answers) -> Answers:
    quantized = dequantized_outputs(model)
    if odd := {how.dtype for how in quantized.values()} - {"int8", "int16"}:
        raise cannot_hold(f"LiteRT's driver cannot compare a quantized {min(odd)} output")

    def real(value: Array, how: Steps) -> Array:
        return np.asarray((value.astype(np.float64) - how.zero_point) * how.scale, np.float32)

    return [{**each, **{name: real(each[name], how) for name, how in quantized.items()}} for each in answers]


def _reachable(
    executor: Executor, item: Item, model: Model, inputs: Answers, thresholds: Tolerance
) -> Answers:
    """The right answers, or those of a right kernel if quantization puts the former out of reach."""
    expected = [call.expectations or {} for call in item.calls]
    right = [{name: each.value for name, each in call.items()} for call in expected]
    if not (wide := _wider_than(item, thresholds, 1)):
        return right
    quantized = executor.call(_is_quantized, model)
    if quantized or not _wider_than(item, thresholds, _HEADROOM):
        runs = []
        for kernels in _KERNELS:
            # A kernel that fails or is wrong says nothing of right ones, and the driver should report it.
            with suppress(Failure):
                answers = _run(executor, model, kernels, inputs)
                if judge(item.calls, expected, answers).verdict is not Verdict.MISMATCH:
                    runs.append(answers)
        for candidate in (right, *runs) if quantized else (right,):
            held = [fixed(outputs, thresholds, "thresholds") for outputs in candidate]
            if all(judge(item.calls, held, each).verdict is not Verdict.MISMATCH for each in runs):
                return candidate
    raise cannot_hold(f"a right kernel may miss {wide[0]} by more than LiteRT's driver allows")


def _wider_than(item: Item, thresholds: Tolerance, factor: float) -> list[str]:
    """The outputs with an element whose budget exceeds that multiple of its threshold."""
    return [
        name
        for name, each in with_budgets(item)
        if np.any(
            np.asarray(each.allowed) > factor * allowed_by(thresholds, each.value),
            where=np.isfinite(each.value),
        )
    ]


def _is_quantized(model: Model) -> bool:
    return bool(model_format(model.format).quantized_operators(model, model.signature().name))
