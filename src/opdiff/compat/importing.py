"""Making our modules answer to another harness's import names, for a while."""

import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from types import ModuleType

_ABSENT = object()


def module_of(name: str, /, **members: object) -> ModuleType:
    """A new module that holds `members` and can have submodules."""
    module = ModuleType(name)
    vars(module).update({"__path__": [], **members})
    return module


@contextmanager
def provided(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    """Makes each module importable by its dotted name, in place of any that is installed, until the end.

    A parent package that is not given is the installed one if that imports, and otherwise an empty one.
    """
    with ExitStack() as undo:
        for name in sorted(modules):
            _install(name, modules[name], undo)
        yield


@contextmanager
def attribute_set(owner: object, name: str, value: object) -> Iterator[None]:
    """Gives a module or an object this attribute until the end."""
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _install(name: str, module: ModuleType, undo: ExitStack) -> None:
    parent, _, child = name.rpartition(".")
    if parent:
        for owner in _packages_named(parent, undo):
            undo.enter_context(attribute_set(owner, child, module))
    undo.callback(_put_back, name, _take_out(name))
    sys.modules[name] = module


def _packages_named(name: str, undo: ExitStack) -> list[object]:
    """The package by import and by attributes, which TensorFlow's `lite` shows can be two things."""
    try:
        importlib.import_module(name)
    except Exception:  # An old harness that is still installed may fail to import in any way.
        _install(name, module_of(name), undo)
    root, *steps = name.split(".")
    reached: object = sys.modules[root]
    for step in steps:
        reached = getattr(reached, step, sys.modules[name])
    return [reached] if reached is sys.modules[name] else [reached, sys.modules[name]]


def _take_out(name: str) -> dict[str, ModuleType]:
    if name not in sys.modules:
        return {}
    return {each: sys.modules.pop(each) for each in list(sys.modules) if _is_within(each, name)}


def _put_back(name: str, before: Mapping[str, ModuleType]) -> None:
    # Only what was imported after it can be its submodule, which spares a search of thousands of names.
    since = list(takewhile(name.__ne__, reversed(sys.modules)))
    for each in [*since, name]:
        if _is_within(each, name):
            sys.modules.pop(each, None)
    sys.modules.update(before)


def _is_within(name: str, package: str) -> bool:
    return name == package or name.startswith(f"{package}.")
