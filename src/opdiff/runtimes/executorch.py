"""ExecuTorch's runtime."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opdiff.core.errors import ToolError
from opdiff.core.model import Model, Signature
from opdiff.core.plugins import PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.executorch import pte
from opdiff.formats.names import Format
from opdiff.formats.torch import script
from opdiff.formats.torch.values import to_array, to_tensor
from opdiff.frameworks import lazy, threads
from opdiff.runtimes.native_errors import captured_log
from opdiff.runtimes.portable import PortableRuntime

torch = lazy("torch")
runtime = lazy("executorch.runtime")
bindings = lazy("executorch.extension.pybindings.portable_lib")


class ExecuTorch(PortableRuntime):
    packages = ("executorch", "torch")
    extra = "executorch"
    preload = ("torch", "executorch.runtime")
    default_rank = 5
    formats = (Format.PTE,)
    options = (
        Option("portable", "use only its portable kernels (default: XNNPACK)", converts_to=Format.PTE),
        Option("int8", "quantize weights and activations with PT2E", group="mode", converts_to=Format.PTE),
        Option(
            "dynamic-range", "quantize only the weights ahead of time", group="mode", converts_to=Format.PTE
        ),
        PYTHON,
    )
    declines = (
        r"Missing operator|kernel '[^']*' not found|Unhandled dtype|is not registered",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bonly supports?\b",
    )

    def open(self, model: Model, target: Target) -> Session:
        return _Session(model)

    def unoptimized(self, target: Target) -> Target | None:
        return (
            None if "portable" in target.options or target.quantized_mode else target.with_option("portable")
        )

    def script(self, model: Model, target: Target) -> Lines:
        load = f"""
            import torch
            import {", ".join(pte.KERNELS)}
            from executorch.runtime import Runtime
            program = Runtime.get().load_program(Path(source).read_bytes())
            method = program.load_method({model.signature().symbol or pte.FORWARD!r})
        """
        return [load, script.TENSORS, "values = method.execute(tensors)[-len(outputs) :]", script.RESULTS]


@contextmanager
def _with_reason() -> Iterator[None]:
    """Its exceptions hold only a code, and the reason goes to the log."""
    with captured_log() as printed:
        try:
            yield
        except RuntimeError as error:
            log = printed()
            reasons = [
                text
                for file, text in re.findall(r"^\[(\w+)\.\w+:\d+\] (.*)", log, re.M)
                if "cpuinfo" not in file
            ]
            raise ToolError(reasons[0] if reasons else str(error), f"{error}\n{log}") from error


class _Session(Session):
    def __init__(self, model: Model) -> None:
        self._model, self._signature = model, model.signature()
        pte.load_kernels()
        if bindings._threadpool_get_thread_count() != threads():
            bindings._unsafe_reset_threadpool(threads())
        with _with_reason():
            # The method points into both.
            self._data = model.read()
            self._program = runtime.Runtime.get().load_program(self._data)
            self._method = self._program.load_method(self._signature.symbol)
        self._delegates = pte.delegates(model)

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        given = {
            int(spec.tensor.rpartition("_")[2]): to_tensor(inputs[spec.name])
            for spec in self._signature.inputs
        }
        arguments = pte.arguments(self._model, given)
        with _with_reason():
            values = self._method.execute(arguments)
        results = {spec.name: values[int(spec.tensor.rpartition("_")[2])] for spec in self._signature.outputs}
        return {name: to_array(torch.as_tensor(value)) for name, value in results.items()}

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {"delegate": ", ".join(self._delegates) or "none"}
