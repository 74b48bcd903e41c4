"""What the TensorFlow families share."""

import inspect
from typing import Any

from opdiff.core.frameworks import lazy

tf = lazy("tensorflow")


def apply(op: str, *operands: Any, **attributes: Any) -> Any:
    """Adds exactly that operator, where TensorFlow's Python API might choose another or none."""
    function = getattr(tf.raw_ops, op)
    return function(**inspect.signature(function).bind(*operands, **attributes).arguments)
