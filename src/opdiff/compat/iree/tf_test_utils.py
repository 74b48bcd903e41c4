"""Stands in for `iree.tf.support.tf_test_utils`."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import platformdirs
import tensorflow as tf

from opdiff.compat.iree import tf_utils
from opdiff.compat.iree.specs import UnitTestSpec, unit_test_specs_from_args, unit_test_specs_from_signatures
from opdiff.compat.iree.tracing import Modules, TracedModule

__all__ = [
    "DEFAULT_INPUT_GENERATOR",
    "Modules",
    "TestModule",
    "TracedModuleTestCase",
    "UnitTestSpec",
    "compile_tf_module",
    "compile_tf_signature_def_saved_model",
    "tf_function_unit_test",
    "unit_test_specs_from_args",
    "unit_test_specs_from_signatures",
]

DEFAULT_INPUT_GENERATOR = tf_utils.uniform


def compile_tf_module(
    module_class: Callable[[], Any],
    exported_names: Sequence[str] = (),
    relative_artifacts_dir: str | None = None,
) -> Modules:
    return Modules(module_class, module_class, exported_names)


def compile_tf_signature_def_saved_model(
    saved_model_dir: str,
    saved_model_tags: Collection[str],
    module_name: str,
    exported_name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> Modules:
    def construct() -> Any:
        module = tf.Module()
        module.restored = tf.saved_model.load(str(saved_model_dir), tags=saved_model_tags or None)
        signature = module.restored.signatures[exported_name]
        setattr(module, exported_name, _as_function(signature, input_names, output_names))
        return module

    return Modules((saved_model_dir, exported_name), construct, [exported_name])


def _as_function(signature: Any, input_names: Sequence[str], output_names: Sequence[str]) -> Any:
    """The harness gives the names only to TFLite, as tensor names, so they need not be the signature's."""
    specs = signature.structured_input_signature[1]
    inputs = list(input_names) if set(input_names) == set(specs) else list(specs)
    outputs = signature.structured_outputs
    wanted = output_names if output_names and set(output_names) <= set(outputs) else list(outputs)

    def function(*tensors: Any) -> dict[str, Any]:
        results = signature(**dict(zip(inputs, tensors, strict=True)))
        return {name: results[name] for name in wanted}

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return tf.function(function, input_signature=[specs[name] for name in inputs], autograph=False)


def _setup_artifacts_dir(relative_artifacts_dir: str) -> str:
    """Files ask for it to have somewhere to download to."""
    folder = Path(platformdirs.user_cache_dir("opdiff"), "iree-files", relative_artifacts_dir)
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


@dataclass(frozen=True, slots=True)
class _UnitTest:
    arguments: Callable[[], Sequence[Any]]
    rtol: float | None
    atol: float | None


def tf_function_unit_test(
    input_generator: tf_utils.InputGeneratorType | None = None,
    input_args: Sequence[Any] | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    name: str | None = None,
    static_signature: Sequence[Any] | None = None,
    **tf_function_kwargs: Any,
) -> Callable[[Callable[..., Any]], Any]:
    """Like `tf.function`, and marks the function for `generate_unit_tests`."""
    if input_generator is not None and input_args is not None:
        raise ValueError("give input_generator or input_args, not both")

    def arguments() -> Any:
        if input_args is not None:
            return input_args
        signature = static_signature or tf_function_kwargs.get("input_signature") or ()
        return tf_utils.generate_inputs(signature, input_generator or DEFAULT_INPUT_GENERATOR)

    def decorate(python_function: Callable[..., Any]) -> Any:
        function = tf.function(python_function, **tf_function_kwargs)
        function.__name__ = name or function.__name__
        function.unit_test = _UnitTest(arguments, rtol, atol)
        return function

    return decorate


class TestModule(tf.Module):  # type: ignore[misc]
    @classmethod
    def get_tf_function_unit_tests(cls) -> list[str]:
        module_class: type = cls
        return list(_unit_tests(module_class))


@cache
def _unit_tests(module_class: type) -> dict[str, _UnitTest]:
    """Some are made by `__init__`, so only an instance has them all."""
    instance = module_class()
    owners = [*reversed(module_class.__mro__), instance]
    members = {name: member for owner in owners for name, member in vars(owner).items()}
    marks = {name: getattr(member, "unit_test", None) for name, member in members.items()}
    if tests := {name: mark for name, mark in marks.items() if isinstance(mark, _UnitTest)}:
        return tests
    raise ValueError(f"{module_class.__name__} has no tf_function_unit_test")


class TracedModuleTestCase(tf.test.TestCase):  # type: ignore[misc]
    @classmethod
    def generate_unit_tests(cls, module_class: type) -> None:
        for name, test in _unit_tests(module_class).items():
            if hasattr(cls, f"test_{name}"):
                raise ValueError(f"{cls.__name__} already has a test_{name}")
            setattr(cls, f"test_{name}", _test_method(partial(_call_once, name, test)))

    def compare_backends(self, trace_function: Callable[[TracedModule], object], modules: Modules) -> None:
        """Only records. The engine compares, once the whole test is known."""
        module = TracedModule(modules)
        tf_utils.set_random_seed()
        trace_function(module)


def _call_once(name: str, test: _UnitTest, module: TracedModule) -> None:
    getattr(module, name)(*test.arguments(), rtol=test.rtol, atol=test.atol)


def _test_method(trace_function: Callable[[TracedModule], None]) -> Callable[[Any], None]:
    def test(self: Any) -> None:
        self.compare_backends(trace_function, self._modules)

    return test
