"""The `case` argument of JAX suites."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from opdiff.core.model import Model
from opdiff.core.model_format import Arguments
from opdiff.core.tensors import Array
from opdiff.formats.eager.builder import EagerCase
from opdiff.formats.names import Format
from opdiff.frameworks import lazy
from opdiff.suites.grid import Grid
from opdiff.suites.suite import Function, Suite, SuiteOptions, suite_decorator

jax = lazy("jax")


class JaxCase(EagerCase):
    """Its inputs and constants are `jax.Array`s. One of 64 bits switches such types on for the case."""

    @staticmethod
    @contextmanager
    def seeded(seed: int) -> Iterator[None]:
        try:
            yield
        finally:
            jax.config.update("jax_enable_x64", False)

    def _tensor(self, array: Array) -> Any:
        if array.dtype != jax.dtypes.canonicalize_dtype(array.dtype):
            jax.config.update("jax_enable_x64", True)
        return jax.numpy.asarray(array)

    def _live(self, function: Any, example: Arguments) -> Model:
        from opdiff.formats.jax import live

        return live.model_of(function, example)


def jax_suite(*grids: Grid, **options: Unpack[SuiteOptions]) -> Callable[[Function], Suite]:
    """Makes a suite of a function that takes a `JaxCase`, and returns arrays or a function of its inputs."""
    return suite_decorator(Format.JAX, grids, options)
