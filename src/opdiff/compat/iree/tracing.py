"""Recording the calls that a test makes on a module, and turning them into a program."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import tensorflow as tf

from opdiff.compat.iree.tf_utils import convert_to_numpy, set_random_seed
from opdiff.core.case import Program
from opdiff.core.expectation import Tolerance
from opdiff.formats.tensorflow import saved_model

HARNESS_TOLERANCE = Tolerance(rtol=1e-5, atol=1e-5)


@dataclass(frozen=True, slots=True)
class Modules:
    """What the harness would have compiled. Here nothing is built until a test calls a function.

    Two are equal if their `origin` is.
    """

    origin: object
    construct: Callable[[], Any] = field(compare=False)
    exported_names: Sequence[str] = field(default=(), compare=False)

    @property
    def ref_module(self) -> "TracedModule":
        return TracedModule(self)

    def fresh_instance(self) -> Any:
        if keras := sys.modules.get("tf_keras"):
            # Layers are numbered per process, and their names end up in the graph.
            keras.backend.reset_uids()
        set_random_seed()
        instance = self.construct()
        # A layer draws its weights when it is first called.
        set_random_seed()
        return instance


class TracedModule:
    """What a trace function is handed: the module's functions, answered by TensorFlow and recorded."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._trace = _CURRENT.get()
        self._instance = self._trace.instance_of(modules)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        exported = self._modules.exported_names
        if exported and name not in exported:
            raise AttributeError(f"{name!r} is not among the module's exported names")
        if not isinstance(getattr(self._instance, name), tf.types.experimental.PolymorphicFunction):
            raise AttributeError(f"the module's {name!r} is not a tf.function")
        return partial(self._trace.call, name)


class Trace:
    """The calls of one test. State carries over from each to the next."""

    def __init__(self) -> None:
        self._modules: Modules | None = None
        self._instance: Any = None
        self._calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []
        self._tolerances: list[Tolerance | None] = []

    def instance_of(self, modules: Modules) -> Any:
        if self._modules is None:
            self._modules, self._instance = modules, modules.fresh_instance()
        elif modules != self._modules:
            raise ValueError("one test cannot call two modules")
        return self._instance

    def call(
        self, name: str, /, *args: Any, rtol: float | None = None, atol: float | None = None, **kwargs: Any
    ) -> Any:
        # The test may change its arrays afterwards, and TensorFlow may share their memory.
        args, kwargs = convert_to_numpy((args, kwargs))
        results = getattr(self._instance, name)(*args, **kwargs)
        self._calls.append((name, args, kwargs))
        given = {key: value for key, value in (("rtol", rtol), ("atol", atol)) if value is not None}
        self._tolerances.append(replace(HARNESS_TOLERANCE, **given) if given else None)
        return convert_to_numpy(results)

    def program(self) -> Program:
        if self._modules is None or not self._calls:
            raise ValueError("the test calls no function of a compiled module")
        model, calls = saved_model.from_module(self._instance, self._calls)
        if model.stateful:
            # Recording has moved the state on, and each target must start where the test did.
            model, calls = saved_model.from_module(self._modules.fresh_instance(), self._calls)
        tolerant = (replace(call, tolerance=each) for call, each in zip(calls, self._tolerances, strict=True))
        return Program(model, tuple(tolerant))


_CURRENT: ContextVar[Trace] = ContextVar("trace")


@contextmanager
def recording() -> Iterator[Trace]:
    trace = Trace()
    token = _CURRENT.set(trace)
    try:
        yield trace
    finally:
        _CURRENT.reset(token)
