"""Run as a script by another environment's Python, which has a framework and NumPy but not opdiff."""

import enum
import importlib.util
import re
import sys
import types
from pathlib import Path
from typing import Any


def _narrow_type(name: str) -> Any:
    """Stands in for a type of ml_dtypes, as a record that only holds its bits."""
    import numpy as np

    if not re.fullmatch(r"bfloat16|float[468]_\w+|u?int[124]", name):
        raise AttributeError(name)
    return np.dtype([(name, "u2" if name == "bfloat16" else "u1")])


def main() -> None:
    del sys.path[0]  # This folder.
    # Only the package is borrowed, and nothing else of the environment that it lies in.
    spec = importlib.util.spec_from_file_location("opdiff", Path(__file__).parents[1] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["opdiff"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["opdiff"])
    if not hasattr(enum, "StrEnum"):  # Python 3.10
        vars(enum)["StrEnum"] = enum.Enum("StrEnum", {}, type=str)
    stand_in = importlib.util.find_spec("ml_dtypes") is None
    if stand_in:
        sys.modules["ml_dtypes"] = types.ModuleType("ml_dtypes")
        vars(sys.modules["ml_dtypes"])["__getattr__"] = _narrow_type
    from opdiff.core import foreign

    if stand_in:  # A framework that looks for the real one must not find this.
        del sys.modules["ml_dtypes"]
    foreign.serve(int(sys.argv[1]), sys.argv[2])


if __name__ == "__main__":
    main()
