"""Tensors whose elements may each take one of several values, and how those reach an operator."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from opdiff.core.graph import Node
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, as_sequence, is_float, is_sequence
from opdiff.judge.difference import is_non_finite
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, noise
from opdiff.judge.operators import Kind, Rule
from opdiff.judge.precision import rounds
from opdiff.judge.probing import Estimates
from opdiff.judge.propagation import ends_of

# An element is right if it is within the bound of any of these. The first has the reference's values.
Choices: TypeAlias = list[Estimate]

# Each costs a run of every operator downstream. Beyond this many, their hull stands for them.
MOST_CHOICES = 33
MOST_WAYS = 2 * MOST_CHOICES


def ways(node: Node, rule: Rule, inputs: Mapping[int, Choices], samples: int) -> Iterator[Estimates]:
    """Inputs on which the node gives every element each of its right values, the reference's first."""
    open_tensors = {node.inputs[slot]: each for slot, each in inputs.items() if len(each) > 1}
    if open_tensors and (_mixes(node, rule, inputs) or not _are_few(node, open_tensors)):
        open_tensors = {name: hull(each, samples) for name, each in open_tensors.items()}
    listed = list(open_tensors.values())
    picks: Iterator[Sequence[Estimate]] = itertools.product(*listed)
    if listed and (_only_joins(node, open_tensors) or not _are_few(node, open_tensors)):
        picks = ([each[at % len(each)] for each in listed] for at in range(max(map(len, listed))))
    for pick in picks:
        chosen = dict(zip(open_tensors, pick, strict=True))
        yield {slot: chosen.get(node.inputs[slot], each[0]) for slot, each in inputs.items()}


def _mixes(node: Node, rule: Rule, inputs: Mapping[int, Choices]) -> bool:
    """Whether a result depends on several elements of one operand, each of which chooses for itself."""
    if node.semantics.function is Function.MIN_MAX:
        return sum(each[0].value.dtype == inputs[0][0].value.dtype for each in inputs.values()) == 1
    return rule.kind in (Kind.SUM, Kind.FUSED, Kind.RANK)


def _only_joins(node: Node, tensors: Mapping[str, Choices]) -> bool:
    """Whether each result comes from just one of these tensors, so that they need not be combined."""
    dtypes = {each[0].value.dtype for each in tensors.values()}
    return node.semantics.function is Function.MOVE and not node.semantics.lookup and len(dtypes) == 1


def _are_few(node: Node, tensors: Mapping[str, Choices]) -> bool:
    return _only_joins(node, tensors) or math.prod(map(len, tensors.values())) <= MOST_WAYS


def settled(choices: Choices, samples: int) -> Choices:
    """Without repeats or those of another shape, and few enough to carry on."""
    first = choices[0]
    if all(each is first for each in choices):
        return [first]
    alike = [each for each in choices if each.value.shape == first.value.shape]
    if is_sequence(first.value):
        return [replace(first, radius=_covering(first.value, [(each.value, each.radius) for each in alike]))]
    alike = _distinct(alike) if len(alike) <= 2 * MOST_WAYS else alike
    return alike if len(alike) <= MOST_CHOICES else hull(alike, samples)


def _covering(value: Array, others: Sequence[tuple[Array, Array | None]]) -> Array:
    """The radius around the value that holds these values with their radii."""
    alike = [(other, radius) for other, radius in others if other.shape == value.shape]
    if is_sequence(value):
        return as_sequence(
            [
                _covering(item, [(other[at], None if each is None else each[at]) for other, each in alike])
                for at, item in enumerate(value)
            ]
        )
    return np.asarray(np.max([gap(value, other) + (0 if each is None else each) for other, each in alike], 0))


def _distinct(choices: Choices) -> Choices:
    kept = choices[:1]
    for each in choices[1:]:
        repeats = [gap(other.value, each.value) == 0 for other in kept]
        if not np.any(repeats, 0).all():
            kept.append(each)
        elif each.radius is not None:
            kept = [
                _at_least(other, np.where(same, each.radius, 0))
                for other, same in zip(kept, repeats, strict=True)
            ]
    return kept


def _at_least(estimate: Estimate, radius: Array) -> Estimate:
    own = 0 if estimate.radius is None else estimate.radius
    if not (radius > own).any():
        return estimate
    return replace(estimate, radius=np.asarray(np.maximum(own, radius)), ends=None)


def hull(choices: Choices, samples: int) -> Choices:
    """One bound around all the finite values. NaN and the infinities, which none reaches, stay choices."""
    first = choices[0].value
    centre = first
    for each in choices[1:]:
        centre = np.where(is_non_finite(centre) & ~is_non_finite(each.value), each.value, centre)
    finite = [each.filled(is_non_finite(each.value), centre) for each in choices]
    radius = _covering(centre, [(each.value, each.radius) for each in finite])
    for each in choices:
        if each.radius is not None:
            radius = np.where(np.isinf(each.radius), np.inf, radius)
    whole = Estimate(centre)
    if radius.any():
        whole = Estimate(centre, radius, [_drawn(finite, number) for number in range(samples)])
        if not rounds(centre.dtype) and centre.dtype.kind != "O":
            whole.ends = ends_of(centre, [edge for each in finite for edge in each.edges()])
    apart = [whole.filled(is_non_finite(first), first), whole]
    for special in (np.nan, np.inf, -np.inf) if is_float(centre.dtype) else ():
        filler = np.full(centre.shape, special, centre.dtype)
        apart.append(whole.filled(np.any([gap(each.value, filler) == 0 for each in choices], 0), filler))
    return _distinct(apart)


def _drawn(choices: Choices, number: int) -> Array:
    """The first samples take one choice throughout, as most kernels do, and the others one by element."""
    if number < len(choices):
        return choices[number].sample(number)
    sample = choices[0].sample(number)
    picks = (noise(sample.shape, len(choices), number) + 1) / 2 * len(choices)
    for at, each in enumerate(choices[1:], 1):
        sample = np.where(picks >= at, each.sample(number), sample)
    return sample
