"""The cases in a file of onnx-tensorflow's tests: one for each test method, which decides for itself."""

import argparse
import ast
import importlib.util
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from opdiff.compat.onnx_tf import opsets
from opdiff.compat.onnx_tf.backend import Refusal
from opdiff.compat.unittests import (
    Method,
    methods_in,
    run_main_block,
    seed_numpy_and_python,
    selected,
    syntax_of,
)
from opdiff.core.case import CaseInfo, RunModel, ScriptCase, Source
from opdiff.core.errors import UsageError
from opdiff.formats.names import Format
from opdiff.frameworks import lazy
from opdiff.suites.files import run_file

if TYPE_CHECKING:
    from opdiff.compat.onnx_tf.environment import Environment

onnx = lazy("onnx")

# Its two main files are backend/test_node.py and frontend/test_node.py.
_TELLING_FOLDERS = ("backend", "frontend")


def load(source: Source) -> Iterator[ScriptCase]:
    path = Path(source.location)
    if importlib.util.find_spec("onnx") is None:
        raise UsageError(f"{path} needs ONNX: pip install 'opdiff[onnxruntime]'")
    tree, newest = syntax_of(path), onnx.defs.onnx_opset_version()
    asked, names = _parse(path, source.arguments, newest)
    latest = opsets.opset_of(tree, newest)
    # A file may register its tests only below the last opset that it names.
    for opset in [asked] if asked else [latest, latest - 1]:
        environment, methods = _run(path, tree, opset)
        if methods:
            break
    else:
        raise UsageError(
            f"{path} defines no test at opset {asked or latest}; choose another with -- --opset=N"
        )
    folder = path.resolve().parent.name
    suite = f"{folder}/{path.stem}" if folder in _TELLING_FOLDERS else path.stem
    ops = _ops_by_function(tree)
    for method in selected(methods, names):
        info = CaseInfo(
            f"{suite}/{method}", suite, (Format.ONNX,), ops.get(method.name, ()), {"opset": str(opset)}
        )
        yield ScriptCase(info, partial(_script, environment, method))


def _parse(path: Path, arguments: Sequence[str], newest: int) -> tuple[int | None, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--opset", type=int)
    try:
        given, names = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(f"{path}: {error}") from error
    if flag := next((word for word in names if word.startswith("-")), None):
        raise UsageError(f"{path}: unknown flag {flag!r}; the only one is --opset")
    if given.opset is not None and not 1 <= given.opset <= newest:
        raise UsageError(f"{path}: --opset must be from 1 to {newest}")
    return given.opset, names


def _run(path: Path, tree: ast.Module, opset: int) -> tuple["Environment", list[Method]]:
    from opdiff.compat.onnx_tf.environment import Environment

    environment = Environment(path, tree, opset)
    with environment.active():
        # A table of tests draws its inputs as the file loads.
        seed_numpy_and_python(0)
        module = run_file(path)
        run_main_block(module)
    return environment, list(methods_in(module))


def _script(environment: "Environment", method: Method, run: RunModel) -> None:
    seed_numpy_and_python(zlib.crc32(str(method).encode()))
    try:
        with environment.active(run):
            method.run()
    except Refusal as refusal:
        raise refusal.uncaught() from None


def _ops_by_function(tree: ast.Module) -> dict[str, tuple[str, ...]]:
    """The operators that each function names in its calls of `make_node`."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return {function.name: tuple(dict.fromkeys(_ops_made_in(function))) for function in functions}


def _ops_made_in(function: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Call(func=maker, args=[ast.Constant(value=str(op)), *_]):
                if ast.unparse(maker).endswith("make_node"):
                    yield op
