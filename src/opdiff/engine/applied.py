"""What a target's options really did in a run, as opposed to what they asked for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opdiff.core.model import Model, Signature
from opdiff.core.plugins import Runtime, Session
from opdiff.core.target import QUANTIZED_MODES, Target
from opdiff.engine import registry, target_text

_NARROWEST_FIRST = ("bfloat16", "float16")
_FULL_WIDTH = {"float32", "float64"}


@dataclass(frozen=True)
class Applied:
    """Of one entry point. `ignored` and `unconverted` give the reason for each option that took no effect.

    `unconverted` are a converter's options, on a model that came ready-made. `precisions` has, for each
    output, the narrow float type that computed it or None. It is empty unless the target asked for one.
    """

    facts: Mapping[str, str]
    precisions: Mapping[str, str | None] = field(default_factory=dict)
    ignored: Mapping[str, str] = field(default_factory=dict)
    unconverted: Mapping[str, str] = field(default_factory=dict)


def observe(
    session: Session, model: Model, target: Target, signature: Signature, converters: Sequence[str]
) -> Applied:
    """Runs in a worker, after the calls. The `converters` made the model for this target."""
    runtime, facts = registry.runtime(target), session.facts(signature)
    precisions = {}
    if asked := runtime.precision(target):
        for spec in signature.outputs:
            alone = session.facts(replace(signature, outputs=(spec,)))
            precisions[spec.name] = _computed_in(alone.get("precision", ""), asked)
    ignored = {**_for_other_formats(runtime, model, target), **runtime.ignored(target, facts)}
    unconverted: dict[str, str] = {}
    for name in converters:
        ignored |= registry.converter(name).ignored(target)
    if any(option.converts_to and option.name in target.options for option in runtime.options):
        # A plug-in's converter may declare such an option too, and then answers for it.
        handled = {option.name for name in converters for option in registry.converter(name).options}
        for name in set(registry.built_in_converters([model.format])).difference(converters):
            unconverted |= registry.converter(name).lacking(model, signature, target.without(*handled))
    return Applied(facts, precisions, ignored, unconverted)


def _computed_in(reported: str, asked: str) -> str | None:
    """What was asked for stands only if the session names no float type."""
    names = set(re.findall(r"\w+", reported))
    narrow = next((name for name in (*_NARROWEST_FIRST, asked) if name in names), None)
    return narrow or (None if names & _FULL_WIDTH else asked)


def _for_other_formats(runtime: Runtime, model: Model, target: Target) -> dict[str, str]:
    return {
        option.name: f"it is for the converter to {option.converts_to}, and the target loads {model.format}"
        for option in runtime.options
        if option.name in target.options and option.converts_to not in ("", model.format)
    }


def without_effect(
    target: Target, applied: Iterable[Applied], made_for: str = "", converted_before: bool = False
) -> tuple[list[str], list[str]]:
    """The options that took no effect: those that rule out a pass, and those that are only worth a note.

    The second are settings for a conversion that this model did not need, which come from a named target.
    `made_for` is the target that a bundle's case was exported for, and converted for if `converted_before`.
    """
    if not target.options:
        return [], []
    exported, typed = _option_names(made_for), _option_names(str(target))
    binding: list[str] = []
    remarks: list[str] = []
    for each in applied:
        for name, reason in {**each.unconverted, **each.ignored}.items():
            ready_made = name not in each.ignored
            if name not in target.options or (ready_made and converted_before and name in exported):
                continue
            spelled = f"{name}={target.options[name]}".removesuffix("=")
            is_setting = ready_made and name not in (*QUANTIZED_MODES, "io", *(typed - exported))
            (remarks if is_setting else binding).append(f"{spelled} took no effect: {reason}")
    return list(dict.fromkeys(binding)), list(dict.fromkeys(remarks))


def _option_names(text: str) -> set[str]:
    return {part.partition("=")[0].strip().lower() for part in target_text.split(text, ":")[1:]}


def merged_facts(applied: Iterable[Applied]) -> dict[str, str]:
    """Of several entry points, with whatever any of them lists."""
    listed: dict[str, list[str]] = {}
    for each in applied:
        for name, value in each.facts.items():
            items = listed.setdefault(name, [])
            items += [item for item in value.split(", ") if item and item not in items]
    return {name: ", ".join(items) for name, items in listed.items()}
