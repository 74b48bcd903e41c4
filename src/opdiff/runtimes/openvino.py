"""OpenVINO, through its own front ends."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.frameworks import lazy, threads
from opdiff.core.model import Format, Model, Signature, TensorSpec
from opdiff.core.plugins import Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_array
from opdiff.formats import saved_model
from opdiff.runtimes import bits
from opdiff.runtimes.float_interface import FloatInterface
from opdiff.runtimes.native_errors import plainly
from opdiff.runtimes.portable import PYTHON, PortableRuntime

ov = lazy("openvino")

DTYPES = {
    "boolean": "bool",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    **{f"f{width}": f"float{width}" for width in (16, 32, 64)},
    **{f"i{width}": f"int{width}" for width in (2, 4, 8, 16, 32, 64)},
    **{f"u{width}": f"uint{width}" for width in (2, 4, 8, 16, 32, 64)},
}
ELEMENT_TYPES = {dtype: name for name, dtype in DTYPES.items()}


class OpenVino(PortableRuntime):
    packages = ("openvino",)
    extra = "openvino"
    preload = ("openvino",)
    formats = (Format.ONNX, Format.GRAPHDEF, Format.SAVED_MODEL, Format.TFLITE)
    packs = True
    options = (
        Option("bf16", "compute in bfloat16 (default: float32)"),
        Option("device", "the device, such as GPU (default: CPU)", "NAME"),
        PYTHON,
    )
    declines = (
        r"No (conversion rule|translator) found",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|does(n't| not) support",
        r"(?i)\bonly supports?\b|\bonly\b[^.\n]*\b(is|are) (currently )?supported|\bsupports? only\b",
    )

    def load(self, model: Model, target: Target) -> Session:
        signature = model.signature()
        for spec in (*signature.inputs, *signature.outputs):
            if spec.kind != "tensor" or spec.dtype.startswith("complex"):
                what = spec.dtype if spec.kind == "tensor" else spec.kind
                raise Unsupported(f"OpenVINO has no {what} inputs or outputs, such as {spec.name}")
        if model.format == Format.SAVED_MODEL:
            model = saved_model.as_default_signature(model)
        session = super().load(model, target)
        return FloatInterface(session, model) if model.format == Format.TFLITE else session

    @plainly()
    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, target)

    def precision(self, target: Target) -> str | None:
        return "bfloat16" if "bf16" in target.options else None


@cache
def _core() -> Any:
    return ov.Core()


@cache
def _require_device(device: str) -> None:
    try:
        _core().get_property(device, "SUPPORTED_PROPERTIES")
        if device.startswith(("GPU", "NPU")):
            _core().get_property(device, "FULL_DEVICE_NAME")
    except RuntimeError as error:
        raise UsageError(
            f"OpenVINO has no device {device}; it has {', '.join(_core().available_devices)}"
        ) from error


class _Session(Session):
    def __init__(self, model: Model, target: Target) -> None:
        self.device = target.options.get("device", "CPU").upper()
        _require_device(self.device)
        with saved_model.folder(model) if model.format == Format.SAVED_MODEL else model.file() as path:
            graph = _core().read_model(str(path))
            self.inputs = _ports(model, graph.inputs, model.signature().inputs)
            self.outputs = _ports(model, graph.outputs, model.signature().outputs)
            self.compiled = _core().compile_model(graph, self.device, self._config(target))
        self.request = self.compiled.create_infer_request()

    def _config(self, target: Target) -> dict[str, Any]:
        wanted: dict[str, Any] = {
            "INFERENCE_PRECISION_HINT": "bf16" if "bf16" in target.options else "f32",
            # By default, activations are quantized on the fly wherever the weights are.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
            "INFERENCE_NUM_THREADS": threads(),
            # Pinned, all workers would share the first core.
            "ENABLE_CPU_PINNING": False,
        }
        supported = _core().get_property(self.device, "SUPPORTED_PROPERTIES")
        return {key: value for key, value in wanted.items() if key in supported}

    @plainly()
    def call(self, entry: str, inputs: Tensors) -> Tensors:
        for name, port in self.inputs.items():
            self.request.set_input_tensor(port, _to_tensor(inputs[name]))
        # The plain `infer` also converts the outputs, which it cannot do for every type.
        self.request.start_async()
        self.request.wait()
        return {name: _to_array(self.request.get_output_tensor(port)) for name, port in self.outputs.items()}

    def facts(self, signature: Signature) -> Mapping[str, str]:
        facts = {"device": self.device}
        if "INFERENCE_PRECISION_HINT" in self.compiled.get_property("SUPPORTED_PROPERTIES"):
            name = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
            facts["precision"] = DTYPES.get(name, name)
        return facts


def _ports(model: Model, ports: Sequence[Any], specs: Sequence[TensorSpec]) -> dict[str, int]:
    """The position of each input or output that the front end kept."""
    if model.format == Format.ONNX and len(ports) == len(specs):
        return {spec.name: position for position, spec in enumerate(specs)}
    positions = {name: position for position, port in enumerate(ports) for name in port.get_names()}
    # An output that is also an input keeps its name only on its node.
    positions |= {port.get_node().friendly_name: position for position, port in enumerate(ports)}
    found = {}
    for spec in specs:
        names = [spec.tensor, spec.tensor.removesuffix(":0")]
        if model.format in (Format.SAVED_MODEL, Format.TFLITE):
            names.insert(0, spec.name)
        if known := [name for name in names if name in positions]:
            found[spec.name] = positions[known[0]]
    return found


def _to_tensor(array: Array) -> Any:
    if array.dtype.kind == "O":
        return ov.Tensor(array.astype(bytes))
    dtype = bits.name_of(array)
    if not hasattr(ov.Type, ELEMENT_TYPES.get(dtype, dtype)):
        raise Unsupported(f"OpenVINO has no {dtype}")
    tensor = ov.Tensor(getattr(ov.Type, ELEMENT_TYPES[dtype]), ov.Shape(list(array.shape)))
    if array.size:
        _memory(tensor)[:] = np.frombuffer(bits.to_bytes(array), np.uint8)
    return tensor


def _to_array(tensor: Any) -> Array:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return as_array(tensor.bytes_data).reshape(tuple(tensor.shape))
    return bits.from_bytes(
        _memory(tensor).tobytes() if tensor.size else b"", DTYPES[name], tuple(tensor.shape)
    )


def _memory(tensor: Any) -> Any:
    return tensor.data.reshape(-1).view(np.uint8)
