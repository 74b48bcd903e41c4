"""Floats in and out of a TFLite model whose inputs and outputs are quantized integers."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from opdiff.core.model import Model, Signature, Steps
from opdiff.core.plugins import Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float
from opdiff.formats.names import Format
from opdiff.formats.tflite.usage import Usage

_READ = """
    from ai_edge_litert.interpreter import Interpreter
    reader = Interpreter(source)
    ports = {each["name"]: each for each in reader.get_input_details() + reader.get_output_details()}
    quantized = {
        name: (ports[tensor]["dtype"], *ports[tensor]["quantization"])
        for name, tensor in [*inputs.items(), *outputs.items()]
        if ports[tensor]["quantization"][0] and DTYPES[name].startswith("float")
    }
"""
_QUANTIZE = """
    for name in quantized.keys() & inputs.keys():
        dtype, scale, zero_point = quantized[name]
        steps = arrays[name].astype(float) / scale
        steps = np.trunc(steps + np.copysign(0.5, steps)) + zero_point
        arrays[name] = np.array(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
"""
_DEQUANTIZE = """
    for name in quantized.keys() & outputs.keys():
        dtype, scale, zero_point = quantized[name]
        if results[name].dtype == dtype:
            results[name] = np.array((results[name].astype(float) - zero_point) * scale, DTYPES[name])
"""


class FloatInterface(Session):
    """Quantizes the inputs that are fed floats, and dequantizes the outputs whose spec is a float."""

    def __init__(self, session: Session, model: Model, usage: Usage | None = None) -> None:
        self._session = session
        self._model = model
        usage = usage or Usage(model)
        self._quantized = {each.name: usage.quantized_interface(each) for each in model.signatures}

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        signature, quantized = self._model.signature(entry), self._quantized[entry]
        fed = dict(inputs)
        for spec in signature.inputs:
            if spec.tensor in quantized and is_float(fed[spec.name].dtype):
                fed[spec.name] = _quantize(fed[spec.name], quantized[spec.tensor])
        outputs = dict(self._session.call(entry, fed))
        for spec in signature.outputs:
            how, value = quantized.get(spec.tensor), outputs.get(spec.name)
            if how and value is not None and value.dtype == how.dtype and is_float(as_dtype(spec.dtype)):
                outputs[spec.name] = np.array((value.astype(float) - how.zero_point) * how.scale, spec.dtype)
        return outputs

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return self._session.facts(signature)


def with_integer_specs(model: Model) -> Model:
    """The model with the dtypes that its first entry point really takes and returns."""
    signature = model.signature()
    quantized = Usage(model).quantized_interface(signature)
    inputs, outputs = (
        tuple(replace(spec, dtype=quantized.get(spec.tensor, spec).dtype) for spec in specs)
        for specs in (signature.inputs, signature.outputs)
    )
    return replace(model, signatures=(replace(signature, inputs=inputs, outputs=outputs),))


def around(lines: list[str], model: Model, target: Target) -> list[str]:
    """A runtime's lines for a reproducer, with what `FloatInterface` does if the model needs that."""
    if model.format != Format.TFLITE:
        return lines
    if not model.content:
        return [_READ, _QUANTIZE, *lines, _DEQUANTIZE] if "io" in target.options else lines
    signature = model.signature()
    quantized = Usage(model).quantized_interface(signature)
    scales = {
        spec.name: (how.dtype, float(how.scale), int(how.zero_point))
        for spec in (*signature.inputs, *signature.outputs)
        if (how := quantized.get(spec.tensor)) and is_float(as_dtype(spec.dtype))
    }
    return [f"quantized = {scales!r}", _QUANTIZE, *lines, _DEQUANTIZE] if scales else lines


def _quantize(array: Array, how: Steps) -> Array:
    limits = np.iinfo(how.dtype)
    steps = array.astype(float) / how.scale
    # LiteRT's QUANTIZE rounds halves away from zero.
    rounded = np.trunc(steps + np.copysign(0.5, steps))
    return np.array(np.clip(rounded + how.zero_point, limits.min, limits.max), how.dtype)
