"""ONNX Runtime."""

import ctypes
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core import memo
from opdiff.core.errors import Unsupported, UsageError, unknown
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import PAIRS, PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_array, as_sequence, is_nothing
from opdiff.formats import bits
from opdiff.formats.names import Format
from opdiff.formats.onnx import onnx_model, onnx_opsets, script
from opdiff.frameworks import lazy, threads
from opdiff.runtimes.native_errors import plainly
from opdiff.runtimes.onnxruntime_passes import PASSES
from opdiff.runtimes.portable import PortableRuntime, WithFacts

ort = lazy("onnxruntime")

# The types that NumPy lacks, by their number in ONNX's TensorProto.
NARROW_TYPES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
NARROW_NUMBERS = {name: number for number, name in NARROW_TYPES.items()}
NARROW_TENSOR = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)", re.IGNORECASE)
IR_LIMIT = re.compile(r"max supported IR version: (\d+)")
OPSET_LIMIT = re.compile(r"official support for domain (\S+) is till opset (\d+)")
OPSET = Option("opset", "the opset that tf2onnx converts to (default: 17)", "N", converts_to=Format.ONNX)
CPU = "CPUExecutionProvider"
PRECISE = "session.x64quantprecision"
# What a provider may be left with when it declines the operators between them.
MOVES = re.compile(r"Memcpy\w+|Identity|Cast|Reshape|Transpose|Squeeze|Unsqueeze|Flatten|Shape")
# What ONNX Runtime keeps on the CPU by design, to compute shapes.
ON_SHAPES = re.compile(rf"{MOVES.pattern}|Gather|Slice|Concat")


class OnnxRuntime(PortableRuntime):
    packages = ("onnxruntime", "onnx")
    extra = "onnxruntime"
    preload = ("onnxruntime",)
    preload_on_demand = ("onnx",)
    default_rank = 2
    cost = 0.002
    formats = (Format.ONNX, Format.ORT)
    options = (
        Option("no-opt", "turn graph optimization off"),
        Option("disable", "turn these passes of the optimizer off; join several with +", "NAME"),
        Option("config", "the session's own entries, such as session.x64quantprecision=1", PAIRS),
        OPSET,
        Option("provider", "the execution provider, such as CUDA (default: CPU)", "NAME"),
        Option("provider-options", "the provider's own options, such as device_id=1", PAIRS),
        PYTHON,
    )
    declines = (
        r"NOT_IMPLEMENTED",
        r"is not a registered function/op",
        r"No Op registered for|is not currently registered or supported",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bonly supports?\b",
        r"(?i)does(n't| not) support|Invalid tensor data type [1-9]",
    )

    def load(self, model: Model, target: Target) -> Session:
        """Lowers the model's version stamps to the limits that this release names when it rejects them."""
        changes: list[str] = []
        while True:
            try:
                session = super().load(model, target)
            except Exception as error:
                model, change = _within_limits(model, error)
                if change in changes:
                    raise
                changes.append(change)
            else:
                return WithFacts(session, {"lowered": "; ".join(changes)}) if changes else session

    @plainly()
    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, target)

    def prepared(self, model: Model, target: Target) -> Model:
        """Learns the limits from a model with the same version stamps, since this one may crash it."""
        changes: list[str] = []
        while True:
            try:
                super().load(onnx_model.with_same_stamps(model), target)
            except Exception as error:
                if not (IR_LIMIT.search(str(error)) or OPSET_LIMIT.search(str(error))):
                    return model
                model, change = _within_limits(model, error)
                if change in changes:
                    raise
                changes.append(change)
            else:
                return model

    def script(self, model: Model, target: Target) -> Lines | None:
        if bits.has_packed(model.signature()):
            return None
        wanted = target.options.get("provider", CPU).casefold().removesuffix("executionprovider")
        return [
            f"""
            import onnxruntime as ort
            options = ort.SessionOptions()
            options.intra_op_num_threads = {threads()}
            options.graph_optimization_level = ort.GraphOptimizationLevel.{_level(target)}
            for entry in {target.pairs("config")!r}.items():
                options.add_session_config_entry(*entry)
            available = {{name.casefold(): name for name in ort.get_available_providers()}}
            provider = available[{wanted + "executionprovider"!r}], {target.pairs("provider-options")!r}
            session = ort.InferenceSession(
                source, options, providers=[provider], enable_fallback=0, **{_disabling(target)!r}
            )
            session.disable_fallback()
            """,
            script.feeds(model),
            _call_lines(model.signature()),
            *(_map_lines(spec) for spec in model.signature().outputs if spec.keys),
        ]

    def unoptimized(self, target: Target) -> Target | None:
        return None if "no-opt" in target.options else target.with_option("no-opt")

    def passes(self, target: Target) -> Sequence[str]:
        return (
            () if "no-opt" in target.options else [name for name in PASSES if name not in _disabled(target)]
        )

    def without_passes(self, target: Target, passes: Sequence[str]) -> tuple[Target, str]:
        names = [*_disabled(target), *passes]
        return target.with_option(
            "disable", "+".join(names)
        ), f"InferenceSession(disabled_optimizers={names})"

    def without_saturation(self, model: Model, target: Target) -> tuple[Target, str] | None:
        # Its guide to quantization: without VNNI, x64 adds up two products of uint8 and int8 in 16 bits.
        entries = target.pairs("config")
        if PRECISE in entries or "no-opt" in target.options or not self.shares_model(target):
            return None
        config = ";".join(f"{key}={value}" for key, value in {**entries, PRECISE: "1"}.items())
        return target.with_option("config", config), f"the session's entry {PRECISE}=1"

    def quantizes_activations(self, model: Model, target: Target) -> str:
        # See session.qdq_matmulnbits_accuracy_level in onnxruntime_session_options_config_keys.h.
        fusable = "DequantizeLinear" in model.ops and not {"MatMul", "Gemm"}.isdisjoint(model.ops)
        if model.format not in self.formats or "no-opt" in target.options or not fusable:
            return ""
        return "ONNX Runtime's optimizer makes them MatMulNBits, by default at accuracy level 4"

    def ignored(self, target: Target, facts: Mapping[str, str]) -> Mapping[str, str]:
        """A model that runs partly on the CPU is how providers are used, unless they get none of its work."""
        if "cpu_ops" not in facts:
            return {}
        own, on_cpu = ([*filter(None, facts[key].split(", "))] for key in ("provider_ops", "cpu_ops"))
        if not own:
            return {"provider": f"it ran no node, and the CPU ran {facts['cpu_ops'] or 'none either'}"}
        if all(map(MOVES.fullmatch, own)) and not all(map(ON_SHAPES.fullmatch, on_cpu)):
            return {"provider": f"it only moved data, and the CPU ran {facts['cpu_ops']}"}
        return {}

    def shares_model(self, target: Target) -> bool:
        # A provider's nodes are fused and renamed, so they cannot be traced back to their cases.
        return _is_named(CPU, target.options.get("provider", CPU))


