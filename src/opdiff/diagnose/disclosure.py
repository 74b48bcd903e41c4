"""Says what a reproducer's files keep of the model and inputs that it came from. Runs in a worker.

Whatever the files hold is the original's, unless it is known to have been drawn at random.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from opdiff.core.model import Model
from opdiff.core.model_format import digest, model_format

_MOST_KINDS = 6


def statements(
    folder: Path, models: Sequence[Model], drawn: Collection[bytes] | None, has_samples: bool = False
) -> list[str]:
    """`drawn` are the digests of the random tensors, or None if nothing was changed or computed anew.

    `has_samples` is whether the model is calibrated on more than its inputs.
    """
    samples = ["The calibration samples come from the ORIGINAL RUN."] if has_samples else []
    return [_about_models(models, drawn or ()), _about_inputs(folder, drawn), *samples]


def _about_models(models: Sequence[Model], drawn: Collection[bytes]) -> str:
    kept, any_random = [], False
    for model in models:
        assert isinstance(model.content, Path)
        name = model.content.name
        try:
            data = list(model_format(model.format).stored_data(model.content))
        except Exception:
            kept.append(f"{name} could not be searched")
            continue
        any_random |= any(each.digest in drawn for each in data)
        if kinds := list(dict.fromkeys(each.kind for each in data if each.digest not in drawn)):
            more = " and more" if kinds[_MOST_KINDS:] else ""
            kept.append(f"{name} holds the original's {', '.join(kinds[:_MOST_KINDS])}{more}")
    if kept:
        return f"ORIGINAL WEIGHTS OR DATA are kept: {'; '.join(kept)}. The expected outputs follow from them."
    weights = "The weights are random" if any_random else "The model holds no weights"
    return f"{weights}; scalars, shapes and indices are the original's."


def _about_inputs(folder: Path, drawn: Collection[bytes] | None) -> str:
    if drawn is None:
        return "The inputs and expected outputs come from the ORIGINAL RUN."
    with np.load(folder / "inputs.npz") as inputs:
        random = [digest(value) in drawn for value in inputs.values() if value.size]
    if all(random):
        return "The inputs are random."
    which = "Some inputs" if any(random) else "The inputs"
    return f"{which} come from the ORIGINAL RUN, and the expected outputs follow from them."
