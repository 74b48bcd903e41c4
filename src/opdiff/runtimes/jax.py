"""JAX without `jit`, which is the reference, and with it."""

import numpy as np

from opdiff.core.model import Model
from opdiff.core.plugins import PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.jax import script
from opdiff.formats.names import Format
from opdiff.frameworks import lazy
from opdiff.runtimes.portable import PortableRuntime

jax = lazy("jax")


class Jax(PortableRuntime):
    packages = ("jax", "jaxlib", "cloudpickle")
    released_with = ("jaxlib",)
    extra = "jax"
    preload = ("jax", "opdiff.formats.jax.tracing")
    formats = (Format.JAX,)
    options = (
        Option("jit", "compile the whole function with XLA (default: one primitive at a time)"),
        PYTHON,
    )
    declines = (
        r"Tracer\w+ConversionError|ConcretizationTypeError|NonConcreteBooleanIndexError|NotImplementedError",
    )

    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, "jit" in target.options)

    def unoptimized(self, target: Target) -> Target | None:
        return target.without("jit") if "jit" in target.options else None

    def script(self, model: Model, target: Target) -> Lines:
        function = "jax.jit(function)" if "jit" in target.options else "function"
        call = f"{function}(*(jax.numpy.asarray(arrays[name]) for name in inputs))"
        return [script.MAKE, f"results = dict(zip(outputs, map(np.asarray, {call})))"]


class _Session(Session):
    def __init__(self, model: Model, compiled: bool) -> None:
        from opdiff.formats.jax.live import Flat

        self._signature, self._flat = model.signature(), Flat(model)
        self._compiled = jax.jit(self._flat) if compiled else None

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        from opdiff.formats.jax.live import run

        arrays = [inputs[spec.name] for spec in self._signature.inputs]
        with self._flat:
            results = run(self._compiled or self._flat, arrays)
        return {
            spec.name: np.asarray(each) for spec, each in zip(self._signature.outputs, results, strict=True)
        }
