"""The `case` argument of PyTorch suites."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from opdiff.core.model import Model
from opdiff.core.model_format import Arguments
from opdiff.core.tensors import Array
from opdiff.formats.eager.builder import EagerCase
from opdiff.formats.names import Format
from opdiff.formats.torch.values import settle, to_tensor
from opdiff.frameworks import lazy
from opdiff.suites.grid import Grid
from opdiff.suites.suite import Function, Suite, SuiteOptions, suite_decorator

torch = lazy("torch")


class TorchCase(EagerCase):
    """Its inputs and constants are `torch.Tensor`s."""

    @staticmethod
    @contextmanager
    def seeded(seed: int) -> Iterator[None]:
        settle()
        torch.manual_seed(seed)
        yield

    def _tensor(self, array: Array) -> Any:
        return to_tensor(array)

    @contextmanager
    def _watching(self) -> Iterator[list[str]]:
        made: list[str] = []
        register = torch.nn.modules.module.register_module_parameter_registration_hook
        with register(lambda module, *_: made.append(type(module).__name__)):
            yield made

    def _live(self, function: Any, example: Arguments) -> Model:
        from opdiff.formats.torch import live

        return live.model_of(function, example)


def torch_suite(*grids: Grid, **options: Unpack[SuiteOptions]) -> Callable[[Function], Suite]:
    """Makes a suite of a function that takes a `TorchCase`, and returns tensors or a module of its inputs."""
    return suite_decorator(Format.TORCH, grids, options)
