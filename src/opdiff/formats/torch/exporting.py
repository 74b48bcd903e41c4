"""`torch.export` of a live model."""

from typing import Any

import numpy as np

from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.formats.torch.modules import Flat
from opdiff.formats.torch.values import to_tensor
from opdiff.frameworks import lazy

torch = lazy("torch")
settings = lazy("torch.fx.experimental._config")


def dynamic_axes(spec: TensorSpec) -> dict[int, Any]:
    limits = spec.limits or [(0, None)] * len(spec.shape or ())
    axes = (axis for axis, size in enumerate(spec.shape or ()) if not isinstance(size, int))
    return {axis: torch.export.Dim.DYNAMIC(min=limits[axis][0] or None, max=limits[axis][1]) for axis in axes}


def export(model: Model) -> Any:
    own = model.signature()
    example = tuple(to_tensor(np.array(model.examples[0].inputs[spec.tensor])) for spec in own.inputs)
    return exported(Flat(model), example, own)


def exported(module: Any, example: tuple[Any, ...], signature: Signature) -> Any:
    shapes = torch.export.ShapesCollection()
    for tensor, spec in zip(example, signature.inputs, strict=True):
        shapes[tensor] = dynamic_axes(spec)
    dynamic = not all(spec.is_static for spec in signature.inputs)
    # An axis of length 1 in the example would otherwise count as fixed. torch.onnx.export does the same.
    with torch.no_grad(), settings.patch(backed_size_oblivious=dynamic):
        return torch.export.export(module, example, dynamic_shapes=shapes if dynamic else None)
