"""Records what a user's suite reads while it loads and builds, so that the cache sees any edit of that.

Python reports what it opens, and the rest is wrapped here. Native code reports nothing, but the kernel counts
the bytes that a process reads: one that we cannot account for makes the suite untraceable.
"""

import builtins
import functools
import importlib.machinery
import io
import os
import random
import site
import sys
import sysconfig
import tempfile
import time
import tokenize
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdiff.core import entry_points
from opdiff.core.case import Source
from opdiff.core.errors import PACKAGE
from opdiff.core.model_format import model_format
from opdiff.engine import worker
from opdiff.engine.dependencies import Dependency, Kind, state_of
from opdiff.frameworks import NATIVE_FILE_QUERIES

_UNTRACEABLE_EVENTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"),
        "runs a program",
    ),
    **dict.fromkeys(("socket.connect", "socket.getaddrinfo", "socket.sendto"), "uses the network"),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), "calls a native library"),
    "sqlite3.connect": "opens a database",
    "os.chdir": "changes the working folder",
}
_EVENTS = frozenset({*_UNTRACEABLE_EVENTS, "open", "os.listdir", "os.scandir"})
_COUNTER = "/proc/self/io"
_ABSENT = object()
_ASKS_NATIVELY = "looks for files in native code"
_NO_SEED = "draws numbers without a seed"
_CLOCK = "may read the clock"


@dataclass
class Reads:
    """`states` are as they were found, and `libraries` the installed packages that it imports.

    `untraceable` says what it does that may depend on anything. With `shares`, it uses a user's module that
    stays imported, and that may hand what it has read to any other suite.
    """

    states: dict[Dependency, str] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    untraceable: str = ""
    shares: bool = False


_reads: dict[Source, Reads] = defaultdict(Reads)
_recorded_modules: set[str] = set()
_recorder: "_Recorder | None" = None


def of(source: Source) -> Reads:
    """All that it may have read in this process so far."""
    every = [_reads[source], *(each for each in _reads.values() if each.shares)]
    return Reads(
        {dependency: state for each in every for dependency, state in each.states.items()},
        {name for each in every for name in each.libraries},
        next(filter(None, (each.untraceable for each in every)), ""),
    )


def extent() -> int:
    """Grows with anything that is recorded."""
    return sum(
        len(each.states) + len(each.libraries) + bool(each.untraceable) + each.shares
        for each in _reads.values()
    )


def give_up(source: Source, reason: str) -> None:
    _reads[source].untraceable = _reads[source].untraceable or reason


@contextmanager
def recording(source: Source) -> Iterator[None]:
    global _recorder
    reads = _reads[source]
    if not (source.is_code and worker.caches()) or reads.untraceable or _recorder:
        yield
        return
    _listen()
    for name in entry_points.names(entry_points.FORMATS, built_in=True):
        place = entry_points.table()[entry_points.FORMATS][name]
        if place.partition(":")[0] in sys.modules and sys.modules.keys() >= set(model_format(name).preload):
            _warm_up(name)
    _recorder = recorder = _Recorder(reads)
    recorder.note_path(source.location)
    if _is_installed(os.path.realpath(source.location)):
        recorder.give_up("lies among the installed packages")
    patches = [(owner, name, vars(owner).get(name, _ABSENT), new) for owner, name, new in recorder.patches()]
    variables = type(os.environ)
    for owner, name, _, new in patches:
        setattr(owner, name, new)
    os.environ.__class__ = _Variables
    try:
        yield
    finally:
        os.environ.__class__ = variables
        for owner, name, old, _ in patches:
            delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        _recorder = None
        recorder.finish()


