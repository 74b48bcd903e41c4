"""The dtypes that ONNX's schemas allow each operator.

They are stored, so that listing need not import onnx, and so that the cases do not depend on its
release. `python -m opdiff.catalog.onnx.schemas` writes them again.
"""

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path

from opdiff.formats.onnx.builder import DEFAULT_OPSET
from opdiff.frameworks import lazy

onnx = lazy("onnx")

FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
EVERY_DTYPE = (*FLOATS, *INTEGERS, "bool", "string")

_TYPED_BY_OUTPUT = ("Where", "ConstantOfShape")
_PATH = Path(__file__).with_suffix(".tsv")
_ONNX_NAMES = {"float32": "float", "float64": "double"}


@functools.cache
def stored() -> Mapping[str, tuple[int, list[str]]]:
    """For each operator, the default opset or the first later one to have it, and its data's dtypes there."""
    rows = (line.split("\t") for line in _PATH.read_text(encoding="utf-8").splitlines())
    return {op: (int(opset), dtypes.split()) for op, opset, dtypes in rows}


def installed() -> Mapping[str, tuple[int, list[str]]]:
    """The same, from the installed onnx."""
    found = {}
    for op in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}):
        opset = next(each for each in itertools.count(DEFAULT_OPSET) if onnx.defs.has(op, each))
        schema = onnx.defs.get_schema(op, opset)
        types = (schema.outputs if op in _TYPED_BY_OUTPUT or not schema.inputs else schema.inputs)[0].types
        if dtypes := [each for each in EVERY_DTYPE if f"tensor({_ONNX_NAMES.get(each, each)})" in types]:
            found[op] = opset, dtypes
    return found


if __name__ == "__main__":
    lines = (f"{op}\t{opset}\t{' '.join(dtypes)}\n" for op, (opset, dtypes) in installed().items())
    _PATH.write_text("".join(lines), encoding="utf-8")
