"""ExecuTorch's programs as a ModelFormat. Its graph, and so any part of it, is PyTorch."""

from pathlib import Path

import numpy as np

from opdiff.core.model import Example, Model
from opdiff.core.model_format import ModelFormat
from opdiff.core.quantization import FloatEquivalent
from opdiff.core.target import Target
from opdiff.core.tensors import as_dtype
from opdiff.formats.eager.listing import ListingGraph
from opdiff.formats.executorch import pte


class Pte(ModelFormat):
    packages = ("executorch", "torch")
    extra = "executorch"
    preload = ("torch", "executorch.exir")
    title = "ExecuTorch"
    suffix = ".pte"
    reads = "a .pte file"
    is_traced = True
    cross_checks = (Target("torch"),)

    def read(self, path: Path, scratch: Path) -> Model:
        return pte.read(path)

    def graph(self, model: Model, entry: str | None) -> ListingGraph:
        from opdiff.formats.executorch.interpreter import Interpreted
        from opdiff.formats.torch import live, modules

        largest = {
            spec.tensor: np.zeros([int(each or 1) for each in sizes], as_dtype(spec.dtype))
            for spec in model.signature().inputs
            for sizes in [[most for _, most in spec.limits] or spec.shape or ()]
        }
        example = model.examples[0] if model.examples else Example(largest)
        return live.TorchGraph(
            live.listing_of(modules.Flat(model, Interpreted(model)), example), model.signature()
        )

    def quantized_operators(self, model: Model, entry: str) -> int:
        """Counts tensors."""
        return pte.quantized_tensors(model)

    def float_equivalent(self, model: Model, entry: str) -> FloatEquivalent:
        from opdiff.formats.torch.float_equivalent import float_equivalent

        return float_equivalent(self.graph(model, entry))
