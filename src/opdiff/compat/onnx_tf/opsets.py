"""Telling from a file's source which ONNX and which TensorFlow it was written for."""

import ast
from collections.abc import Iterator

from opdiff.frameworks import lazy

tf = lazy("tensorflow")

# The opsets of the ONNX releases that onnx-tensorflow used when it last had each of these.
_LAST_OPSET = 15
_LAST_OPSET_WITH_FRONTEND = 10
_LAST_OPSET_WITH_FIXED_GUARDS = 8
_FIXED_GUARDS = {"legacy_onnx_pre_1_2", "legacy_opset_pre_6"}

GRAPH_MODE_SWITCHES = ("disable_eager_execution", "disable_v2_behavior")


def opset_of(tree: ast.Module, newest: int) -> int:
    """The newest opset that the file can have known. Its guards may name a later one than its imports do."""
    words = _words(tree)
    asked = [opset for opset in _guarded_opsets(tree) if opset <= newest]
    if words & _FIXED_GUARDS and not asked:
        return _LAST_OPSET_WITH_FIXED_GUARDS
    has_frontend = "tensorflow_graph_to_onnx_model" in words
    return max([_LAST_OPSET_WITH_FRONTEND if has_frontend else _LAST_OPSET, *asked])


def imported_modules(tree: ast.Module) -> Iterator[str]:
    """Also the names taken from a module, as any of them may be one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_for_tensorflow_1(tree: ast.Module) -> bool:
    """Whether it uses a name that TensorFlow 2 has only in `compat.v1`."""
    imports = (alias for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names)
    aliases = {alias.asname or alias.name for alias in imports if alias.name == "tensorflow"}
    used = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases
    }
    return any(not hasattr(tf, name) and hasattr(tf.compat.v1, name) for name in used)


def switches_to_graph_mode(tree: ast.Module) -> bool:
    return not _words(tree).isdisjoint(GRAPH_MODE_SWITCHES)


def _words(tree: ast.Module) -> set[str]:
    return {getattr(node, field, "") for node in ast.walk(tree) for field in ("id", "attr")}


def _guarded_opsets(tree: ast.Module) -> Iterator[int]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=guard, args=[ast.Constant(value=int(opset))]):
                if ast.unparse(guard).endswith("legacy_opset_pre_ver"):
                    yield opset
