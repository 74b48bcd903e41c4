"""The modules that a test file imports, under LiteRT's names and TensorFlow's."""

import copy
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from opdiff.compat.importing import attribute_set, module_of, provided
from opdiff.compat.litert import data
from opdiff.compat.litert.building import freeze_graph
from opdiff.compat.litert.options import ExtraConvertOptions, Options, ZipOfTests
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

MakeTests = Callable[[Options], object]

_REGISTRY = "__make_test_functions__"
_LEGACY_KERAS = "tf_keras.api._v1.keras.__internal__.legacy"


def register_make_test_function(name: str | None = None) -> Callable[[MakeTests], MakeTests]:
    def register(function: MakeTests) -> MakeTests:
        _running_module().setdefault(_REGISTRY, {})[name or function.__name__] = function
        return function

    if not isinstance(name, str | None):
        raise TypeError("write @register_make_test_function() with its parentheses")
    return register


def _running_module() -> dict[str, Any]:
    """Each file has its own registry, so that importing another test file does not bring its tests along."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals if frame else {}


def registered_in(module: ModuleType) -> Mapping[str, MakeTests]:
    return dict(vars(module).get(_REGISTRY, {}))


def make_zip_of_tests(
    options: Options,
    test_parameters: Sequence[Mapping[str, Any]],
    make_graph: Callable[..., Any],
    make_test_inputs: Callable[..., Any],
    extra_convert_options: ExtraConvertOptions | None = None,
    use_frozen_graph: bool = False,
    expected_tf_failures: int = 0,
) -> None:
    """Writes no zip. Variables are always frozen, whatever `use_frozen_graph` says."""
    extra = copy.copy(extra_convert_options) or ExtraConvertOptions()
    options.receive(
        ZipOfTests(
            copy.copy(options), test_parameters, make_graph, make_test_inputs, extra, expected_tf_failures
        )
    )


def _lite_member(name: str) -> Any:
    home = "ai_edge_litert.interpreter" if name == "Interpreter" else "tensorflow.lite.python.lite"
    return getattr(lazy(home), name)


@cache
def _modules(folder: Path) -> Mapping[str, ModuleType]:
    utilities = module_of(
        "zip_test_utils",
        ExtraConvertOptions=ExtraConvertOptions,
        MAP_TF_TO_NUMPY_TYPE=data.numpy_types(),
        RANDOM_SEED=data.RANDOM_SEED,
        create_scalar_data=data.create_scalar_data,
        create_tensor_data=data.create_tensor_data,
        freeze_graph=freeze_graph,
        make_zip_of_tests=make_zip_of_tests,
        register_make_test_function=register_make_test_function,
    )
    modules = {name: module_of(name) for name in ("tflite", "tflite.python")}
    modules["tflite.python.lite"] = module_of("lite", __getattr__=_lite_member)
    for package in ("tflite.testing", "tensorflow.lite.testing"):
        modules[package] = module_of(package)
        modules[f"{package}.zip_test_utils"] = utilities
        modules[f"{package}.op_tests"] = module_of(f"{package}.op_tests", __path__=[str(folder)])
    return modules


@contextmanager
def harness(folder: Path) -> Iterator[None]:
    """The surroundings in which the code of a test file in `folder` runs."""
    # The first import by these names, which tf-keras would make within a case, rebinds their members.
    importlib.import_module("tensorflow.compat.v1")
    importlib.import_module("tensorflow.compat.v2")
    with (
        provided(_modules(folder)),
        # Keras 3 has neither; the switch that TensorFlow offers would hold for the whole process.
        attribute_set(tf.compat.v1.nn, "rnn_cell", lazy(f"{_LEGACY_KERAS}.rnn_cell")),
        attribute_set(tf.compat.v1, "layers", lazy(f"{_LEGACY_KERAS}.layers")),
    ):
        yield
