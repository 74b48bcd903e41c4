"""A quantized model as the float model that it stands for, with the levels that each tensor is rounded to."""

from opdiff.core.model import Format, Model
from opdiff.judge.quantized import FloatEquivalent

ONNX_QUANTIZING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "QLinear", "MatMulNBits")


def quantized_operators(model: Model, entry: str) -> int:
    """How many of the operators that reach an entry point's outputs are quantized or have narrowed weights.

    For ONNX this counts kinds of operator.
    """
    if model.format == Format.ONNX:
        return sum(op.startswith(ONNX_QUANTIZING) for op in model.ops)
    if model.format == Format.TFLITE:
        from opdiff.formats.twins import tflite_twin

        return tflite_twin.quantized_operators(model, entry)
    return 0


def float_equivalent(model: Model, entry: str) -> FloatEquivalent:
    """Raises Unsupported for a model with state, or with quantized operators that have no float form."""
    if model.format == Format.ONNX:
        from opdiff.formats.twins import onnx_twin

        return onnx_twin.float_equivalent(model)
    from opdiff.formats.twins import tflite_twin

    return tflite_twin.float_equivalent(model, entry)


def has_float16_weights(model: Model) -> bool:
    """Whether an ONNX model stores float16 initializers, as one converted to that type does."""
    if model.format != Format.ONNX:
        return False
    from opdiff.formats import onnx_model

    float16 = onnx_model.onnx.TensorProto.FLOAT16
    return any(each.data_type == float16 for each in onnx_model.parse(model).graph.initializer)
