"""ONNX's own node cases, which it computes while their modules are imported."""

import importlib
import multiprocessing
import pkgutil
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from opdiff.compat.importing import attribute_set
from opdiff.frameworks import can_fork

_PACKAGE = "onnx.backend.test.case.node"
# The modules of MaxPool and LpPool take four fifths of the time, so more would gain little.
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
    with (
        attribute_set(base, "process_snippet", lambda *_: ("", "")),
        warnings.catch_warnings(action="ignore"),
    ):
        importlib.import_module(module)
    return tests[before:]
