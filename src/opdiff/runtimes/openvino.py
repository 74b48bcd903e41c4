"""OpenVINO, through its own front ends."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from opdiff.core.errors import Unsupported, UsageError, unknown
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import PAIRS, PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats import bits
from opdiff.formats.names import Format
from opdiff.formats.openvino import ir_model
from opdiff.formats.openvino.ir_model import core
from opdiff.formats.openvino.values import ELEMENT_TYPES, to_array, to_tensor
from opdiff.formats.tensorflow import saved_model
from opdiff.frameworks import threads
from opdiff.runtimes import float_interface
from opdiff.runtimes.float_interface import FloatInterface
from opdiff.runtimes.native_errors import plainly
from opdiff.runtimes.openvino_precision import FLOATS, Precisions
from opdiff.runtimes.portable import PortableRuntime

HINT = "INFERENCE_PRECISION_HINT"
# These hand the model, and the properties that they do not know themselves, to real devices.
VIRTUAL_DEVICES = ("AUTO", "HETERO", "MULTI", "BATCH")
_PATHS: Mapping[str, Callable[[Model], AbstractContextManager[Path]]] = {
    Format.SAVED_MODEL: saved_model.folder,
    Format.OPENVINO_IR: ir_model.file,
}


class OpenVino(PortableRuntime):
    packages = ("openvino",)
    extra = "openvino"
    preload = ("openvino",)
    default_rank = 4
    cost = 0.05
    formats = (Format.OPENVINO_IR, Format.ONNX, Format.GRAPHDEF, Format.SAVED_MODEL, Format.TFLITE)
    packs = True
    options = (
        Option("bf16", "let it compute in bfloat16 (default: float32)"),
        Option("device", "the device, such as GPU (default: CPU)", "NAME"),
        Option("properties", "the device's properties, such as NUM_STREAMS=2", PAIRS),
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
        model = self.prepared(model, target)
        session = super().load(model, target)
        return FloatInterface(session, model) if model.format == Format.TFLITE else session

    @plainly()
    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, target)

    def prepared(self, model: Model, target: Target) -> Model:
        return saved_model.as_default_signature(model) if model.format == Format.SAVED_MODEL else model

    def script(self, model: Model, target: Target) -> Lines | None:
        if bits.has_packed(model.signature()):
            return None
        virtual, devices = _parsed(target)
        owners = (
            f"{[virtual]!r} + core.available_devices" if not devices else [*filter(None, [virtual]), *devices]
        )
        takes_all = virtual == _device(target) != "AUTO" and "MULTI_DEVICE_PRIORITIES" not in _wanted(target)
        device = (
            f"{virtual + ':'!r} + ','.join(core.available_devices)" if takes_all else repr(_device(target))
        )
        lines = f"""
            import openvino as ov
            core, config = ov.Core(), {_wanted(target)!r}
            known = {{key for each in {owners} for key in core.get_property(each, "SUPPORTED_PROPERTIES")}}
            config = {{key: value for key, value in config.items() if key in known}}
            model = core.read_model(source)
            def positions(ports, tensors):
                found = {{name: at for at, port in enumerate(ports) for name in port.get_names()}}
                found |= {{port.get_node().friendly_name: at for at, port in enumerate(ports)}}
                for name, tensor in tensors.items():
                    if names := [each for each in (tensor, tensor.removesuffix(":0"), name) if each in found]:
                        yield name, found[names[0]]
            fed, given = dict(positions(model.inputs, inputs)), dict(positions(model.outputs, outputs))
            compiled = core.compile_model(model, {device}, config)
        """
        return float_interface.around([lines, *_call_lines(model.signature())], model, target)

    def precision(self, target: Target) -> str | None:
        hint = _asked(target)[HINT]
        return FLOATS[hint] if hint in ("bf16", "f16") else None

    def ignored(self, target: Target, facts: Mapping[str, str]) -> Mapping[str, str]:
        virtual, named = _parsed(target)
        used = {name.partition(".")[0] for name in facts["device"].split(", ")}
        # Only AUTO is free to choose; the others' first device is the one that is being tested.
        if virtual in ("HETERO", "MULTI") and named and named[0].partition(".")[0] not in used:
            return {"device": f"{named[0]} ran no node, and {facts['device']} ran all"}
        return {}

    def shares_model(self, target: Target) -> bool:
        return len(_parsed(target)[1]) < 2


def _call_lines(signature: Signature) -> list[str]:
    """The types that NumPy lacks go in and out as their bits."""
    types = {
        spec.dtype: ELEMENT_TYPES.get(spec.dtype, "") for spec in (*signature.inputs, *signature.outputs)
    }
    narrow = {dtype: name for dtype, name in types.items() if re.fullmatch(r"bf16|f8.*", name)}
    feed = f"""
        narrow = {narrow!r}
        for name, x in arrays.items():
            if x.dtype.name in narrow:
                arrays[name] = ov.Tensor(getattr(ov.Type, narrow[x.dtype.name]), ov.Shape(x.shape))
                arrays[name].data.view(x.dtype)[...] = x
    """
    call = """
        values = compiled({at: arrays[name] for name, at in fed.items()}, decode_strings=False)
        results = {name: values[at] for name, at in given.items()}
    """
    read = """
        for name, at in given.items():
            if compiled.output(at).element_type.get_type_name() == narrow.get(DTYPES[name]):
                results[name] = results[name].view(DTYPES[name])
    """
    return [feed, call, read] if narrow else [call]


def _asked(target: Target) -> dict[str, str]:
    own = {key.upper(): value for key, value in target.pairs("properties").items()}
    return {HINT: "bf16" if "bf16" in target.options else "f32", **own}


def _device(target: Target) -> str:
    return target.options.get("device", "CPU").upper()


def _parsed(target: Target) -> tuple[str, list[str]]:
    """The virtual device or "", and the real ones named, as in "HETERO:GPU,CPU" or "BATCH:GPU(4)"."""
    head, _, rest = _device(target).partition(":")
    if head not in VIRTUAL_DEVICES:
        return "", [_device(target)]
    names = (re.sub(r"\(.*", "", name).strip() for name in rest.split(","))
    return head, [name for name in names if name and not name.startswith("-")]


@cache
def _require_device(device: str) -> None:
    try:
        core().get_property(device, "SUPPORTED_PROPERTIES")
        if device.startswith(("GPU", "NPU")):
            core().get_property(device, "FULL_DEVICE_NAME")
    except RuntimeError as error:
        raise UsageError(
            f"OpenVINO has no device {device}; it has {', '.join(core().available_devices)}"
        ) from error


def _wanted(target: Target) -> dict[str, Any]:
    return {
        # By default, activations are quantized on the fly wherever the weights are.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        "INFERENCE_NUM_THREADS": threads(),
        # Pinned, all workers would share the first core.
        "ENABLE_CPU_PINNING": False,
        **_asked(target),
    }


def _config(target: Target, virtual: str, devices: Sequence[str]) -> dict[str, Any]:
    """opdiff's settings where a device has them, and the user's, which some device must have."""
    owners = filter(None, [virtual, *devices])
    supported = {key for owner in owners for key in core().get_property(owner, "SUPPORTED_PROPERTIES")}
    for key in target.pairs("properties"):
        # A virtual device would drop it without a word.
        if key.upper() not in supported:
            raise unknown(f"{_device(target)} property", key, supported)
    return {key: value for key, value in _wanted(target).items() if key in supported}


class _Session(Session):
    def __init__(self, model: Model, target: Target) -> None:
        self.device, (virtual, devices) = _device(target), _parsed(target)
        devices = devices or core().available_devices
        for device in devices:
            _require_device(device)
        config = _config(target, virtual, devices)
        if virtual == self.device != "AUTO" and "MULTI_DEVICE_PRIORITIES" not in config:
            self.device = f"{virtual}:{','.join(devices)}"
        self.hint = _asked(target)[HINT]
        self.model = model
        with _PATHS.get(model.format, Model.file)(model) as path:
            graph = core().read_model(str(path))
            if model.format == Format.OPENVINO_IR:
                ir_model.name_tensors(graph)
            self.inputs = _ports(model, graph.inputs, model.signature().inputs)
            self.outputs = _ports(model, graph.outputs, model.signature().outputs)
            self.products = {op.friendly_name for op in graph.get_ops() if op.get_type_name() == "MatMul"}
            self.compiled = core().compile_model(graph, self.device, config)
        self.request = self.compiled.create_infer_request()

    @plainly()
    def call(self, entry: str, inputs: Tensors) -> Tensors:
        for name, port in self.inputs.items():
            self.request.set_input_tensor(port, to_tensor(inputs[name]))
        # The plain `infer` also converts the outputs, which it cannot do for every type.
        self.request.start_async()
        self.request.wait()
        return {name: to_array(self.request.get_output_tensor(port)) for name, port in self.outputs.items()}

    def facts(self, signature: Signature) -> Mapping[str, str]:
        # A member of a pack has names of its own for the outputs, but not for their tensors.
        tensors = {spec.tensor for spec in signature.outputs}
        names = [spec.name for spec in self.model.signature().outputs if spec.tensor in tensors]
        ports = [port for name, port in self.outputs.items() if name in names]
        used = self._property("EXECUTION_DEVICES") or self.device
        return {
            # AUTO puts a device in brackets while that stands in for a slower one to start.
            "device": used if isinstance(used, str) else ", ".join(name.strip("()") for name in used),
            **({"precision": self._precisions.reaching(ports)} if self._precisions else {}),
        }

    def _property(self, key: str) -> Any:
        return (
            self.compiled.get_property(key)
            if key in self.compiled.get_property("SUPPORTED_PROPERTIES")
            else None
        )

    @cached_property
    def _precisions(self) -> Precisions | None:
        """None on a device that does not show its runtime model."""
        granted = self._property(HINT)
        try:
            return Precisions(
                self.compiled, self.hint if granted is None else granted.get_type_name(), self.products
            )
        except RuntimeError:
            return None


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
