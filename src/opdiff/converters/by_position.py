"""For converters that keep the order of inputs and outputs, but not their names."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.formats.onnx import onnx_model

# For a reproducer, once `model` is the ModelProto.
ONNX_NAMES = """
    Path(result).write_bytes(model.SerializeToString())
    inputs = dict(zip(inputs, (each.name for each in model.graph.input)))
    outputs = dict(zip(outputs, (each.name for each in model.graph.output)))
"""


def named_as(source: Model, converted: Model, inputs: Sequence[str], outputs: Sequence[str]) -> Model:
    """`inputs` and `outputs` are the converted model's tensors."""
    own, made = source.signature(), converted.signature()

    def side(specs: Sequence[TensorSpec], tensors: Sequence[str], role: str) -> tuple[TensorSpec, ...]:
        if len(specs) != len(tensors):
            raise ToolError(f"the converted model has {len(tensors)} {role}, and the original {len(specs)}")
        return tuple(replace(spec, tensor=tensor) for spec, tensor in zip(specs, tensors, strict=True))

    signature = Signature(
        own.name, side(own.inputs, inputs, "inputs"), side(own.outputs, outputs, "outputs"), made.symbol
    )
    return replace(converted, signatures=(signature,), notes=(*source.notes, *converted.notes))


def from_onnx(source: Model, proto: Any) -> Model:
    inputs, outputs = ([each.name for each in side] for side in (proto.graph.input, proto.graph.output))
    return named_as(source, onnx_model.from_proto(proto), inputs, outputs)


def require_real(model: Model) -> None:
    """These converters make a complex input or output a real one of another shape."""
    own = model.signature()
    if found := [spec.name for spec in (*own.inputs, *own.outputs) if "complex" in spec.dtype]:
        raise Unsupported(f"it keeps no complex inputs or outputs, such as {found[0]}")
