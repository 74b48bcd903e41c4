"""What a result is about."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from opdiff.core.result import Result

_MOST_NAMED = 3
# For results that were stored without their framework.
_BY_PREFIX = {"tf": "TensorFlow", "onnx": "ONNX", "torch": "PyTorch", "jax": "JAX"}


def is_model(result: Result) -> bool:
    """Whether it is of a checked model, and not of a suite's case."""
    return result.case == result.source and result.suite == "check"


def is_generated(result: Result) -> bool:
    """Whether the fuzzer made its case, whose id is then its source."""
    return result.case == result.source and result.suite.startswith("fuzz/")


def framework_of(result: Result) -> str:
    return result.framework or _BY_PREFIX.get(result.suite.partition("/")[0], "")


def blamed_ops(result: Result) -> tuple[str, ...]:
    """The culprits' operators where they were found, or else all of the case's."""
    return tuple(dict.fromkeys(op for culprit in result.culprits for op in culprit.ops)) or result.ops


def plain_name(op: str) -> str:
    """Equal for the spellings of several frameworks, such as Gather, GatherV2 and aten.gather."""
    return re.sub(r"^.*\.|(?<=.)v\d$|_", "", op.casefold())


def name_for(ops: Sequence[str], result: Result) -> str:
    if 0 < len(ops) <= _MOST_NAMED:
        return " + ".join(ops)
    return PurePath(result.case).name or result.case if is_model(result) else result.suite


def tested(result: Result) -> str:
    """What the case is about: its operators if they are few, or else its suite or model."""
    return name_for(result.ops, result)
