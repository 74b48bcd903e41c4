"""The budget of a quantized model: the rounding of its inputs, weights and results, and nothing more.

The errors are carried through a float twin of the converted model, with the steps of its real scales. The
budget stays centred on the float reference, so a wrong scale or zero point moves the answer out of it.
"""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.graph import Graph
from opdiff.core.model import Signature
from opdiff.core.tensors import Array, Tensors, is_float
from opdiff.judge.budget import allowance
from opdiff.judge.compare import BUDGET, RANGE
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, magnitude, noise
from opdiff.judge.precision import MANY_SAMPLES
from opdiff.judge.propagation import Propagation
from opdiff.judge.walk import Walk

# Half a step, and a little for the float arithmetic that finds the nearest.
NEAREST = 0.51
# Inputs that lie this share of the range beyond it are not what the model was calibrated for. Only then is
# saturation allowed, since a range that is a few steps off is also how a wrong zero point shows.
UNCALIBRATED = 1 / 8
# Without a twin, each quantized operator is allowed this many 8-bit steps of the output's largest element.
COARSE_STEPS = 4


@dataclass(frozen=True, slots=True)
class Grid:
    """The values that a tensor can hold: multiples of `step` from `low` to `high`. `zero` stands for 0.

    `steps` is how far the operator that writes it may be off. A `fixed_range` is the operator's own and not
    a calibrated one, so saturating at it is right.
    """

    step: Array
    low: Array | float = -math.inf
    high: Array | float = math.inf
    zero: float = 0.0
    steps: float = NEAREST
    weights: bool = False
    fixed_range: bool = False


# These two have steps that depend on the values.
FLOAT16 = Grid(np.asarray(2.0**-10), weights=True)
DYNAMIC = Grid(np.asarray(1 / 127))


@dataclass(frozen=True, slots=True)
class Twin:
    """`weights` are dequantized, and take the place of tensors that the graph would read."""

    graph: Graph
    signature: Signature
    grids: Mapping[str, Grid]
    weights: Tensors


@dataclass(slots=True)
class _Rounding:
    """Adds each tensor's rounding as the walk stores it, and notes what saturated."""

    twin: Twin
    activations: bool = True
    weights: bool = True
    clamps: bool = True
    saturated: dict[str, float] = field(default_factory=dict)
    met_weights: bool = False
    met_activations: bool = False

    def __call__(self, name: str, estimate: Estimate) -> Estimate:
        grid = self.twin.grids.get(name)
        if grid is None or not estimate.value.size:
            return estimate
        if not grid.weights:
            self.met_activations = True
            return self._activation(name, estimate, grid)
        self.met_weights = True
        if not self.weights:
            return estimate
        half = np.broadcast_to(_step(grid, estimate.value) * grid.steps, estimate.value.shape)
        return replace(estimate, radius=half, amplitude=half * MANY_SAMPLES.gain, samples=None)

    def _activation(self, name: str, estimate: Estimate, grid: Grid) -> Estimate:
        step, gain = _step(grid, estimate.value), MANY_SAMPLES.gain
        # A range that ends at zero may stand for a ReLU that the converter dropped.
        low = grid.low if self.clamps else np.where(grid.low == grid.zero, grid.low, -np.inf)
        high = grid.high if self.clamps else np.inf

        def clamped(value: Array) -> Array:
            return np.asarray(np.clip(value, low, high), estimate.value.dtype)

        value = clamped(estimate.value)
        beyond = np.where(value == grid.zero, 0, gap(value, estimate.value))
        if (
            not grid.fixed_range
            and (beyond > step + (0 if estimate.radius is None else estimate.radius)).any()
        ):
            self.saturated[name] = float(np.max(beyond / (grid.high - grid.low)))
        if not self.activations:
            return Estimate(value)
        if not grid.steps:
            return replace(estimate, value=value)
        # The first sample rounds for real, since equal elements all round the same way.
        real = np.clip(np.rint(value / step) * step - estimate.value, -step / 2, step / 2)
        samples = []
        for number in range(MANY_SAMPLES.count):
            sample = clamped(estimate.sample(number))
            drawn = (
                noise(value.shape, ~estimate.seed, number) * (step * max(0.5, 0.6 * grid.steps))
                if number
                else real
            )
            samples.append(
                np.asarray(np.where(sample == grid.zero, sample, sample + gain * drawn), value.dtype)
            )
        own = np.broadcast_to(step * grid.steps + (beyond if grid.fixed_range else 0), value.shape)
        return Estimate(value, own if estimate.radius is None else estimate.radius + own, samples)


