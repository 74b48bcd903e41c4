"""What an onnx-tensorflow test file finds around it while it runs, and no other code does."""

import ast
import builtins
import collections
import collections.abc
import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from packaging.version import Version

from opdiff.compat.importing import attribute_set, module_of, provided
from opdiff.compat.onnx_tf import opsets
from opdiff.compat.onnx_tf.backend import Backend
from opdiff.compat.onnx_tf.frontend import graph_to_onnx
from opdiff.compat.onnx_tf.pooling import py_pool
from opdiff.core.case import RunModel
from opdiff.frameworks import lazy

tf = lazy("tensorflow")
eager_context = lazy("tensorflow.python.eager.context")

_INSTALLED_OPSET = onnx.defs.onnx_opset_version
_REMOVED_NAMES: dict[ModuleType, dict[str, object]] = {
    np: {
        **dict.fromkeys(("Inf", "Infinity", "PINF", "infty"), np.inf),
        **dict.fromkeys(("NaN", "NAN"), np.nan),
        **{kind.__name__: kind for kind in (int, float, complex, object, str)},
        "NINF": -np.inf,
        "float_": np.float64,
        "string_": np.bytes_,
        "product": np.prod,
        "chararray": np.char.chararray,
    },
    collections: {name: getattr(collections.abc, name) for name in ("Iterable", "Mapping", "Sequence")},
}


class Environment:
    def __init__(self, path: Path, tree: ast.Module, opset: int) -> None:
        self._file = str(path.resolve())
        self._opset = opset
        self._backend = Backend(opset, self._present_day)
        self._modules = self._adapters()
        _import_frameworks(tree)
        self._tensorflow_1 = opsets.is_for_tensorflow_1(tree)
        self._graph_mode = self._tensorflow_1 or opsets.switches_to_graph_mode(tree)

    @contextmanager
    def active(self, target: RunModel | None = None) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(provided(self._modules))
            undo.enter_context(attribute_set(onnx.defs, "onnx_opset_version", lambda: self._opset))
            for module, names in _REMOVED_NAMES.items():
                for name in names.keys() - vars(module).keys():
                    undo.enter_context(attribute_set(module, name, names[name]))
            if self._tensorflow_1:
                importer = partial(self._import_with_tensorflow_1, builtins.__import__)
                undo.enter_context(attribute_set(builtins, "__import__", importer))
            if self._graph_mode:
                _use_graph_mode(undo)
            undo.callback(setattr, self._backend, "target", None)
            self._backend.target = target
            yield

    @contextmanager
    def _present_day(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(attribute_set(onnx.defs, "onnx_opset_version", _INSTALLED_OPSET))
            if self._graph_mode:
                undo.enter_context(eager_context.eager_mode())
            yield

    def _import_with_tensorflow_1(
        self, real: Any, name: str, globals: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Only the file itself gets the old API. A library that it imports would keep it for good."""
        if name == "tensorflow" and globals and globals.get("__file__") == self._file:
            return tf.compat.v1
        return real(name, globals, *args, **kwargs)

    def _to_onnx(self, *args: Any, **kwargs: Any) -> Any:
        with self._present_day():
            return graph_to_onnx(self._opset, *args, **kwargs)

    def _adapters(self) -> dict[str, ModuleType]:
        calls = ("run_node", "prepare", "run_model", "onnx_graph_to_tensorflow_rep", "supports_device")
        members: dict[str, dict[str, Any]] = {
            "onnx_tf": {},
            "onnx_tf.backend": {name: getattr(self._backend, name) for name in calls}
            | {"TensorflowBackend": self._backend},
            "onnx_tf.frontend": {"tensorflow_graph_to_onnx_model": self._to_onnx},
            "onnx_tf.common": {"supports_device": self._backend.supports_device, "IS_PYTHON3": True},
            "onnx_tf.common.legacy": _guards(self._opset),
            "onnx_tf.common.pooling_helper": {"py_pool": py_pool},
            # It was discontinued, and does not import beside a current TensorFlow.
            "tensorflow_addons": {},
            "tensorflow_addons.seq2seq": {"hardmax": _hardmax},
        }
        return {name: module_of(name, **each) for name, each in members.items()}


def _use_graph_mode(undo: ExitStack) -> None:
    """TensorFlow's own switches would hold for the whole process, so they do nothing meanwhile."""
    undo.enter_context(eager_context.graph_mode())
    undo.callback(tf.compat.v1.reset_default_graph)
    for module in (tf.compat.v1, importlib.import_module("tensorflow.compat.v1")):
        for switch in opsets.GRAPH_MODE_SWITCHES:
            undo.enter_context(attribute_set(module, switch, lambda: None))


def _import_frameworks(tree: ast.Module) -> None:
    """They must not see the old opset as they load. ONNX's own cases also reseed NumPy, the first time."""
    for name in opsets.imported_modules(tree):
        if name.partition(".")[0] in ("onnx", "tensorflow"):
            with suppress(ImportError):
                importlib.import_module(name)


def _guards(opset: int) -> dict[str, Any]:
    """They answer for the newest release of ONNX that had no later opset."""
    releases = [Version(row[0]).release for row in onnx.helper.VERSION_TABLE if row[2] <= opset]
    release = (*max(releases), 0)[:3]
    return {
        "get_onnx_version": lambda: release,
        "legacy_onnx_pre_ver": lambda major=0, minor=0, patch=0: release < (major, minor, patch),
        "legacy_opset_pre_ver": lambda version: opset < version,
        "legacy_onnx_pre_1_2": lambda: release < (1, 2),
        "legacy_opset_pre_6": lambda: opset < 6,
    }


def _hardmax(logits: Any, name: str | None = None) -> Any:
    values = np.asarray(logits)
    return (values.argmax(-1, keepdims=True) == np.arange(values.shape[-1])).astype(values.dtype)
