"""Models with random operators, whose outputs differ from run to run."""

import math

import numpy as np

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.graph import culprit_of
from opdiff.core.model import Model
from opdiff.core.result import Culprit
from opdiff.core.tensors import Array, Tensors
from opdiff.diagnose.probe import Probe
from opdiff.diagnose.trace import Part, graph_of
from opdiff.engine.trial import reference_for
from opdiff.judge.operators import draws_at_random

# Calls are repeated until they have given so many numbers.
ENOUGH, MOST_CALLS = 4096, 256
FALSE_ALARMS = 1e-8


def has_draws(model: Model, entry: str) -> bool:
    """Runs in a worker."""
    try:
        return any(map(draws_at_random, graph_of(model, entry).nodes))
    except (Unsupported, ValueError):
        return False


def wrong_distribution(probe: Probe, part: Part) -> Culprit | None:
    """By the Kolmogorov-Smirnov test on the draws of the reference and of the target. Raises Failure."""
    program, executor = probe.program([part]), probe.executor
    size = sum(probe.trace.values[probe.trace.shared[name]].size for name in part.writes)
    calls = [Call(program.calls[0].inputs)] * min(math.ceil(ENOUGH / max(size, 1)), MOST_CALLS)
    if (reference := reference_for(executor, program.model)) is None:
        return None
    right = _pooled(executor.run(program.model, reference, calls).outputs)
    got = _pooled(executor.run((*program.against, program.model)[0], probe.target, calls).outputs)
    if not right.size or not got.size:
        return None
    points = np.concatenate([right, got])
    below = [np.searchsorted(each, points, "right") / each.size for each in (right, got)]
    bound = math.sqrt(math.log(2 / FALSE_ALARMS) / 2 * (1 / right.size + 1 / got.size))
    if np.abs(below[0] - below[1]).max() <= bound:
        return None
    said = [f"a mean of {each.mean():.3g} and a deviation of {each.std():.3g}" for each in (got, right)]
    return culprit_of(part.named, f"its {got.size} draws have {said[0]}, and the reference's {said[1]}")


def _pooled(calls: list[Tensors]) -> Array:
    """In order. With a seed, each call may repeat the first, which then counts once."""
    draws = [np.concatenate([each.ravel() for each in call.values()]).astype(np.float64) for call in calls]
    repeats = all(np.array_equal(each, draws[0]) for each in draws)
    return np.sort(draws[0] if repeats else np.concatenate(draws))
