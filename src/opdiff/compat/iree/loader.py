"""The cases in a file of IREE's traced-module tests: one for each test method."""

import importlib.util
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.compat.unittests import Method, methods_in, selected
from opdiff.core.case import Case, CaseInfo, Program, Source
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Tolerance
from opdiff.formats.names import Format
from opdiff.suites.grid import case_id, spell

if TYPE_CHECKING:
    from opdiff.compat.iree.loaded_file import LoadedFile


def load(source: Source) -> list[Case]:
    path = Path(source.location)
    if importlib.util.find_spec("tensorflow") is None:
        raise UsageError(f"{path} needs TensorFlow: pip install 'opdiff[tensorflow]'")
    from opdiff.compat.iree.loaded_file import LoadedFile
    from opdiff.compat.iree.tracing import HARNESS_TOLERANCE

    file = LoadedFile(path, source.arguments)
    return [
        Case(_info(path.stem, method, file.settings, HARNESS_TOLERANCE), partial(_build, file, method))
        for method in selected(list(methods_in(file.module)), file.selected)
    ]


def _info(suite: str, method: Method, settings: Mapping[str, Any], upstream: Tolerance) -> CaseInfo:
    """A flag such as --dynamic_dims makes another test of the same name. A list only chooses among tests."""
    params = {name: spell(value) for name, value in settings.items() if not isinstance(value, list)}
    identity = case_id(f"{suite}/{method}", params)
    return CaseInfo(identity, suite, (Format.SAVED_MODEL,), params=params, upstream=upstream)


def _build(file: "LoadedFile", method: Method) -> Program:
    from opdiff.compat.iree.tracing import recording

    with file.active(), recording() as trace:
        method.run()
        return trace.program()
