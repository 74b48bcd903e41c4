"""Loading the suites in a Python file."""

import hashlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from opdiff.core.case import Case, Source
from opdiff.core.errors import UsageError
from opdiff.suites.suite import Suite


def run_file(path: Path) -> ModuleType:
    """Runs a user's file as a module that can import its neighbours, and leaves nothing beside it."""
    path = path.resolve()
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    # Last on the path, or a neighbour named like a standard module (select.py) would take its place.
    sys.path.append(str(path.parent))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(path.parent))
        _forget_neighbours(path.parent, but=name)
    return module


def _forget_neighbours(folder: Path, but: str) -> None:
    """A file in another folder may have a neighbour of the same name."""
    for neighbour in folder.glob("*.py"):
        loaded = sys.modules.get(neighbour.stem)
        if neighbour.stem != but and getattr(loaded, "__file__", None) == str(neighbour):
            del sys.modules[neighbour.stem]


def suites_in(module: ModuleType) -> list[Suite]:
    """The suites among the module's own names, and in lists there."""
    members = [
        each for value in vars(module).values() for each in (value if type(value) is list else [value])
    ]
    return list({id(each): each for each in members if isinstance(each, Suite)}.values())


def load(source: Source) -> Iterator[Case]:
    suites = suites_in(run_file(Path(source.location)))
    if not suites:
        raise UsageError(f"{source.location} defines no suite")
    for suite in suites:
        try:
            yield from suite.cases()
        except (TypeError, ValueError) as error:
            code = suite.function.__code__
            if any(frame.filename == code.co_filename for frame in traceback.extract_tb(error.__traceback__)):
                raise
            raise UsageError(f"{source.location}:{code.co_firstlineno}: {error}") from error
