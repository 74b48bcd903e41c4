"""Whether a narrowed copy's answer is lost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.case import Call
from opdiff.core.expectation import Tolerance
from opdiff.core.model import Model
from opdiff.core.result import Culprit, Difference, Stage
from opdiff.core.tensors import Array, Tensors, dtype_name, is_float
from opdiff.diagnose.narrowed import damage, outputs
from opdiff.engine.executor import Executor
from opdiff.judge import loss
from opdiff.judge.distance import gap
from opdiff.judge.loss import FEWEST_ELEMENTS, LOST_BELOW, Tally


@dataclass(frozen=True, slots=True)
class Narrowing:
    """What has fewer bits than the model: a quantized `copy`, or whatever computes in the type `half`."""

    copy: Model | None = None
    half: str | None = None

    def __bool__(self) -> bool:
        return bool(self.copy or self.half)


@dataclass(frozen=True, slots=True)
class Samples:
    """Calls with the float model's outputs and the target's."""

    calls: Sequence[Call]
    exact: Sequence[Tensors]
    narrowed: Sequence[Tensors]


@dataclass(frozen=True, slots=True)
class Loss:
    """Unless it is `plain`, rounding alone may look like this, and only a cause makes the answer lost.

    A `faint` output has nothing but probabilities below two steps. `tolerance` is one that `call` breaks.
    """

    message: str
    call: Call
    difference: Difference
    tolerance: Tolerance
    plain: bool
    faint: bool = False
    causes: tuple[Culprit, ...] = ()
    explained: bool = False


def find_loss(
    executor: Executor, model: Model, narrowing: Narrowing, groups: Sequence[Samples]
) -> Loss | None:
    """Each group is judged apart, so that calibration samples cannot hide the loss of the inputs."""
    first = groups[0].calls[0]
    makeup = executor.call(outputs.makeup, model, Call(first.inputs, first.entry), stage=Stage.REFERENCE)
    signs = [*(each for group in groups for each in _signs(group, makeup)), *_in_pieces(groups[0], makeup)]
    if not signs:
        return None
    worst = max(signs, key=lambda each: (each.plain, not each.faint))
    found = causes(executor, model, narrowing, worst.call)
    explained = any(each.certain for each in found)
    worst = replace(worst, causes=tuple(each.culprit for each in found), explained=explained)
    return worst if worst.plain or explained else None


def causes(executor: Executor, model: Model, narrowing: Narrowing, call: Call) -> list[damage.Cause]:
    arguments = model, narrowing.copy, narrowing.half, Call(call.inputs, call.entry)
    return executor.call(damage.causes, *arguments, stage=Stage.REFERENCE)


def _signs(samples: Samples, makeup: outputs.Makeup) -> Iterator[Loss]:
    by_output: dict[tuple[str, str], dict[int, tuple[Array, Array]]] = {}
    for at, (call, exact, narrowed) in enumerate(
        zip(samples.calls, samples.exact, samples.narrowed, strict=True)
    ):
        for name in (each for each in exact if each in narrowed):
            if exact[name].shape == narrowed[name].shape and exact[name].dtype.kind != "O":
                by_output.setdefault((call.entry, name), {})[at] = exact[name], narrowed[name]
    for (_, name), pairs in by_output.items():
        count, tally = sum(each.size for each, _ in pairs.values()), Tally()
        for pair in pairs.values():
            tally.add(*pair)
        message, plain = "", False
        if tally.broken:
            message, plain = (
                f"{tally.broken} of its {count} elements are NaN or infinite, unlike the model's",
                True,
            )
        elif tally.signal and tally.sqnr < LOST_BELOW:
            message = f"its SQNR is {tally.sqnr:.1f} dB, below {LOST_BELOW:.0f} dB"
            plain = count >= FEWEST_ELEMENTS and name not in makeup.ranked
        elif tally.signal and count > 1:
            varying = loss.variation(each for each, _ in pairs.values())
            if varying and (sqnr := loss.decibels(varying, tally.noise)) < LOST_BELOW:
                message = f"what varies in it has an SQNR of {sqnr:.1f} dB, below {LOST_BELOW:.0f} dB"
        elif not any(is_float(each.dtype) for each, _ in pairs.values()):
            wrong = sum(int((each != got).sum()) for each, got in pairs.values())
            message = f"{wrong} of its {count} elements differ from the model's" if 2 * wrong > count else ""
        if message:
            at = max(pairs, key=lambda at: float(gap(*pairs[at]).max(initial=0)))
            faint = not tally.broken and all(loss.is_faint(each) for each, _ in pairs.values())
            yield _loss(f"{name} is lost: {message}", samples, at, name, pairs[at], plain, faint)


def _in_pieces(samples: Samples, makeup: outputs.Makeup) -> Iterator[Loss]:
    """Large boxes would hide the loss of the scores beside them."""
    for name, pieces in makeup.pieces.items():
        exact, narrowed = samples.exact[0][name], samples.narrowed[0].get(name)
        for node, mask in pieces.items():
            if narrowed is None or not exact.shape == narrowed.shape == mask.shape:
                continue
            tally, pair = Tally(), (exact[mask], narrowed[mask])
            tally.add(*pair)
            if tally.signal and tally.sqnr < LOST_BELOW and not loss.is_faint(pair[0]):
                message = f"the part of {name} that {node} gives is lost: its SQNR is {tally.sqnr:.1f} dB"
                yield _loss(message, samples, 0, name, pair, int(mask.sum()) >= FEWEST_ELEMENTS, False)


def _loss(
    message: str, samples: Samples, at: int, name: str, pair: tuple[Array, Array], plain: bool, faint: bool
) -> Loss:
    whole, distance = samples.exact[at][name], gap(*pair)
    finite = np.isfinite(distance)
    difference = Difference(
        "values" if finite.all() else "non-finite", name, at, whole.shape, dtype_name(whole.dtype)
    )
    bound = distance if finite.all() else np.nan_to_num(np.abs(pair[0].astype(np.float64)), posinf=0)
    return Loss(message, samples.calls[at], difference, Tolerance(atol=float(bound.max()) / 2), plain, faint)
