"""The middle layers know no format, no tool and no operator. lint-imports checks only what they import."""

import ast
import re
from pathlib import Path

import onnx
import pytest
from ai_edge_litert.schema_py_generated import BuiltinOperator

import opdiff
from opdiff.core import entry_points

ROOT = Path(opdiff.__file__).parent
MIDDLE = [
    path for layer in ("core", "judge", "engine", "diagnose") for path in sorted((ROOT / layer).rglob("*.py"))
]
# These tools' names are ordinary words too.
WORDS = {"command", "freeze"}
TOOLS = {name for group in entry_points.table() for name in entry_points.names(group, built_in=True)} - WORDS
NAMES = re.compile(
    # So short a name is also the end of many words.
    "|".join(
        [
            *map(re.escape, TOOLS - {"ort", "pte"}),
            "(?<![a-z])(?:ort|pte)(?![a-z])",
            "keras",
            "saved_model",
            "xnnpack",
            "grappler",
        ]
    ),
    re.IGNORECASE,
)
OPERATORS = {schema.name for schema in onnx.defs.get_all_schemas()} | set(
    filter(str.isupper, vars(BuiltinOperator))
)


def named_in(text):
    """In names and in texts. A comment or a docstring may cite a source, such as TOSA's tables."""
    tree = ast.parse(text)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield from NAMES.findall(node.value)
            yield from OPERATORS.intersection([node.value])
        for field in ("id", "attr", "name", "module", "arg"):
            if isinstance(value := getattr(node, field, None), str):
                yield from NAMES.findall(value)


@pytest.mark.parametrize(
    "line",
    [
        'model.format == "onnx"',
        "Format.SAVED_MODEL",
        "from a import tflite_model",
        'op == "Conv"',
        "Format.ORT",
        'Target("iree")',
    ],
)
def test_such_a_name_is_found(line):
    assert list(named_in(line))


def test_the_middle_layers_name_none():
    assert len(MIDDLE) > 50
    found = {str(path.relative_to(ROOT)): set(named_in(path.read_text())) for path in MIDDLE}
    assert {path: names for path, names in found.items() if names} == {}
