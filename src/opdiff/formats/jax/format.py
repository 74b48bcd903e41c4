"""JAX as a ModelFormat."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.model import Model
from opdiff.core.model_format import Arguments, PackTraits
from opdiff.core.target import Target
from opdiff.formats.callables import is_written_in
from opdiff.formats.eager import pickling
from opdiff.formats.eager.format import EagerFormat, with_outputs
from opdiff.formats.eager.listing import ListingGraph
from opdiff.formats.jax.builder import JaxCase


class Jax(EagerFormat):
    packages = ("jax", "jaxlib", "cloudpickle")
    extra = "jax"
    preload = ("jax",)
    title = "JAX"
    reference = Target("jax")
    cross_checks = (reference,)
    suite_decorator = "jax_suite"
    writing_by_index = ("scatter", "update_slice")
    case_type = JaxCase
    stored_tensor = "x.view(dtype)"

    def from_object(self, given: object, example: Arguments, scratch: Path) -> Model | None:
        if "jax" not in sys.modules or not callable(given) or not is_written_in("jax", given, example):
            return None
        from opdiff.formats.jax import live

        return live.model_of(given, example)

    def completed(self, model: Model) -> Model:
        from opdiff.formats.jax import live

        with live.Flat(model) as function:
            results = live.run(function.by_name, list(model.examples[0].inputs.values()))
        if not results:
            raise UsageError("the model returns no array")
        outputs = with_outputs(model, {name: np.asarray(each) for name, each in results.items()})
        model = replace(model, signatures=(replace(model.signature(), outputs=outputs),))
        with suppress(Unsupported):  # The budget says why.
            model = replace(model, ops=self.graph(model, None).listing.ops)
        return model

    def graph(self, model: Model, entry: str | None) -> ListingGraph:
        from opdiff.formats.jax import live, tracing

        flat, own = live.Flat(model), model.signature()
        return tracing.JaxGraph(tracing.listing_of(flat, own, model.examples[0]), own, flat.body.x64)

    def definition(self, graph: ListingGraph) -> str:
        from opdiff.formats.jax.live import function_of

        switch = '    jax.config.update("jax_enable_x64", True)\n' if getattr(graph, "x64", False) else ""
        return (
            f"weights = {{}}\n\n\n{function_of(graph.listing)}\n\n\n"
            f'def make():\n{switch}    weights.update(stored("weights"))\n'
            '    return model, tuple(stored("inputs").values())'
        )

    def pack_traits(self, model: Model) -> PackTraits | None:
        return PackTraits(pickling.load(model).x64, frozenset())
