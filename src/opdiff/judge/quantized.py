"""The budget of a quantized model: the rounding of its inputs, weights and results, and nothing more.

The errors are carried through the converted model's float equivalent, with its real scales' steps. The
budget stays centred on the float reference, so a wrong scale or zero point moves the answer out of it.
"""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from opdiff.core.expectation import Answer, Expectation, Expectations
from opdiff.core.graph import Node, needed_for
from opdiff.core.quantization import DYNAMIC, FLOAT16, FloatEquivalent, Levels
from opdiff.core.tensors import Array, Tensors, is_float
from opdiff.judge.budget import allowance, alternatives, with_unknown_first
from opdiff.judge.choices import Choices
from opdiff.judge.compare import BUDGET, RANGE
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, magnitude, noise
from opdiff.judge.precision import MANY_SAMPLES
from opdiff.judge.propagation import Propagation
from opdiff.judge.walk import Walk

# Inputs that lie this share of the range beyond it are not what the model was calibrated for. Only then is
# saturation allowed, since a range that is a few steps off is also how a wrong zero point shows.
UNCALIBRATED = 1 / 8
# Without a float equivalent, each quantized operator gets this many 8-bit steps of the largest output.
COARSE_STEPS = 4


@dataclass(slots=True)
class _Rounding:
    """Adds each tensor's rounding as the walk stores it, and notes what saturated."""

    equivalent: FloatEquivalent
    quantizing: Mapping[str, str]
    activations: bool = True
    weights: bool = True
    clamps: bool = True
    saturated: dict[str, float] = field(default_factory=dict)
    # The largest share of a tensor's elements that saturated.
    most_saturated: float = 0.0
    met_weights: bool = False
    met_activations: bool = False
    notes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __call__(self, name: str, estimate: Estimate) -> Estimate:
        levels = self.equivalent.levels_of.get(name)
        if levels is None or not estimate.value.size:
            return estimate
        if not levels.weights:
            self.met_activations = True
            return self._activation(name, estimate, levels)
        self.met_weights = True
        if not self.weights:
            return estimate
        half = np.broadcast_to(step_of(levels, estimate.value) * levels.steps, estimate.value.shape)
        return replace(estimate, radius=half, amplitude=half * MANY_SAMPLES.gain, samples=None)

    def _activation(self, name: str, estimate: Estimate, levels: Levels) -> Estimate:
        step, gain = step_of(levels, estimate.value), MANY_SAMPLES.gain
        # A range that ends at zero may stand for a ReLU that the converter dropped.
        low = levels.low if self.clamps else np.where(levels.low == levels.zero, levels.low, -np.inf)
        high = levels.high if self.clamps else np.inf

        def clamped(value: Array) -> Array:
            return np.asarray(np.clip(value, low, high), estimate.value.dtype)

        value = clamped(estimate.value)
        beyond = np.where(value == levels.zero, 0, gap(value, estimate.value))
        clipped = beyond > step + (0 if estimate.radius is None else estimate.radius)
        if not levels.fixed_range and clipped.any():
            self.saturated[name] = float(np.max(beyond / (levels.high - levels.low)))
            # A single element says nothing of how often that happens.
            self.most_saturated = max(self.most_saturated, (clipped.sum() - 1) / clipped.size)
        if not self.activations:
            return Estimate(value)
        if not levels.steps:
            return replace(estimate, value=value)
        # The first sample rounds for real, since equal elements all round the same way.
        real = np.clip(np.rint(value / step) * step - estimate.value, -step / 2, step / 2)
        samples = []
        for number in range(MANY_SAMPLES.count):
            sample = clamped(estimate.sample(number))
            drawn = (
                noise(value.shape, ~estimate.seed, number) * (step * max(0.5, 0.6 * levels.steps))
                if number
                else real
            )
            samples.append(
                np.asarray(np.where(sample == levels.zero, sample, sample + gain * drawn), value.dtype)
            )
        own = np.broadcast_to(step * levels.steps + (beyond if levels.fixed_range else 0), value.shape)
        return Estimate(value, own if estimate.radius is None else estimate.radius + own, samples)


def step_of(levels: Levels, value: Array) -> Array:
    if levels.step is FLOAT16.step:
        return np.asarray(np.maximum(magnitude(value) * float(levels.step), 2.0**-24))
    if levels.step is DYNAMIC.step:
        return np.asarray(max(magnitude(value).max() * float(levels.step), 1e-30), np.float32)
    return levels.step


def _given(equivalent: FloatEquivalent, inputs: Tensors) -> dict[str, Array]:
    return {
        spec.tensor: inputs[spec.name].astype(np.float32)
        if spec.tensor in equivalent.levels_of
        else inputs[spec.name]
        for spec in equivalent.signature.inputs
    }


def _known(equivalent: FloatEquivalent, given: Tensors) -> Tensors:
    return ChainMap(
        *(cast(dict[str, Array], each) for each in (given, equivalent.weights))
    )  # Only ever read.


def unrounded(equivalent: FloatEquivalent, inputs: Tensors) -> Iterator[tuple[Node | None, str, Array]]:
    """Each tensor as it is before it is stored, with its node. Later nodes read it clamped to its range."""

    def clamped(name: str, value: Array) -> Array:
        levels = equivalent.levels_of.get(name)
        return value if levels is None else np.asarray(np.clip(value, levels.low, levels.high), value.dtype)

    given, graph = _given(equivalent, inputs), equivalent.graph
    yield from ((None, name, value) for name, value in given.items())
    known = _known(equivalent, {name: clamped(name, value) for name, value in given.items()})
    for node, values in graph.walk_through(graph.nodes, known):
        for name in filter(values.__contains__, node.outputs):
            yield node, name, values[name]
            values[name] = clamped(name, values[name])


