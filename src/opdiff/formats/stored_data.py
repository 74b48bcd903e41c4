"""The data in a model's file, wherever it is stored, so that one can tell what publishing it would reveal.

Names, numeric scalars, shapes and indices, and attributes that only lay out an operator do not count.
Anything else does, so a kind of data that is not foreseen here is listed rather than missed.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from opdiff.core.model_format import Datum, digest
from opdiff.core.tensors import Array

# Paddings for both ends of eight axes.
_LONGEST_SHAPE = 16
_SCALES = (
    r"(QuantizeLinear|DequantizeLinear|QLinear\w+):[1-9]\d*|(FakeQuant\w+|QuantizeAndDequantize\w*):[12]"
)
# The lists and texts among attributes that lay an operator out, or choose among fixed ways.
_LAYOUT_ATTRIBUTES = re.compile(
    r"axes|axis|perm|pads|strides|dilations|rates|ksizes?|(kernel|output)_shape|(output_|explicit_)?paddings?"
    r"|auto_pad|split|starts|ends|squeeze_dims|data_format|(\w+_)?mode|direction|activations|approximate"
    r"|reduction|equation|keep_aspect_ratio_policy|config|config_proto|executor_type|_\w+"
)


def in_tensor(
    dtype: str, size: int, content: Array | bytes, uses: Sequence[str], shapes: str
) -> Iterator[Datum]:
    """`uses` are the inputs that it feeds, and `shapes` matches those that take no weights."""
    is_shape = dtype in ("int32", "int64") and size <= _LONGEST_SHAPE and uses
    if dtype in ("object", "string"):
        yield Datum("strings")
    elif any(re.fullmatch(_SCALES, use) for use in uses):
        yield Datum("quantization scales", digest(content))
    elif size > 1 and not (is_shape and all(re.fullmatch(shapes, use) for use in uses)):
        yield Datum("integer constants" if "int" in dtype else "weights", digest(content))


def in_array(value: Array, uses: Sequence[str], shapes: str) -> Iterator[Datum]:
    return in_tensor(value.dtype.name, value.size, value, uses, shapes) if value.size else iter(())


def uses_in(nodes: Iterable[tuple[str, Iterable[Any]]]) -> dict[Any, list[str]]:
    uses = defaultdict(list)
    for op, inputs in nodes:
        for position, tensor in enumerate(inputs):
            uses[tensor].append(f"{op}:{position}")
    return uses


def in_attribute(name: str, *values: Any) -> Iterator[Datum]:
    if any(values) and not _LAYOUT_ATTRIBUTES.fullmatch(name):
        yield Datum(f"attribute {name}" if re.fullmatch(r"\w{1,40}", name, re.ASCII) else "attributes")
