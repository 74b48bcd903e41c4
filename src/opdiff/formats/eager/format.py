"""What the formats of live Python models share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model, TensorSpec
from opdiff.core.model_format import Datum, ModelFormat, PackTraits, as_written, digest
from opdiff.core.tensors import Tensors
from opdiff.formats import stored_data
from opdiff.formats.eager import pickling
from opdiff.formats.eager.builder import EagerCase
from opdiff.formats.eager.listing import Listing, ListingGraph, spec_of
from opdiff.formats.tensor_files import write_npz

MADE_UP = "the file holds no example inputs that are safe to load, so zeros stand in for them"
_LOADING = """
def stored(kind):
    tensors = {{}}
    with np.load(Path(__file__).with_suffix(".npz")) as file:
        for key, x in file.items():
            own, name, dtype = key.split("/")
            if own == kind:
                tensors[name] = {tensor}
    return tensors
"""


@dataclass(frozen=True)
class Pack:
    """Models side by side. Each has its prefix on the names of its tensors."""

    members: Sequence[tuple[str, Model]]


def with_outputs(model: Model, outputs: Tensors) -> tuple[TensorSpec, ...]:
    """Where an input's size is dynamic, only the ranks are known."""
    static = all(spec.is_static for spec in model.signature().inputs)
    specs = (spec_of(name, value) for name, value in outputs.items())
    return tuple(spec if static else replace(spec, shape=(None,) * len(spec.shape or ())) for spec in specs)


class EagerFormat(ModelFormat):
    is_live = True
    is_traced = True
    suffix = ".object"
    # An expression for the tensor that has the bits of the array `x` and the type `dtype`.
    stored_tensor: ClassVar[str]
    case_type: ClassVar[type[EagerCase]]

    def graph(self, model: Model, entry: str | None) -> ListingGraph:
        raise NotImplementedError

    def definition(self, graph: ListingGraph) -> str:
        """Source that defines `make`. It has its tensors from `stored("weights")` and `stored("inputs")`."""
        raise NotImplementedError

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        """As the lines that its example ran, with their tensors beside them."""
        graph, own = self.graph(model, None), model.signature()
        listing: Listing = graph.listing
        inputs = {listing.variables[name]: model.examples[0].inputs[name] for name in listing.inputs}
        arrays = {
            f"{kind}/{name}/{value.dtype.name}": value
            for kind, tensors in (("weights", listing.weights), ("inputs", inputs))
            for name, value in tensors.items()
        }
        write_npz(folder / f"{stem}.npz", arrays)
        parts = [
            f"from pathlib import Path\n\n{graph.prelude}",
            *listing.helpers,
            self.definition(graph),
            _LOADING.format(tensor=self.stored_tensor),
        ]
        path = folder / f"{stem}.py"
        path.write_text("\n\n\n".join(part.strip() for part in parts) + "\n", encoding="utf-8")
        written = as_written(model, path, [*listing.parameters, *(spec.tensor for spec in own.outputs)])
        specs = zip(written.signature().inputs, inputs.values(), strict=True)
        static = tuple(replace(spec, shape=value.shape, limits=()) for spec, value in specs)
        return replace(written, signatures=(replace(written.signature(), inputs=static),))

    def stored_data(self, path: Path) -> Iterator[Datum]:
        with np.load(path.with_suffix(".npz")) as file:
            for key, value in file.items():
                kind, _, dtype = key.split("/")
                if kind == "inputs":
                    yield Datum("inputs", digest(value))
                else:
                    yield from stored_data.in_tensor(dtype, value.size, value, (), "")

    def self_contained(self, model: Model) -> Model:
        raise Unsupported("a Python object is not stored")

    def pack_traits(self, model: Model) -> PackTraits | None:
        return PackTraits(None, frozenset())

    def merge(self, models: Sequence[Model], prefixes: Sequence[str]) -> bytes:
        return pickling.dumps(Pack(list(zip(prefixes, models, strict=True))))

    @contextmanager
    def builder(self, case_id: str, params: Mapping[str, Any], seed: int) -> Iterator[Any]:
        with self.case_type.seeded(seed):
            yield self.case_type(case_id, self)
