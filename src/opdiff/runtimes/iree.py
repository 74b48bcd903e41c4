"""IREE's runtime, on the CPU."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import PYTHON, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors
from opdiff.formats.names import Format
from opdiff.frameworks import lazy, threads
from opdiff.runtimes import bits
from opdiff.runtimes.native_errors import plainly
from opdiff.runtimes.portable import PortableRuntime

runtime = lazy("iree.runtime")

# An element type is its kind in the top byte and its width in bits in the lowest (hal/buffer_view.h).
SIGNLESS, BOOLEAN = 0x10, 0x13
ELEMENT_TYPES = {
    "bool": BOOLEAN << 24 | 8,
    "bfloat16": 0x22 << 24 | 16,
    "float8_e5m2": 0x24 << 24 | 8,
    "float8_e4m3fn": 0x25 << 24 | 8,
    "float8_e5m2fnuz": 0x26 << 24 | 8,
    "float8_e4m3fnuz": 0x27 << 24 | 8,
    "float8_e8m0fnu": 0x28 << 24 | 8,
    **{f"float{width}": 0x21 << 24 | width for width in (16, 32, 64)},
    **{f"complex{width}": 0x23 << 24 | width for width in (64, 128)},
    **{f"int{width}": 0x11 << 24 | width for width in (2, 4, 8, 16, 32, 64)},
    **{f"uint{width}": 0x12 << 24 | width for width in (2, 4, 8, 16, 32, 64)},
}
DTYPES = {number: name for name, number in ELEMENT_TYPES.items()}
COMPILATION_OPTIONS = (
    Option(
        "vmvx",
        "compile for the portable VMVX back end (default: LLVM CPU)",
        group="back end",
        converts_to=Format.VMFB,
    ),
    Option(
        "cpu",
        "the processor that LLVM compiles for (default: host)",
        "NAME",
        group="back end",
        converts_to=Format.VMFB,
    ),
)


class Iree(PortableRuntime):
    packages = ("iree-base-runtime",)
    extra = "iree"
    preload = ("iree.runtime",)
    default_rank = 3
    formats = (Format.VMFB,)
    several_entries = True
    keeps_state = True
    options = (
        *COMPILATION_OPTIONS,
        PYTHON,
    )
    declines = (r"\bUNIMPLEMENTED\b",)

    @plainly()
    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, target)


@cache
def _instance() -> Any:
    return runtime.VmInstance()


@cache
def _device() -> Any:
    return runtime.get_device("local-sync" if threads() == 1 else "local-task")


class _Session(Session):
    def __init__(self, model: Model, target: Target) -> None:
        self.model = model
        self.backend = "vmvx" if "vmvx" in target.options else "llvm-cpu"
        self.module = runtime.VmModule.copy_buffer(_instance(), model.read())
        hal = runtime.create_hal_module(_instance(), _device())
        self.context = runtime.VmContext(_instance(), modules=[hal, self.module])

    @plainly()
    def call(self, entry: str, inputs: Tensors) -> Tensors:
        signature = self.model.signature(entry)
        arguments = runtime.VmVariantList(len(signature.inputs))
        for spec in signature.inputs:
            arguments.push_ref(_to_view(inputs[spec.name]).ref)
        results = runtime.VmVariantList(len(signature.outputs))
        self.context.invoke(self.module.lookup_function(signature.symbol), arguments, results)
        return {
            spec.name: _to_array(results.get_as_object(index, runtime.HalBufferView), spec)
            for index, spec in enumerate(signature.outputs[: len(results)])
        }

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {"backend": self.backend}


def _to_view(array: Array) -> Any:
    dtype = bits.name_of(array)
    if dtype not in ELEMENT_TYPES:
        raise Unsupported(f"IREE's runtime has no {'string' if dtype == 'object' else dtype} tensors")
    buffer = _device().allocator.allocate_buffer_copy(
        memory_type=runtime.MemoryType.DEVICE_LOCAL,
        allowed_usage=runtime.BufferUsage.DEFAULT,
        device=_device(),
        buffer=np.frombuffer(bits.to_bytes(array), np.uint8),
    )
    return runtime.HalBufferView(buffer, list(array.shape), ELEMENT_TYPES[dtype])


def _to_array(view: Any, spec: TensorSpec) -> Array:
    dtype, shape = _dtype(int(view.element_type), spec), tuple(view.shape)
    size = bits.byte_count(dtype, shape)
    data = view.map().asarray([size], np.dtype(np.uint8)).tobytes() if size else b""
    return bits.from_bytes(data, dtype, shape)


def _dtype(element_type: int, spec: TensorSpec) -> str:
    """An integer is read as the integer or boolean of that width that the model declares.

    Compiled code knows no signs: a result has one only if it is an input handed back, as by a cast.
    """
    declared, width = ELEMENT_TYPES.get(spec.dtype, 0), element_type & 0xFF
    if element_type >> 28 == declared >> 28 == 1 and declared & 0xFF == width:
        return spec.dtype
    return f"int{width}" if element_type >> 24 == SIGNLESS else DTYPES[element_type]
