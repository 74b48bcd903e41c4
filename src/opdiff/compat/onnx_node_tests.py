"""ONNX's own node cases, which it computes while their modules are imported."""

import functools
import importlib
import multiprocessing
import pkgutil
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from opdiff.compat.importing import attribute_set
from opdiff.frameworks import can_fork

_PACKAGE = "onnx.backend.test.case.node"
# A few modules take most of the time, so more would gain little.
_PROCESSES = 2


def node_tests() -> list[Any]:
    """ONNX seeds each case anew, so it does not matter which process computes it, or when."""
    package = importlib.import_module(_PACKAGE)
    modules = [each.name for each in pkgutil.walk_packages(package.__path__, f"{_PACKAGE}.")]
    earlier = list(package._NodeTestCases)
    if can_fork():
        with ProcessPoolExecutor(_PROCESSES, multiprocessing.get_context("fork")) as pool:
            added = list(pool.map(_added_by, modules))
    else:
        added = list(map(_added_by, modules))
    # A module that imports another adds that one's cases too.
    by_name = {test.name: test for tests in (earlier, *added) for test in tests}
    return [by_name[name] for name in sorted(by_name)]


def _added_by(module: str) -> list[Any]:
    tests: list[Any] = importlib.import_module(_PACKAGE)._NodeTestCases
    before = len(tests)
    # ONNX also cuts a snippet for its manual out of each case's source, which is a fifth of the time.
    base = importlib.import_module("onnx.backend.test.case.base")
    pools = importlib.import_module("onnx.reference.ops.op_pool_common")
    with (
        attribute_set(pools, "pool", functools.partial(_pool, pools.pool)),
        attribute_set(base, "process_snippet", lambda *_: ("", "")),
        warnings.catch_warnings(action="ignore"),
    ):
        importlib.import_module(module)
    return tests[before:]


def _pool(own: Any, *arguments: Any, **keywords: Any) -> Any:
    """ONNX's `pool` visits each window in Python, which for two large cases takes longer than all others.

    Plain windows are reduced at once, in its order. It must give the same bits for a corner of them.
    """
    if len(arguments) != 6:
        return own(*arguments, **keywords)
    x, _, kernel, strides, _, kind = arguments
    plain = keywords.keys() <= {"p"} and kind in ("MAX", "LPPOOL") and set(strides) == {1}
    if not plain or x.size < 1000 or np.isnan(x).any():
        return own(*arguments, **keywords)
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel, tuple(range(2, x.ndim)))
    rows, power = np.ascontiguousarray(windows).reshape(-1, np.prod(kernel)), keywords.get("p", 1)
    # NumPy's power of an array rounds otherwise than that of a scalar.
    found = rows.max(1) if kind == "MAX" else [each ** (1 / power) for each in (np.abs(rows) ** power).sum(1)]
    pooled: Any = np.array(found, x.dtype).reshape(windows.shape[: x.ndim])
    corner = x[(..., *(slice(size + 2) for size in kernel))]
    sizes = [length - size + 1 for length, size in zip(corner.shape[2:], kernel, strict=True)]
    checked = own(corner, corner.shape, kernel, strides, sizes, kind, **keywords)
    return (
        pooled if np.array_equal(checked, pooled[(..., *map(slice, sizes))]) else own(*arguments, **keywords)
    )