class _Recorder:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._touched: set[Dependency] = set()
        self._imported: set[str] = set()
        self.unseeded = {name: _state_of_generator(name) for name in ("random", "numpy")}
        self.paused = False
        self.expected_bytes = _bytes_read()

    def give_up(self, reason: str) -> None:
        self._reads.untraceable = self._reads.untraceable or f"it {reason}"

    def finish(self) -> None:
        if not _counter():
            self.give_up("is code, and this system does not say what a process reads")
        elif _bytes_read() != self.expected_bytes:
            self.give_up("reads a file in native code")
        if any(state_of(each) != self._reads.states[each] for each in self._touched):
            self.give_up("read a file that has changed since")
        if any(_state_of_generator(name) != state for name, state in self.unseeded.items()):
            self.give_up(_NO_SEED)
        for name in self._imported & sys.modules.keys():
            if not _place_of(sys.modules[name]):
                continue
            # What was imported before, and not by a suite, has done things that nobody recorded.
            if _is_installed(_place_of(sys.modules[name])) or any(
                file not in _recorded_modules for file in _files_of(name)
            ):
                self._reads.libraries.add(name)
            else:
                self._reads.shares = True

    @contextmanager
    def pause(self) -> Iterator[None]:
        if self.paused:
            yield
            return
        self.paused, surplus = True, _bytes_read() - self.expected_bytes
        try:
            yield
        finally:
            self.paused, self.expected_bytes = False, _bytes_read() - surplus

    def note(self, kind: Kind, name: str) -> None:
        if (dependency := (kind.value, name)) not in self._touched:
            self._touched.add(dependency)
            if dependency not in self._reads.states:
                with self.pause():
                    self._reads.states[dependency] = state_of(dependency)

    def note_path(self, path: Any, kind: Kind = Kind.PATH) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            name = os.path.join(os.getcwd(), os.fsdecode(path))  # noqa: PTH109, PTH118
            # A worker's temporary folder starts empty.
            if not name.startswith(f"{tempfile.gettempdir()}/"):
                self.note(kind, name)

    def note_import(self, name: str) -> None:
        """A new file at any place where it is looked for would be imported instead."""
        top = name.partition(".")[0]
        if top == "datetime":
            self.give_up(_CLOCK)
        if top not in sys.stdlib_module_names and top != "opdiff":
            self._imported.add(top)
            for folder in sys.path:
                self.note_path(f"{folder or '.'}/{top}")
                self.note_path(f"{folder or '.'}/{top}.py")

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & os.O_ACCMODE != os.O_WRONLY:
                self.note_path(arguments[0])
        elif event in _UNTRACEABLE_EVENTS:
            self.give_up(_UNTRACEABLE_EVENTS[event])
        # An import lists its folders, where results and logs come and go.
        elif not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib"):
            self.note_path("." if arguments[0] is None else arguments[0], Kind.FOLDER)

    def patches(self) -> Iterator[tuple[Any, str, Any]]:
        yield from _wrappers()
        for module, names in NATIVE_FILE_QUERIES.items():
            if owner := sys.modules.get(module):
                yield from (
                    (owner, name, _untraceable(getattr(owner, name), _ASKS_NATIVELY)) for name in names
                )


def _wrapper(wrap: Callable[..., Any]) -> Callable[..., Any]:
    """`wrap` gets the recorder and the function first. A suite may keep the wrapper and call it later."""

    def around(function: Callable[..., Any], *own: Any) -> Callable[..., Any]:
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            if _recorder is None or _recorder.paused:
                return function(*arguments, **keywords)
            return wrap(_recorder, function, *own, *arguments, **keywords)

        return wrapped

    return around


@_wrapper
def _untraceable(recorder: _Recorder, function: Any, reason: str, /, *arguments: Any, **keywords: Any) -> Any:
    recorder.give_up(reason)
    return function(*arguments, **keywords)


