"""The calls of a model that came without inputs, and what they leave untested."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import ml_dtypes

from opdiff.core.case import Call
from opdiff.core.errors import UsageError
from opdiff.core.graph import Graph
from opdiff.core.model import Model, Signature
from opdiff.core.model_format import model_format
from opdiff.core.semantics import Function
from opdiff.core.tensors import as_dtype, is_float, is_integer
from opdiff.diagnose.generation.attempts import Attempt, Reference
from opdiff.diagnose.generation.branches import flag_settings, for_other_branches
from opdiff.diagnose.generation.dimensions import Sizes, batches, candidates
from opdiff.diagnose.generation.doubt import why_nothing_shows
from opdiff.diagnose.generation.recipe import Declared, Range, Recipe
from opdiff.diagnose.generation.tables import table_calls

SIZES_PER_ENTRY = 2
# A fault in keeping state shows in the second call, and one in adding to it in the third.
CALLS_WITH_STATE = 3


@dataclass(frozen=True, slots=True)
class Generated:
    """`doubt` says why the calls cannot tell right from wrong, and `advice` what to do if none is valid."""

    calls: tuple[Call, ...]
    ranges: Mapping[str, Range]
    doubt: str = ""
    advice: str = ""
    notes: Sequence[str] = field(default_factory=tuple)


def declared_ranges(models: Sequence[Model], entry: str) -> dict[str, Declared]:
    """What the files can hold of each input that they quantize, or take as narrow integers."""
    found = {}
    for model in models:
        scales = model_format(model.format).edge_steps(model, entry)
        for spec in model.signature(entry).inputs:
            if steps := scales.get(spec.tensor):
                limits = ml_dtypes.iinfo(as_dtype(steps.dtype))
                low, high = ((end - steps.zero_point) * steps.scale for end in (limits.min, limits.max))
                found[spec.name] = Declared((low, high))
            elif spec.outer and is_float(as_dtype(spec.outer.dtype)) and is_integer(as_dtype(spec.dtype)):
                limits = ml_dtypes.iinfo(as_dtype(spec.dtype))
                found[spec.name] = Declared((limits.min, limits.max), whole=True)
    return found


def generate(
    reference: Reference,
    sizes: Sequence[Sizes],
    ranges: Mapping[str, Range],
    converted: Callable[[], Graph | None],
    stateful: bool,
) -> Generated:
    """Calls of one entry point: one for each of several `sizes`, or else a few."""
    signature = reference.signature
    for spec in signature.inputs:
        if spec.shape is None or spec.kind == "sequence":
            what = "has no declared rank" if spec.shape is None else "is a sequence"
            raise UsageError(
                f"input {spec.name!r} {what}, so no values can be made for it; give {_inputs_flag(signature)}"
            )
    settings, accepted, notes = flag_settings(signature, ranges), list[Attempt](), list[str]()
    wanted = SIZES_PER_ENTRY if len(sizes) == 1 and not stateful else 1
    for fixed in sizes:
        found = [reference.accepted(fixed, asked, wanted) for asked in settings]
        if not any(found):
            # The engine then reports why the reference rejects them.
            recipe = reference.recipe(candidates(signature, fixed)[0], settings[0])
            advice = f"no generated input is valid; give {_flags(recipe, fixed)}"
            return Generated((Call(recipe.inputs, signature.name),), {}, advice=advice)
        accepted += [each for some in found for each in some]
        notes += [
            "no generated input is valid with "
            + ", ".join(f"{n}={bool(v[0])}" for n, v in own if n not in ranges)
            for own in (asked.items() for asked, some in zip(settings, found, strict=True) if not some)
        ]
    first = accepted[0].recipe
    branching, untaken = for_other_branches(reference, accepted, list(sizes[0]))
    graphs = [reference.graph] if reference.graph else []
    if any(node.semantics.function is Function.TREES for graph in graphs for node in graph.nodes):
        graphs += filter(None, [converted()])
    rows, unreached = table_calls(reference, graphs, first, list(sizes[0]))
    draws = range(1, CALLS_WITH_STATE if stateful else 0)
    inputs = [*(each.recipe.inputs for each in (*accepted, *branching)), *rows, *map(first.draw, draws)]
    at_one = [n for n in first.sizes if n not in sizes[0] and all(a.recipe.sizes[n] == 1 for a in accepted)]
    notes += [f"the reference accepted {', '.join(at_one)} only at size 1"] if at_one else []
    # Rows that aim at thresholds and keys are sure to move what can be moved.
    doubt = "" if rows else _doubt(accepted, branching, reference, at_one, len(settings) > 1)
    calls = tuple(Call(each, signature.name) for each in inputs)
    return Generated(
        calls, first.float_ranges(), doubt, notes=list(dict.fromkeys([*notes, *untaken, *unreached]))
    )


def _doubt(
    accepted: Sequence[Attempt],
    branching: Sequence[Attempt],
    reference: Reference,
    at_one: Sequence[str],
    flags: bool,
) -> str:
    first = accepted[0].recipe
    inner = first.sizes.keys() - batches(first.signature)
    if inner and inner <= set(at_one):
        return f"generated inputs are valid only at size 1; give {_flags(first, {}, ranges=False)}"
    reasons = [why_nothing_shows(each, accepted, reference) for each in (*accepted, *branching)]
    # One branch may well give a constant.
    if not any(reasons) or ((flags or branching) and not all(reasons)):
        return ""
    return f"on generated inputs, {next(filter(None, reasons))}; give {_flags(first, first.sizes)}"


def _flags(recipe: Recipe, fixed: Sizes, *, ranges: bool = True) -> str:
    """Those that could help, each with an example."""
    inner = [name for name in recipe.sizes if name not in batches(recipe.signature)]
    free = [name for name in (*inner, *recipe.sizes) if name not in fixed]
    flags = [f"sizes, as in --dim {shlex.quote(f'{free[0]}=16')}"] if free else []
    for is_kind, example in ((is_integer, "0,1"), (is_float, "0,255")) if ranges else ():
        if names := [spec.name for spec in recipe.signature.inputs if is_kind(as_dtype(spec.dtype))]:
            flags.append(f"values, as in --range {shlex.quote(f'{names[0]}={example}')}")
            break
    return ", or ".join([*flags, _inputs_flag(recipe.signature)])


def _inputs_flag(signature: Signature) -> str:
    return f"--inputs inputs.npz with the arrays {', '.join(spec.name for spec in signature.inputs[:4])}" + (
        " and the rest" * (len(signature.inputs) > 4)
    )
