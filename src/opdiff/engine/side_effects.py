"""Entry points that would do more than compute: touch files or the network, or run code."""

from collections.abc import Mapping
from dataclasses import replace

from opdiff.core.model import Model
from opdiff.core.model_format import ON_LOADING, model_format


def side_effects(model: Model) -> dict[str, str]:
    """What each entry point that has one would do, and `ON_LOADING` likewise."""
    return {
        entry: effect for entry, effect in model_format(model.format).side_effects(model).items() if effect
    }


def refusal(effects: Mapping[str, str], entry: str) -> str:
    what = "the model is not loaded" if entry == ON_LOADING else f"the entry point {entry!r} is not called"
    return f"{what}, since {effects[entry]}"


def without(model: Model, entries: Mapping[str, str]) -> Model:
    """A model with several entry points less these, with a note on each."""
    kept = tuple(each for each in model.signatures if each.name not in entries)
    # What restores a checkpoint may have been all that writes state.
    model = model_format(model.format).with_only(model, kept)
    notes = (f"left out: {refusal(entries, entry)}" for entry in entries)
    return replace(model, signatures=kept, notes=(*model.notes, *notes))
