"""Random operators, of which only the range is known."""

import numpy as np

from opdiff.core.tensors import Array
from opdiff.judge.estimate import Estimate, widen
from opdiff.judge.operators import Kind, Rule, plain_name
from opdiff.judge.precision import rounds
from opdiff.judge.probing import Estimates, Operation, furthest

# One normal draw in 10^15 lies further out than this many standard deviations.
NORMAL_REACH = 8.0
TRUNCATED_REACH = 2.0


def is_random(operation: Operation, rule: Rule) -> bool:
    if plain_name(operation.node.op) == "dropout":
        return bool(operation.inputs.get(2, False)) and bool(operation.inputs.get(1, 0.5))
    return rule.kind is Kind.RANDOM


def ranges(operation: Operation) -> Estimates:
    """Each output as the middle of its range."""
    results = {}
    for slot, drawn in operation.outputs.items():
        low, high = (
            np.broadcast_to(np.asarray(end, np.float64), drawn.shape) for end in _range(operation, slot)
        )
        middle = (low + high) / 2 if rounds(drawn.dtype) else np.floor((low + high) / 2)
        value, ends = (
            np.asarray(middle).astype(drawn.dtype),
            (low.astype(drawn.dtype), high.astype(drawn.dtype)),
        )
        results[slot] = Estimate(value, furthest(value, ends), ends=ends)
    return results


def _range(operation: Operation, slot: int) -> tuple[Array | float, Array | float]:
    name, attribute = plain_name(operation.node.op), operation.node.attributes.get
    inputs = list(operation.inputs.values())
    if name == "dropout" and slot == 0:
        # Scaling by the reciprocal may round up where dividing rounds down.
        kept = widen(inputs[0]) / (1 - float(operation.inputs.get(1, 0.5))) * (1 + 2**-7)
        return np.minimum(kept, 0), np.maximum(kept, 0)
    if name.endswith("uniformint"):
        return inputs[-2], inputs[-1] - 1
    if name.endswith(("normal", "normallike")):
        reach = (TRUNCATED_REACH if "truncated" in name else NORMAL_REACH) * abs(attribute("scale", 1.0))
        return attribute("mean", 0.0) - reach, attribute("mean", 0.0) + reach
    if name.endswith("multinomial"):
        return 0, inputs[0].shape[-1] - 1
    if name == "randomshuffle" and inputs[0].size:
        return inputs[0].min(0), inputs[0].max(0)
    return attribute("low", 0.0), attribute("high", 1.0)
