"""Matches targets with cases whose models were converted beforehand, as those of a bundle are."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from opdiff.core.errors import UsageError
from opdiff.core.plugins import VIA
from opdiff.core.target import Target
from opdiff.engine import registry, target_text
from opdiff.engine.steps import CaseRef


def _target(spelling: str) -> Target | None:
    """None unless it is known here. The text comes from a file, so it may name no program to run."""
    name, *parts = spelling.split(":")
    if name not in registry.runtime_names():
        return None
    kept: list[str] = []
    # Which options there are depends on the converters that it names, so those come first.
    for part in sorted(parts, key=lambda part: not part.startswith(f"{VIA.name}=")):
        with suppress(UsageError):  # A converter that is not installed here.
            kept += [part] if target_text.names_no_program(":".join([name, *kept, part])) else []
    return Target(name, dict(part.partition("=")[::2] for part in kept))


def _effect(target: Target) -> object:
    """What the target's options do to a converted model and its budget."""
    runtime = registry.runtime(target)
    names = [*registry.built_in_converters(runtime.formats), *sorted(registry.named_converters(target))]
    return runtime.precision(target), {name: registry.converter(name).settings(target) for name in names}


def precision_of(made_for: str) -> str | None:
    """The narrow float type that a case's stored budgets allow for."""
    target = _target(made_for)
    return registry.runtime(target).precision(target) if target else None


def own_targets(cases: Sequence[CaseRef]) -> list[Target]:
    """The targets that the cases were made for, if all of them were made for one."""
    spellings = dict.fromkeys(case.info.made_for for case in cases)
    found = [] if "" in spellings else map(_target, spellings)
    return [
        target
        for target in found
        if target and not target_text.command_option(registry.runtime(target).options)
    ]


def assign(cases: Sequence[CaseRef], targets: Sequence[Target]) -> set[tuple[str, str, Target]]:
    """For each file and target, the part that suits it best, as (location, `made_for`, target)."""
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for case in cases:
        if case.info.made_for:
            parts[case.source.location].setdefault(case.info.made_for, case.info.formats[0])
    chosen = set()
    for location, formats in parts.items():
        for target in targets:
            fits = {
                part: fit for part, format_name in formats.items() if (fit := _fit(part, format_name, target))
            }
            if fits:
                chosen.add((location, max(fits, key=fits.__getitem__), target))
    return chosen


def _fit(part: str, format_name: str, target: Target) -> tuple[int, ...] | None:
    made_for = _target(part)
    converted = made_for is not None and made_for.options.get(VIA.name) == target.options.get(VIA.name)
    route = registry.route(format_name, target.without(VIA.name) if converted else target)
    same_runtime = made_for is not None and made_for.runtime == target.runtime
    same_effect = made_for is not None and _effect(made_for) == _effect(target)
    # A result must not carry the name of an option, such as int8, that its model never had.
    if route is None or not (same_effect or _effect(target) == _effect(Target(target.runtime))):
        return None
    return made_for == target, same_runtime and same_effect, same_runtime, -len(route.converters)