def _within_limits(model: Model, error: Exception) -> tuple[Model, str]:
    if limit := IR_LIMIT.search(str(error)):
        return memo.kept("onnx", onnx_opsets.with_ir_version, model, int(limit[1]))
    if limit := OPSET_LIMIT.search(str(error)):
        return memo.kept("onnx", onnx_opsets.lowered, model, limit[1], int(limit[2]))
    raise error


class _Session(Session):
    def __init__(self, model: Model, target: Target) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads()
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        for entry in target.pairs("config").items():
            options.add_session_config_entry(*entry)
        self.optimized = "no-opt" not in target.options
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _level(target))
        self.provider = provider = _provider(target.options.get("provider", CPU))
        if provider != CPU:
            # Of all the releases' reports on where nodes went, only the profile is in each.
            self.scratch = tempfile.TemporaryDirectory()
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self.scratch.name, "profile"))
        elif "provider-options" in target.options:
            raise UsageError(
                f"target {target}: the CPU provider takes no options; name another with provider="
            )
        providers = [(provider, target.pairs("provider-options"))]
        content = str(model.content) if isinstance(model.content, Path) else model.content
        # With the fallback, a provider's failure would be run again on the CPU, and pass.
        self.session = ort.InferenceSession(
            content, options, providers=providers, enable_fallback=0, **_disabling(target)
        )
        self.session.disable_fallback()
        if provider not in self.session.get_providers():
            raise RuntimeError(f"{provider} did not start")
        self.signature = model.signature()
        self.narrow_outputs = any(NARROW_TENSOR.fullmatch(each.type) for each in self.session.get_outputs())

    @plainly()
    def call(self, entry: str, inputs: Tensors) -> Tensors:
        feeds = {
            spec.tensor: _to_feed(inputs[spec.name], spec.kind, spec.dtype) for spec in self.signature.inputs
        }
        wanted = [spec.tensor for spec in self.signature.outputs]
        if self.narrow_outputs:
            values = self.session.run_with_ort_values(wanted, {n: _to_value(v) for n, v in feeds.items()})
        else:
            values = self.session.run(wanted, feeds)
        return {
            spec.name: _to_matrix(each, spec.keys)
            if spec.keys and isinstance(each, list)
            else _to_array(each)
            for spec, each in zip(self.signature.outputs, values, strict=True)
        }

    def facts(self, signature: Signature) -> Mapping[str, str]:
        facts = {"provider": self.provider, "optimizer": "all" if self.optimized else "none"}
        if self.provider == CPU:
            return facts
        own, on_cpu = (", ".join(sorted(self._ran.get(each, ()))) for each in (self.provider, CPU))
        return {**facts, "provider": ", ".join(self._ran) or "none", "provider_ops": own, "cpu_ops": on_cpu}

    @cached_property
    def _ran(self) -> dict[str, set[str]]:
        """The operators that each provider has run."""
        ran: dict[str, set[str]] = {}
        for event in json.loads(Path(self.session.end_profiling()).read_bytes(), strict=False):
            details = event.get("args", {})
            if details.get("provider"):
                ran.setdefault(details["provider"], set()).add(details["op_name"])
        return ran