def _step(grid: Grid, value: Array) -> Array:
    if grid.step is FLOAT16.step:
        return np.asarray(np.maximum(magnitude(value) * float(grid.step), 2.0**-24))
    if grid.step is DYNAMIC.step:
        return np.asarray(max(magnitude(value).max() * float(grid.step), 1e-30), np.float32)
    return grid.step


def _run(rounding: _Rounding, inputs: Tensors) -> dict[str, Estimate]:
    twin = rounding.twin
    given = {
        spec.tensor: inputs[spec.name].astype(np.float32) if spec.tensor in twin.grids else inputs[spec.name]
        for spec in twin.signature.inputs
    }
    walk = Walk(twin.graph, Propagation(MANY_SAMPLES), rounding)
    known = ChainMap(given, cast(dict[str, Array], twin.weights))  # Only ever read.
    found = walk.run(twin.graph.nodes, known, {spec.tensor for spec in twin.signature.outputs})
    return {spec.name: found[spec.tensor] for spec in twin.signature.outputs}


def _stored_inputs(twin: Twin) -> set[str]:
    """The inputs, and what those that arrive as floats are quantized to."""
    given = {spec.tensor for spec in twin.signature.inputs}
    floats = given - twin.grids.keys()
    return given | {node.outputs[0] for node in twin.graph.nodes if node.inputs and floats >= {*node.inputs}}


def widened(twin: Twin, inputs: Tensors, expected: Expectations) -> Expectations:
    rounding = _Rounding(twin)
    whole = _run(rounding, inputs)
    # The twin has the weights as they were really rounded, so only the rest is left to chance.
    rest = _run(_Rounding(twin, weights=False), inputs) if rounding.met_weights else whole
    unclamped, rule = whole, f"{BUDGET} (quantized)"
    if any(rounding.saturated.get(name, 0) > UNCALIBRATED for name in _stored_inputs(twin)):
        unclamped = _run(_Rounding(twin, activations=False, weights=False, clamps=False), inputs)
        rule = f"{BUDGET} (quantized, with saturation: the inputs lie outside the calibrated range)"
    elif rounding.saturated:
        rule = f"{BUDGET} (quantized; some values exceed their calibrated range)"
    results = dict(expected)
    for name, wanted in expected.items():
        value = wanted.value
        if (
            name not in whole
            or whole[name].value.shape != value.shape
            or value.dtype.kind == "O"
            or wanted.rule == RANGE
        ):
            continue
        ideal = whole[name].value.astype(value.dtype)
        by_chance = _radius(whole[name]) + gap(ideal, unclamped[name].value.astype(value.dtype))
        radius = np.minimum(by_chance, gap(value, ideal) + _radius(rest[name]))
        if is_float(value.dtype):
            # Dequantizing rounds as well.
            radius = np.where(radius > 0, radius + magnitude(value) * 2.0**-21, 0)
        if rounding.met_activations and is_float(value.dtype):
            # An integer holds neither an infinity nor a NaN.
            radius = np.where(np.isfinite(value), radius, np.inf)
        results[name] = _adding(wanted, radius, rule) if radius.any() else wanted
    return results


def coarsely_widened(expected: Expectations, operators: int) -> Expectations:
    """For a model with no twin, from the number of its quantized operators."""
    share = COARSE_STEPS * math.sqrt(operators) / 127
    rule = f"{BUDGET} (quantized, coarse)"
    return {
        name: _adding(
            each, np.full(each.value.shape, share * float(magnitude(each.value).max(initial=0))), rule
        )
        if is_float(each.value.dtype) and each.rule != RANGE
        else each
        for name, each in expected.items()
    }


def _radius(estimate: Estimate) -> Array:
    return np.zeros(estimate.value.shape) if estimate.radius is None else estimate.radius


def _adding(expectation: Expectation, radius: Array, rule: str) -> Expectation:
    value = expectation.value
    total = radius if expectation.allowed is None else radius + expectation.allowed
    return Expectation(value, allowance(total, value), rule)
