"""IREE's runtime, on the CPU."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors
from opdiff.formats import bits
from opdiff.formats.names import Format
from opdiff.frameworks import lazy, threads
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
    released_with = ("iree-base-compiler",)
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

    def script(self, model: Model, target: Target) -> Lines | None:
        if bits.has_packed(model.signature()):
            return None
        signature = model.signature()
        types = {
            spec.dtype: ELEMENT_TYPES.get(spec.dtype) for spec in (*signature.inputs, *signature.outputs)
        }
        return f"""
            import iree.runtime as runtime
            types = {types!r}  # From hal/buffer_view.h.
            instance, device = runtime.VmInstance(), runtime.get_device({_driver()!r})
            module = runtime.VmModule.copy_buffer(instance, Path(source).read_bytes())
            context = runtime.VmContext(instance, [runtime.create_hal_module(instance, device), module])
            fed, given = runtime.VmVariantList(len(inputs)), runtime.VmVariantList(len(outputs))
            for name in inputs:
                memory = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT
                data = np.frombuffer(arrays[name].tobytes(), np.uint8)
                buffer = device.allocator.allocate_buffer_copy(*memory, device, data)
                fed.push_ref(runtime.HalBufferView(buffer, arrays[name].shape, types[DTYPES[name]]).ref)
            context.invoke(module.lookup_function({signature.symbol or "main"!r}), fed, given)
            results = {{}}
            for at, name in enumerate(outputs):
                view, dtype = given.get_as_object(at, runtime.HalBufferView), DTYPES[name]
                found, declared = int(view.element_type), types[dtype]
                # Compiled code knows no signs, so integers need only have the declared width.
                alike = found >> 28 == declared >> 28 == 1 and found & 0xFF == declared & 0xFF
                if found != declared and not alike:
                    sys.exit(f"REPRODUCED: {{name}}: expected dtype {{dtype}}, got element type {{found:#x}}")
                size = int(np.prod(view.shape)) * np.dtype(dtype).itemsize
                data = view.map().asarray([size], np.dtype(np.uint8)).tobytes() if size else b""
                results[name] = np.frombuffer(data, dtype).reshape(view.shape)
        """

    @plainly()
    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, target)


@cache
def _instance() -> Any:
    return runtime.VmInstance()


def _driver() -> str:
    return "local-sync" if threads() == 1 else "local-task"


@cache
def _device() -> Any:
    return runtime.get_device(_driver())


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
