"""PyTorch as a ModelFormat."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError, one_line
from opdiff.core.model import Model
from opdiff.core.model_format import Arguments, ModelFormat
from opdiff.core.quantization import FloatEquivalent
from opdiff.core.target import Target
from opdiff.formats.callables import is_written_in
from opdiff.formats.common import read_model_file
from opdiff.formats.eager.format import MADE_UP, EagerFormat
from opdiff.formats.eager.listing import ListingGraph
from opdiff.formats.torch.builder import TorchCase
from opdiff.frameworks import lazy

torch = lazy("torch")

EAGER = Target("torch")


def _with_note(model: Model, made_up: bool) -> Model:
    return replace(model, notes=(MADE_UP,)) if made_up else model


class Torch(EagerFormat):
    packages = ("torch", "cloudpickle")
    extra = "torch"
    preload = ("torch",)
    title = "PyTorch"
    reads = "a .pt2 file"
    reference = EAGER
    cross_checks = (EAGER,)
    suite_decorator = "torch_suite"
    writing_by_index = (
        *("scatter", "unpool"),
        *("index_put", "index_add", "index_copy", "index_fill", "index_reduce"),
    )
    case_type = TorchCase
    stored_tensor = (
        'torch.from_numpy(x.view(f"i{x.itemsize}") if x.dtype.kind == "V" else x).view(getattr(torch, dtype))'
    )

    def recognizes(self, path: Path) -> bool:
        return path.suffix.lower() == ".pt2"

    def read(self, path: Path, scratch: Path) -> Model:
        from opdiff.formats.torch import live, program

        module, example, made_up = program.from_file(read_model_file(path), str(path))
        return _with_note(live.model_of(module, example), made_up)

    def from_object(self, given: Any, example: Arguments, scratch: Path) -> Model | None:
        if "torch" not in sys.modules:
            return None
        is_program = isinstance(given, torch.export.ExportedProgram)
        is_module = isinstance(given, torch.nn.Module)
        if not (is_program or is_module or (callable(given) and is_written_in("torch", given, example))):
            return None
        from opdiff.formats.torch import live, program

        if not is_program:
            # What torch.compile returns only wraps the module.
            return live.model_of(getattr(given, "_orig_mod", given), example)
        try:
            module, example, made_up = program.from_program(given, example)
        except (RuntimeError, TypeError, ValueError) as error:
            raise UsageError(f"the program cannot be saved: {one_line(str(error))}") from error
        return _with_note(live.model_of(module, example), made_up)

    def completed(self, model: Model) -> Model:
        from opdiff.formats.torch import live

        return live.completed(model)

    def graph(self, model: Model, entry: str | None) -> ListingGraph:
        from opdiff.formats.torch import live, modules

        return live.TorchGraph(live.listing_of(modules.Flat(model), model.examples[0]), model.signature())

    def with_channels_last(self, model: Model) -> Model:
        from opdiff.formats.torch import live

        return live.with_channels_last(model, self.graph(model, None))

    def definition(self, graph: ListingGraph) -> str:
        from opdiff.formats.torch.modules import class_of

        return (
            f"{class_of(graph.listing)}\n\n\n"
            'def make():\n    return Model(stored("weights")).eval(), tuple(stored("inputs").values())'
        )

    def quantized_operators(self, model: Model, entry: str) -> int:
        """Counts kinds of operator."""
        return sum(op.startswith("quantized_decomposed.") for op in model.ops)

    def float_equivalent(self, model: Model, entry: str) -> FloatEquivalent:
        from opdiff.formats.torch.float_equivalent import float_equivalent

        return float_equivalent(self.graph(model, entry))


class Pt2(ModelFormat):
    """On its way to a target. A user's own file is read as `Torch`, which also gives it a graph."""

    suffix = ".pt2"
    cross_checks = (Target("torch", {"decomposed": ""}),)
