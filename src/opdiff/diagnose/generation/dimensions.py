"""Sizes for a model's dynamic dimensions."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence

from opdiff.core.errors import UsageError, unknown
from opdiff.core.model import Signature, TensorSpec

Shapes = Mapping[str, tuple[int, ...]]
Sizes = Mapping[str, int]

# (first axis, other axes, step between differently named ones), tried in turn until the reference accepts
# two. Odd and unequal sizes expose tails and swapped axes; networks that halve an image need the later ones.
LADDER = (
    *((3, 7, 2), (2, 32, 0), (3, 7, 0), (3, 3, 0), (3, 64, 0), (2, 224, 0)),
    *((1, 7, 0), (1, 32, 0), (1, 224, 0), (1, 1, 0)),
)
MOST_COMBINATIONS = 64
# Samples of more elements than this, such as images, come in smaller batches.
LARGE_SAMPLE = 1 << 16


def dimension_names(spec: TensorSpec) -> dict[int, str]:
    """By axis, the names of an input's dynamic dimensions. One without a name goes by "INPUT:AXIS"."""
    sizes = enumerate(spec.shape or ())
    return {axis: size or f"{spec.name}:{axis}" for axis, size in sizes if not isinstance(size, int)}


def resolve(
    asked: Mapping[str, Sequence[int]], signatures: Sequence[Signature]
) -> dict[tuple[str, ...], Sequence[int]]:
    """The sizes by their dimensions. A name may be cut short, and "batch" is any first axis."""
    places = [
        (spec, *each) for one in signatures for spec in one.inputs for each in dimension_names(spec).items()
    ]
    known = list(dict.fromkeys(name for _, _, name in places))
    resolved = {}
    for wanted, sizes in asked.items():
        found = [name for spec, axis, name in places if wanted in (name, f"{spec.name}:{axis}")]
        if not found and wanted.casefold() == "batch":
            found = [name for _, axis, name in places if axis == 0]
        elif not found:
            found = [name for name in known if name.casefold().startswith(wanted.casefold())]
            if len(found) > 1:
                raise UsageError(f"--dim {wanted} could be {' or '.join(found)}")
        if not found:
            raise (
                unknown("dimension", wanted, known)
                if known
                else UsageError("--dim: the model has no dynamic dimension")
            )
        resolved[tuple(dict.fromkeys(found))] = sizes
    return resolved


def combinations(resolved: Mapping[tuple[str, ...], Sequence[int]]) -> list[dict[str, int]]:
    chosen = list(itertools.islice(itertools.product(*resolved.values()), MOST_COMBINATIONS + 1))
    if len(chosen) > MOST_COMBINATIONS:
        raise UsageError(f"--dim asks for more than {MOST_COMBINATIONS} combinations of sizes")
    return [
        {name: size for names, size in zip(resolved, sizes, strict=True) for name in names}
        for sizes in chosen
    ]


def batches(signature: Signature) -> set[str]:
    return {dimension_names(spec).get(0, "") for spec in signature.inputs if len(spec.shape or ()) > 1} - {""}


def shapes_of(signature: Signature, sizes: Sizes) -> Shapes:
    return {
        spec.name: tuple(
            size if isinstance(size, int) else sizes[dimension_names(spec)[axis]]
            for axis, size in enumerate(spec.shape or ())
        )
        for spec in signature.inputs
    }


def candidates(signature: Signature, fixed: Sizes) -> list[Sizes]:
    """The sizes of each rung of the ladder, without repeats."""
    static = ([size for size in spec.shape or () if isinstance(size, int)] for spec in signature.inputs)
    fewer = max(map(math.prod, static), default=0) > LARGE_SAMPLE
    rungs = [_sizes(signature, fixed, max(first - fewer, 1), *rest) for first, *rest in LADDER]
    return [sizes for at, sizes in enumerate(rungs) if sizes not in rungs[:at]]


def _sizes(signature: Signature, fixed: Sizes, first: int, other: int, step: int) -> Sizes:
    sizes = dict(fixed)
    inner = 0
    for spec in signature.inputs:
        for axis, name in dimension_names(spec).items():
            if name not in sizes:
                is_batch = axis == 0 and len(spec.shape or ()) > 1
                sizes[name] = first if is_batch else other + step * inner
                inner += not is_batch
    for name in sizes.keys() - fixed.keys():
        # Exporters write the length of a cache plus a step as the name "past_length + 1".
        terms = re.split(r"\s*\+\s*", name)
        if len(terms) > 1 and all(term in sizes or term.isdecimal() for term in terms):
            sizes[name] = sum(sizes.get(term) or int(term) for term in terms)
    return sizes
