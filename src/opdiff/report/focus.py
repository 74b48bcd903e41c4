"""The one layer of a model that its reader should look at first."""

import itertools
from dataclasses import dataclass

from opdiff.core.result import Layer, Result, Verdict
from opdiff.report.messages import count


@dataclass(frozen=True, slots=True)
class Focus:
    """`at` is its place among the result's layers."""

    at: int
    sentence: str


def focus_of(result: Result) -> Focus | None:
    """The culprit, else the layer that adds most loss, else the one nearest its budget."""
    layers = result.layers
    places = {layer.node: at for at, layer in enumerate(layers)}

    def pointed(at: int, claim: str) -> Focus:
        return Focus(
            at, f"Layer {at + 1:,} of {len(layers):,}, {layers[at].node} ({layers[at].op}), {claim}."
        )

    for culprit in result.culprits:
        if own := [places[node] for node in culprit.nodes if node in places]:
            alone = [at for at in own if layers[at].verdict is not Verdict.PASS]
            how = "by itself" if alone else f"together with {count(len(culprit.nodes) - 1, 'other node')}"
            first = f"the first of {len(result.culprits)} culprits" if result.culprits[1:] else "the culprit"
            return pointed((alone or own)[-1], f"is {first}: it fails {how}")
    for loss in result.losses[:1]:
        if (at := places.get(loss.layer, places.get(loss.node))) is not None:
            return pointed(
                at, f"adds most loss: with only its own rounding it has an SQNR of {loss.sqnr:.1f} dB"
            )
    if noise := _added_noise(layers):
        at = max(noise, key=noise.__getitem__)
        return pointed(at, f"adds most loss: after it the SQNR is {layers[at].sqnr:.1f} dB")
    if used := {at: each.budget_used for at, each in enumerate(layers) if each.budget_used is not None}:
        at = max(used, key=used.__getitem__)
        return pointed(at, f"is nearest its budget, and uses {used[at]:.2g} of it")
    return None


def _added_noise(layers: tuple[Layer, ...]) -> dict[int, float]:
    """By place, as a share of the signal's power."""
    noise = [
        (at, 10 ** (-max(each.sqnr, -300) / 10)) for at, each in enumerate(layers) if each.sqnr is not None
    ]
    return {at: now - before for (_, before), (at, now) in itertools.pairwise([(0, 0.0), *noise])}