@_wrapper
def _seeding(recorder: _Recorder, function: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    given = any(each is not None for each in (*arguments, *keywords.values())[:1])
    if given and recorder.unseeded.pop(name, None) not in (None, _state_of_generator(name)):
        recorder.give_up(_NO_SEED)
    return function(*arguments, **keywords)


@_wrapper
def _reading_the_clock(recorder: _Recorder, function: Any, /) -> Any:
    if not _is_installed(sys._getframe(2).f_code.co_filename):
        recorder.give_up(_CLOCK)
    return function()


@_wrapper
def _asking(recorder: _Recorder, function: Any, /, path: Any, *arguments: Any, **keywords: Any) -> Any:
    recorder.note_path(path)
    return function(path, *arguments, **keywords)


@_wrapper
def _reading(recorder: _Recorder, function: Any, /, file: Any, *arguments: Any, **keywords: Any) -> Any:
    """For a function that reads a path, or a file that was noted when it was opened."""
    recorder.note_path(file)
    with recorder.pause():
        return function(file, *arguments, **keywords)


@_wrapper
def _counting(recorder: _Recorder, function: Any, /, *arguments: Any) -> Any:
    with recorder.pause():
        return function(*arguments)


@_wrapper
def _opening(recorder: _Recorder, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    file = function(*arguments, **keywords)
    buffered = getattr(file, "buffer", file)
    raw = getattr(buffered, "raw", buffered)
    if isinstance(raw, io.FileIO) and raw.readable() and not isinstance(raw.name, int):
        for name in ("read", "readall", "readinto"):
            setattr(raw, name, _counting(getattr(raw, name)))
    return file


@_wrapper
def _loading(recorder: _Recorder, function: Any, /, loader: Any, what: Any) -> Any:
    """What a library does on import is part of its build."""
    if _is_installed(loader.path):
        with recorder.pause():
            return function(loader, what)
    recorder.note_path(loader.path)
    _recorded_modules.add(loader.path)
    # A file that is run under a name of its own is imported by no one.
    if getattr(what, "__spec__", what).has_location:
        recorder.note_import(loader.name)
    return function(loader, what)


@_wrapper
def _getting_code(recorder: _Recorder, function: Any, /, loader: Any, name: str) -> Any:
    with recorder.pause():
        # Bytecode goes by the second of an edit, and by the size.
        return loader.source_to_code(loader.get_data(loader.path), loader.path)


@_wrapper
def _importing(recorder: _Recorder, function: Any, /, name: str, *arguments: Any, **keywords: Any) -> Any:
    level = arguments[3] if len(arguments) > 3 else keywords.get("level")
    if not level and not name.startswith(".") and not _is_installed(sys._getframe(2).f_code.co_filename):
        recorder.note_import(name)
    return function(name, *arguments, **keywords)


@functools.cache
def _wrappers() -> list[tuple[Any, str, Any]]:
    source, native = importlib.machinery.SourceFileLoader, importlib.machinery.ExtensionFileLoader
    wraps: list[tuple[Any, tuple[str, ...], Callable[..., Any]]] = [
        (builtins, ("open",), _opening),
        (io, ("open",), _opening),
        (tokenize, ("_builtin_open",), _opening),
        (importlib.import_module("numpy.lib._datasource"), ("open",), _opening),
        (np, ("fromfile",), _reading),
        (os, ("stat", "lstat", "access"), _asking),
        (builtins, ("__import__",), _importing),
        (importlib, ("import_module",), _importing),
        (source, ("get_code",), _getting_code),
        (source, ("exec_module",), _loading),
        (native, ("create_module", "exec_module"), _loading),
        # A generator without a seed takes one from here.
        (random, ("_urandom",), lambda function: _untraceable(function, _NO_SEED)),
        (os, ("urandom",), lambda function: _untraceable(function, _NO_SEED)),
        (random, ("seed",), lambda function: _seeding(function, "random")),
        (np.random, ("seed",), lambda function: _seeding(function, "numpy")),
        (time, ("time", "time_ns"), _reading_the_clock),
    ]
    return [(owner, name, wrap(getattr(owner, name))) for owner, names, wrap in wraps for name in names]


class _Variables(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        if _recorder and not _recorder.paused:
            _recorder.note(Kind.VARIABLE, name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        if _recorder and not _recorder.paused:
            _recorder.note(Kind.VARIABLE_NAMES, "")
        return super().__iter__()


@functools.cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _recorder and not _recorder.paused:
            _recorder.on_event(event, arguments)

    sys.addaudithook(hook)
    _is_installed(tempfile.gettempdir())


@functools.cache
def _warm_up(format_name: str) -> None:
    # A broken framework shows where the suite uses it.
    with suppress(Exception):
        model_format(format_name).warm_up()


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), PACKAGE]
    return ("<frozen", *(f"{each}/" for each in folders))


def _is_installed(path: str) -> bool:
    return path.startswith(_library_folders())


def _state_of_generator(name: str) -> object:
    """Enough of it to change with every draw."""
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


@functools.cache
def _counter() -> int | None:
    with suppress(OSError):
        return os.open(_COUNTER, os.O_RDONLY)
    return None


_own_bytes = 0


def _bytes_read() -> int:
    """By this process, but for reading the count itself."""
    global _own_bytes
    if not (descriptor := _counter()):
        return 0
    text = os.pread(descriptor, 512, 0)
    _own_bytes += len(text)
    return int(text.split(None, 2)[1]) - (_own_bytes - len(text))