def rounding_of(equivalent: FloatEquivalent, tensor: str, given: Tensors) -> Array | None:
    """The budget of one tensor, if the given ones are right. None if something saturates on the way."""
    rounding = _Rounding(equivalent, {})
    walk = Walk(equivalent.graph, Propagation(MANY_SAMPLES), rounding)
    found = walk.run(needed_for([tensor], equivalent.graph.nodes, given), _known(equivalent, given), [tensor])
    on_the_way = (share for name, share in rounding.saturated.items() if name != tensor)
    return None if max(on_the_way, default=0) > UNCALIBRATED else _radius(with_unknown_first(found[tensor]))


def _run(rounding: _Rounding, inputs: Tensors) -> dict[str, Choices]:
    equivalent = rounding.equivalent
    walk = Walk(equivalent.graph, Propagation(MANY_SAMPLES), rounding, quantizing=rounding.quantizing)
    known = _known(equivalent, _given(equivalent, inputs))
    found = walk.run(equivalent.graph.nodes, known, {spec.tensor for spec in equivalent.signature.outputs})
    rounding.notes = {spec.name: walk.notes(spec.tensor) for spec in equivalent.signature.outputs}
    return {spec.name: found[spec.tensor] for spec in equivalent.signature.outputs}


def stored_inputs(equivalent: FloatEquivalent) -> set[str]:
    """The inputs, and what those that arrive as floats are quantized to."""
    given = {spec.tensor for spec in equivalent.signature.inputs}
    floats = given - equivalent.levels_of.keys()
    return given | {
        node.outputs[0] for node in equivalent.graph.nodes if node.inputs and floats >= {*node.inputs}
    }


def widened(
    equivalent: FloatEquivalent,
    inputs: Tensors,
    expected: Expectations,
    quantizing: Mapping[str, str],
    may_saturate: float = 0,
) -> Expectations:
    """`quantizing` is as for `Walk`. Less than the share `may_saturate` of a tensor may exceed its range."""
    rounding = _Rounding(equivalent, quantizing)
    whole = _run(rounding, inputs)
    # The float equivalent has the weights as they were really rounded, so only the rest is left to chance.
    rest = _run(_Rounding(equivalent, quantizing, weights=False), inputs) if rounding.met_weights else whole
    unclamped, rule = whole, f"{BUDGET} (quantized)"
    outside = any(rounding.saturated.get(name, 0) > UNCALIBRATED for name in stored_inputs(equivalent))
    if outside or (rounding.saturated and rounding.most_saturated < may_saturate):
        unclamped = _run(_Rounding(equivalent, {}, activations=False, weights=False, clamps=False), inputs)
        what = "the inputs" if outside else "some values"
        rule = f"{BUDGET} (quantized, with saturation: {what} lie outside the calibrated range)"
    elif rounding.saturated:
        rule = f"{BUDGET} (quantized; some values exceed their calibrated range)"
    results = dict(expected)
    for name, wanted in expected.items():
        value = wanted.value
        if (
            name not in whole
            or whole[name][0].value.shape != value.shape
            or value.dtype.kind == "O"
            or wanted.rule == RANGE
        ):
            continue
        choices = [replace(each, value=each.value.astype(value.dtype)) for each in whole[name]]
        ideal = choices[0].value
        by_chance = _radius(with_unknown_first(choices)) + gap(
            ideal, unclamped[name][0].value.astype(value.dtype)
        )
        radius = np.minimum(by_chance, gap(value, ideal) + _radius(with_unknown_first(rest[name])))
        if is_float(value.dtype):
            # Dequantizing rounds as well.
            radius = np.where(radius > 0, radius + magnitude(value) * 2.0**-21, 0)
        if rounding.met_activations and is_float(value.dtype):
            # An integer holds neither an infinity nor a NaN.
            radius = np.where(np.isfinite(value), radius, np.inf)
        if wanted.any_order:  # The float equivalent has an order of its own.
            radius = np.broadcast_to(radius.max(wanted.any_order.axis, keepdims=True), radius.shape)
        others = [
            Answer(each.value, allowance(_radius(each), each.value)) for each in alternatives(choices, value)
        ]
        if radius.any() or others:
            wider = _adding(wanted, radius, rule).noting(*rounding.notes[name])
            results[name] = replace(wider, alternatives=(*wider.alternatives, *others))
    return results


def coarsely_widened(expected: Expectations, operators: int, reason: str) -> Expectations:
    """For a model with no float equivalent, from the number of its quantized operators."""
    share = COARSE_STEPS * math.sqrt(operators) / 127
    rule = f"{BUDGET} (quantized, coarse)"
    return {
        name: _adding(
            each, np.full(each.value.shape, share * float(magnitude(each.value).max(initial=0))), rule
        ).noting(f"budget: the coarse rule for quantized models was used: {reason}")
        if is_float(each.value.dtype) and each.rule != RANGE
        else each
        for name, each in expected.items()
    }


def _radius(estimate: Estimate) -> Array:
    return np.zeros(estimate.value.shape) if estimate.radius is None else estimate.radius


def _adding(expectation: Expectation, radius: Array, rule: str) -> Expectation:
    first, *others = (
        Answer(each.value, allowance(radius if each.allowed is None else radius + each.allowed, each.value))
        for each in expectation.answers
    )
    return replace(expectation, allowed=first.allowed, rule=rule, alternatives=tuple(others))
