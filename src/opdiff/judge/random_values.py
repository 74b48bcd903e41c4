"""Random operators, of which only the range is known."""

import numpy as np

from opdiff.core.semantics import Function
from opdiff.core.tensors import Array
from opdiff.judge.estimate import Estimate, widen
from opdiff.judge.operators import Kind, Rule
from opdiff.judge.precision import rounds
from opdiff.judge.probing import Estimates, Operation, furthest

# One normal draw in 10^15 lies further out than this many standard deviations.
NORMAL_REACH = 8.0
TRUNCATED_REACH = 2.0


def is_random(operation: Operation, rule: Rule) -> bool:
    if operation.function is Function.DROPOUT:
        return bool(operation.inputs.get(2, False)) and bool(operation.inputs.get(1, 0.5))
    return rule.kind is Kind.RANDOM


def ranges(operation: Operation) -> Estimates:
    """Each output as the middle of its range."""
    results = {}
    for slot, drawn in operation.outputs.items():
        low, high = (
            np.broadcast_to(np.asarray(end, np.float64), drawn.shape) for end in _range(operation, slot)
        )
        middle = np.nan_to_num((low + high) / 2, posinf=0, neginf=0)
        middle = middle if rounds(drawn.dtype) else np.floor(middle)
        value, ends = (
            np.asarray(middle).astype(drawn.dtype),
            (low.astype(drawn.dtype), high.astype(drawn.dtype)),
        )
        results[slot] = Estimate(value, furthest(value, ends), ends=ends)
    return results


def _range(operation: Operation, slot: int) -> tuple[Array | float, Array | float]:
    semantics, parameter = operation.semantics, operation.parameter
    match operation.function:
        case Function.DROPOUT if slot == 0:
            # Scaling by the reciprocal may round up where dividing rounds down.
            kept = widen(operation.inputs[0]) / (1 - float(operation.inputs.get(1, 0.5))) * (1 + 2**-7)
            return np.minimum(kept, 0), np.maximum(kept, 0)
        case Function.UNIFORM_INTEGER:
            return parameter(semantics.low), parameter(semantics.high) - 1
        case Function.NORMAL | Function.TRUNCATED_NORMAL:
            deviations = NORMAL_REACH if operation.function is Function.NORMAL else TRUNCATED_REACH
            mean, reach = parameter(semantics.offset, 0.0), deviations * abs(parameter(semantics.scale, 1.0))
            return mean - reach, mean + reach
        case Function.CATEGORICAL:
            return 0, operation.inputs[0].shape[-1] - 1
        case Function.SHUFFLE if operation.inputs[0].size:
            return operation.inputs[0].min(0), operation.inputs[0].max(0)
    return parameter(semantics.low, 0.0), parameter(semantics.high, 1.0)
