"""A quantized model as the float model that it stands for, with the levels that each tensor is rounded to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opdiff.core.graph import Graph
from opdiff.core.model import Signature
from opdiff.core.tensors import Array, Tensors

# Half a step, and a little for the float arithmetic that finds the nearest.
NEAREST = 0.51


@dataclass(frozen=True, slots=True)
class Levels:
    """The values that a tensor can hold: multiples of `step` from `low` to `high`. `zero` stands for 0.

    `steps` is how far the operator that writes it may be off. A `fixed_range` is the operator's own and not
    a calibrated one, so saturating at it is right. A value stands for its distance from `zero` times `scale`.
    """

    step: Array
    low: Array | float = -math.inf
    high: Array | float = math.inf
    zero: float = 0.0
    steps: float = NEAREST
    weights: bool = False
    fixed_range: bool = False
    scale: float = 1.0


# These two have steps that depend on the values.
FLOAT16 = Levels(np.asarray(2.0**-10), weights=True)
DYNAMIC = Levels(np.asarray(1 / 127))


@dataclass(frozen=True, slots=True)
class FloatEquivalent:
    """`weights` are dequantized, and take the place of tensors that the graph would read."""

    graph: Graph
    signature: Signature
    levels_of: Mapping[str, Levels]
    weights: Tensors
