"""Imports that wait until a worker needs them, since the cache may answer for all that they are for.

A worker that comes to one names it and exits. The fork server imports it, once, and the step runs again.
"""

import importlib.machinery
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn

from opdiff.core.case import Source

# The exit status of such a worker.
NEEDS_IMPORT = 113

_names: set[str] = set()
_ask_for: Callable[[str], NoReturn]


def name_of(item: str | Source) -> str:
    return item.loader if isinstance(item, Source) else item


def is_within(item: str | Source, name: str) -> bool:
    return f"{name_of(item)}.".startswith(f"{name}.")


def defer(names: Collection[str], ask_for: Callable[[str], NoReturn]) -> None:
    """In a worker. Importing another's package stands for importing the deferred modules in it."""
    global _ask_for
    _ask_for = ask_for
    for name in names:
        cuts = 0 if name.startswith("opdiff.") else name.count(".")
        _names.update(name.rsplit(".", cut)[0] for cut in range(cuts + 1))
    if names:
        sys.meta_path.insert(0, _instead_of(_names, ask_for))


def forget() -> None:
    _names.clear()


def need(source: Source) -> None:
    if source.loader in _names:
        _ask_for(source.loader)


@contextmanager
def hidden(names: Collection[str]) -> Iterator[None]:
    """These modules can be found, but not imported."""

    def refuse(name: str) -> NoReturn:
        raise ModuleNotFoundError(name, name=name)

    sys.meta_path.insert(0, finder := _instead_of(names, refuse))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _instead_of(names: Collection[str], action: Callable[[str], NoReturn]) -> Any:
    """A finder that acts when such a module is loaded, and not when it is merely looked for."""

    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in names else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = SimpleNamespace(create_module=lambda _: action(name), exec_module=None)
        spec.loader = loader
        return spec

    return SimpleNamespace(find_spec=find_spec)
