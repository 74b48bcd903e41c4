"""Loading the suites in a Python file."""

import hashlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from opdiff.core.case import Case, Source
from opdiff.core.errors import UsageError
from opdiff.suites.suite import Suite, recording


def run_file(path: Path) -> ModuleType:
    with running(path) as module:
        return module


@contextmanager
def running(path: Path) -> Iterator[ModuleType]:
    """Runs a user's file as a module that can import its neighbours, and leaves nothing beside it."""
    path = path.resolve()
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path)
    sys.modules[name] = module
    known = set(sys.modules)
    # Last on the path, or a neighbour named like a standard module (select.py) would take its place.
    sys.path.append(str(path.parent))
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        loader.exec_module(module)
        yield module
    finally:
        sys.dont_write_bytecode = writes_bytecode
        sys.path.remove(str(path.parent))
        _forget_neighbours(path.parent, sys.modules.keys() - known)


def _forget_neighbours(folder: Path, imported: Collection[str]) -> None:
    """A file in another folder may have a neighbour of the same name."""

    def is_beside(name: str) -> bool:
        names = getattr(sys.modules[name], "__dict__", {})
        places = [names.get("__file__"), *names.get("__path__", ())]
        # A package that is on the path anyway may be a library, which cannot be imported twice.
        return str(folder / f"{name}.py") in places or (
            str(folder / name) in places and str(folder) not in sys.path
        )

    neighbours = {name for name in imported if "." not in name and is_beside(name)}
    for name in imported:
        if name.partition(".")[0] in neighbours:
            del sys.modules[name]


def suites_in(module: ModuleType) -> list[Suite]:
    """The suites among the module's own names, and in lists there."""
    members = [
        each for value in vars(module).values() for each in (value if type(value) is list else [value])
    ]
    return list(dict.fromkeys(each for each in members if isinstance(each, Suite)))


def load(source: Source) -> Iterator[Case]:
    """The cases of every suite that is made while the file runs."""
    known = set(sys.modules)
    with recording() as made:
        module = run_file(Path(source.location))
    # The next file that imports such a helper must see it make its suites too.
    for name in {name for suite in made for name in suite.modules} - known - {module.__name__}:
        helper = sys.modules.pop(name, None)
        package, _, own = name.rpartition(".")
        if helper and getattr(sys.modules.get(package), own, None) is helper:
            delattr(sys.modules[package], own)
    for suite in dict.fromkeys([*made, *suites_in(module)]):
        try:
            yield from suite.cases()
        except (TypeError, ValueError) as error:
            code = suite.function.__code__
            if any(frame.filename == code.co_filename for frame in traceback.extract_tb(error.__traceback__)):
                raise
            place = source.location if code.co_filename == module.__file__ else code.co_filename
            raise UsageError(f"{place}:{code.co_firstlineno}: {error}") from error
