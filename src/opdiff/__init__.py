"""Checks that an operator or a model computes the same on every runtime.

The names in `__all__` are the public API. They load on first use, so that importing opdiff costs nothing.
"""

# Nothing is imported before the program can catch Ctrl-C, not even `typing`.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any

    from opdiff.api import run, run_node
    from opdiff.assertions import assert_same
    from opdiff.core.errors import ToolError, Unsupported, UsageError
    from opdiff.core.graph import Graph, Node
    from opdiff.core.model import Example, Model, Signature, TensorSpec
    from opdiff.core.model_format import Arguments, ModelFormat
    from opdiff.core.plugins import Converter, Option, Runtime, Session
    from opdiff.core.result import Result, Severity, Verdict
    from opdiff.core.semantics import Function, Semantics
    from opdiff.core.target import Target
    from opdiff.diagnose.check import check
    from opdiff.formats.jax.builder import JaxCase, jax_suite
    from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
    from opdiff.formats.tensorflow.builder import ModuleCase, TensorFlowCase, module_suite, tensorflow_suite
    from opdiff.formats.torch.builder import TorchCase, torch_suite
    from opdiff.suites.builder import GraphBuilder
    from opdiff.suites.grid import grid, pairwise
    from opdiff.suites.suite import suite_decorator
    from opdiff.suites.values import ascending, permutation, uniform

UNSUPPORTED_SYSTEM = "it needs Linux or macOS; on Windows, install it in WSL"

_MODULES = {
    "api": ("run", "run_node"),
    "assertions": ("assert_same",),
    "core.errors": ("ToolError", "Unsupported", "UsageError"),
    "core.model": ("Example", "Model", "Signature", "TensorSpec"),
    "core.graph": ("Graph", "Node"),
    "core.model_format": ("Arguments", "ModelFormat"),
    "core.semantics": ("Function", "Semantics"),
    "suites.builder": ("GraphBuilder",),
    "suites.suite": ("suite_decorator",),
    "formats.jax.builder": ("JaxCase", "jax_suite"),
    "formats.torch.builder": ("TorchCase", "torch_suite"),
    "core.plugins": ("Converter", "Option", "Runtime", "Session"),
    "core.result": ("Result", "Severity", "Verdict"),
    "core.target": ("Target",),
    "diagnose.check": ("check",),
    "suites.grid": ("grid", "pairwise"),
    "formats.onnx.builder": ("OnnxCase", "onnx_suite"),
    "formats.tensorflow.builder": ("ModuleCase", "TensorFlowCase", "module_suite", "tensorflow_suite"),
    "suites.values": ("ascending", "permutation", "uniform"),
}

__all__ = [
    "Arguments",
    "Converter",
    "Example",
    "Function",
    "Graph",
    "GraphBuilder",
    "JaxCase",
    "Model",
    "ModelFormat",
    "ModuleCase",
    "Node",
    "OnnxCase",
    "Option",
    "Result",
    "Runtime",
    "Semantics",
    "Session",
    "Severity",
    "Signature",
    "Target",
    "TensorFlowCase",
    "TensorSpec",
    "ToolError",
    "TorchCase",
    "Unsupported",
    "UsageError",
    "Verdict",
    "ascending",
    "assert_same",
    "check",
    "grid",
    "jax_suite",
    "module_suite",
    "onnx_suite",
    "pairwise",
    "permutation",
    "run",
    "run_node",
    "suite_decorator",
    "tensorflow_suite",
    "torch_suite",
    "uniform",
]


def __getattr__(name: str) -> "Any":
    import importlib
    import sys

    for module, names in _MODULES.items():
        if name in names:
            if sys.platform == "win32":
                raise ImportError(f"opdiff cannot run here: {UNSUPPORTED_SYSTEM}")
            return getattr(importlib.import_module(f"opdiff.{module}"), name)
    raise AttributeError(f"module 'opdiff' has no attribute {name!r}")