def _call_lines(signature: Signature) -> str:
    dtypes = {spec.dtype for spec in (*signature.inputs, *signature.outputs)}
    narrow = {name: number for name, number in NARROW_NUMBERS.items() if name in dtypes}
    if not narrow:
        return "results = dict(zip(outputs, session.run(list(outputs.values()), feeds)))"
    return f"""
        import ctypes
        narrow = {narrow!r}  # Their numbers in TensorProto.
        for tensor, x in feeds.items():
            if number := narrow.get(x.dtype.name):
                feeds[tensor] = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, number)
                ctypes.memmove(feeds[tensor].data_ptr(), x.tobytes(), x.nbytes)
            else:
                feeds[tensor] = ort.OrtValue.ortvalue_from_numpy(x)
        results = {{}}
        for name, value in zip(outputs, session.run_with_ort_values(list(outputs.values()), feeds)):
            if value.element_type() == narrow.get(DTYPES[name]):
                results[name] = x = np.empty(value.shape(), DTYPES[name])
                ctypes.memmove(x.ctypes.data, value.data_ptr(), x.nbytes)
            else:
                results[name] = value.numpy()
    """


def _map_lines(spec: TensorSpec) -> str:
    return f"""
        rows = [[row.get(key, np.nan) for key in {spec.keys!r}] for row in results[{spec.name!r}]]
        results[{spec.name!r}] = np.array(rows, np.float32)
    """


def _to_matrix(maps: Sequence[Mapping[Any, float]], keys: Sequence[int | str]) -> Array:
    """With NaN for a key that is missing."""
    rows = [[row.get(key, np.nan) for key in keys] for row in maps]
    return np.array(rows, np.float32).reshape(len(maps), len(keys))


def _disabled(target: Target) -> list[str]:
    """ONNX Runtime would pass over a name that it does not know."""
    names = [name.strip() for name in target.options.get("disable", "").split("+") if name.strip()]
    known = {name.casefold(): name for name in PASSES} if names else {}
    for name in (each for each in names if each.casefold() not in known):
        raise unknown("optimizer pass", name, PASSES)
    return [known[name.casefold()] for name in names]


def _disabling(target: Target) -> dict[str, list[str]]:
    return {"disabled_optimizers": names} if (names := _disabled(target)) else {}


def _level(target: Target) -> str:
    return "ORT_DISABLE_ALL" if "no-opt" in target.options else "ORT_ENABLE_ALL"


def _is_named(provider: str, wanted: str) -> bool:
    return wanted.casefold() in (provider.casefold(), provider.removesuffix("ExecutionProvider").casefold())


def _provider(wanted: str) -> str:
    available: list[str] = ort.get_available_providers()
    for name in available:
        if _is_named(name, wanted):
            return name
    raise UsageError(f"this ONNX Runtime has no provider {wanted!r}; it has {', '.join(available)}")


def _to_feed(array: Array, kind: str = "tensor", dtype: str = "") -> Any:
    if is_nothing(array):
        return None
    if array.dtype.kind == "O":
        holds_arrays = isinstance(array.flat[0], np.ndarray) if array.size else dtype not in ("", "string")
        if kind == "sequence" or holds_arrays:
            return [_to_feed(item) for item in array]
        return _to_text(array)
    if number := NARROW_NUMBERS.get(bits.name_of(array)):
        return _narrow_value(array, number)
    return np.array(array, order="C")


def _to_text(array: Array) -> Array:
    try:
        return np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError as error:
        raise Unsupported("ONNX Runtime's Python API takes only strings in UTF-8") from error


def _narrow_value(array: Array, number: int) -> Any:
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise Unsupported(f"the Python API of this ONNX Runtime cannot take {NARROW_TYPES[number]}")
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), number)
    if data := bits.to_bytes(array):
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _to_value(feed: Any) -> Any:
    if isinstance(feed, ort.OrtValue):
        return feed
    if not isinstance(feed, np.ndarray) or feed.dtype.kind == "O":
        raise Unsupported("ONNX Runtime's Python API cannot mix strings or sequences with this output type")
    return ort.OrtValue.ortvalue_from_numpy(feed)


def _to_array(value: Any) -> Array:
    if isinstance(value, ort.OrtValue):
        if dtype := NARROW_TYPES.get(value.element_type()):
            shape = value.shape()
            size = bits.byte_count(dtype, shape)
            return bits.from_bytes(ctypes.string_at(value.data_ptr(), size) if size else b"", dtype, shape)
        value = value.numpy()
    if isinstance(value, list):
        return as_sequence([_to_array(item) for item in value])
    if isinstance(value, dict):
        # A map from classes to scores, of which only the scores can differ.
        return np.array([value[key] for key in sorted(value)], np.float32)
    return as_array(value).copy()
