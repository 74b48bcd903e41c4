"""The record of one suite, and what adds to it during one load or build."""

import functools
import importlib.machinery
import os
import random
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdiff.core.errors import PACKAGE
from opdiff.engine.dependencies import Dependency, Kind, state_of
from opdiff.engine.reads import byte_count

NO_SEED = "draws numbers without a seed"


@dataclass(eq=False)
class Reads:
    """`states` are as they were found, and `libraries` the installed packages that it imports.

    `untraceable` says what it does that may depend on anything. With `shares`, it uses a user's module that
    stays imported, and that may hand what it has read to any other suite.
    """

    states: dict[Dependency, str] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    untraceable: str = ""
    shares: bool = False


# The files of the modules that were imported while a suite was recorded, and who last set each variable.
_recorded_modules: set[str] = set()
_setters: dict[str, Reads] = {}


class Recorder:
    """While it is `paused`, what goes on is no doing of the suite's."""

    def __init__(self, reads: Reads, suite: str) -> None:
        self._reads = reads
        self._touched: set[Dependency] = set()
        self._imported: set[str] = set()
        self._unseeded = {name: _state_of_generator(name) for name in ("random", "numpy")}
        self._expected_bytes = byte_count.bytes_read()
        self.paused = False
        self.note_path(suite)
        if len(reads.states) == 1 and is_installed(os.path.realpath(suite)):
            self.give_up("lies among the installed packages")

    def give_up(self, reason: str) -> None:
        self._reads.untraceable = self._reads.untraceable or f"it {reason}"

    def finish(self) -> None:
        if not byte_count.is_known():
            self.give_up("is code, and this system does not say what a process reads")
        elif byte_count.bytes_read() != self._expected_bytes:
            self.give_up("reads a file in native code")
        if any(state_of(each) != self._reads.states[each] for each in self._touched):
            self.give_up("read a file that has changed since")
        if any(_state_of_generator(name) != state for name, state in self._unseeded.items()):
            self.give_up(NO_SEED)
        for name in self._imported & sys.modules.keys():
            if not (place := _place_of(sys.modules[name])):
                continue
            # What was imported before, and not by a suite, has done things that nobody recorded.
            if is_installed(place) or not _recorded_modules.issuperset(_files_of(name)):
                self._reads.libraries.add(name)
            else:
                self._reads.shares = True

    @contextmanager
    def pause(self) -> Iterator[None]:
        if self.paused:
            yield
            return
        self.paused, surplus = True, byte_count.bytes_read() - self._expected_bytes
        try:
            yield
        finally:
            self.paused, self._expected_bytes = False, byte_count.bytes_read() - surplus

    def note(self, kind: Kind, name: str) -> None:
        if (dependency := (kind.value, name)) not in self._touched:
            self._touched.add(dependency)
            if dependency not in self._reads.states:
                with self.pause():
                    self._reads.states[dependency] = state_of(dependency)

    def note_path(self, path: Any, kind: Kind = Kind.PATH) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            name = os.path.join(os.getcwd(), os.fsdecode(path))  # noqa: PTH109, PTH118
            if not is_temporary(name):
                self.note(kind, name)

    def note_search(self, name: str, folders: Iterable[str]) -> None:
        """A new file at any place where a module is looked for would be imported instead."""
        for folder in folders:
            for ending in (".py", "/__init__.py", ""):
                self.note_path(f"{folder or '.'}/{name.rpartition('.')[2]}{ending}")

    def note_import(self, name: str) -> None:
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top == "opdiff" or top in self._imported:
            return
        self._imported.add(top)
        self.note_search(top, sys.path)
        if (file := getattr(sys.modules.get(top), "__file__", None)) in _recorded_modules:
            with self.pause():
                found = importlib.machinery.PathFinder.find_spec(top)
            if found and found.origin != file:
                self.give_up(f"gets the module {top} of another suite")

    def note_module(self, file: str) -> None:
        self.note_path(file)
        _recorded_modules.add(file)

    def note_variable(self, name: str) -> None:
        self.note(Kind.VARIABLE, name)
        if _setters.get(name, self._reads) is not self._reads:
            self.give_up(f"reads {name}, which another suite has set")

    def note_setting(self, name: str) -> None:
        _setters[name] = self._reads

    def note_seed(self, generator: str) -> None:
        if self._unseeded.pop(generator, None) not in (None, _state_of_generator(generator)):
            self.give_up(NO_SEED)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), PACKAGE]
    return ("<frozen", *(f"{each}/" for each in folders))


def is_installed(path: str) -> bool:
    return path.startswith(_library_folders())


def is_temporary(path: str) -> bool:
    """Whether it lies in the worker's own folder, which starts empty."""
    return path.startswith(f"{tempfile.gettempdir()}/")


def _state_of_generator(name: str) -> object:
    """Of Python's or NumPy's global one: enough to change with every draw."""
    if name == "random":
        state = random.getstate()[1]
        return state[0], state[-1]
    legacy: Any = np.random.get_state()
    return int(legacy[1][0]), legacy[2]


def _files_of(package: str) -> Iterator[str]:
    modules = (each for name, each in list(sys.modules.items()) if name.partition(".")[0] == package)
    return (file for each in modules if (file := getattr(each, "__dict__", {}).get("__file__")))


def _place_of(module: Any) -> str:
    names = getattr(module, "__dict__", {})
    return str(names.get("__file__") or next(iter(names.get("__path__", ())), ""))
