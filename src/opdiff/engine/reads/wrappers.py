"""The ways in which Python code learns of the world, each made to tell a recorder."""

import builtins
import functools
import importlib.machinery
import io
import os
import random
import re
import sys
import tempfile
import time
import tokenize
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from opdiff.engine.dependencies import Kind
from opdiff.engine.reads.recorder import NO_SEED, Recorder, is_installed, is_temporary
from opdiff.frameworks import NATIVE_QUERIES

_UNTRACEABLE_EVENTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn"), "runs a program"
    ),
    **dict.fromkeys(("socket.connect", "socket.getaddrinfo", "socket.sendto"), "uses the network"),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), "calls a native library"),
    "sqlite3.connect": "opens a database",
    "os.chdir": "changes the working folder",
}
_EVENTS = frozenset({*_UNTRACEABLE_EVENTS, "open", "os.listdir", "os.scandir"})
# What these give cannot be wrapped, so it is enough that a user's code names one.
_UNTRACEABLE_NAMES = re.compile(
    r"st_[acm]time(_ns)?|get[acm]time|st_size|datetime|strftime|(local|gm|c|asc)time|get(pid|login)|gethostname"
)
_ABSENT = object()

_recorder: Recorder | None = None
# An owner, the name of its attribute, and what that was.
_replaced: list[tuple[Any, str, Any]] = []


@functools.cache
def prepare() -> None:
    """What would otherwise be done on first use, in the middle of a recording."""
    sys.addaudithook(_on_event)
    is_installed(tempfile.gettempdir())
    _general()


@contextmanager
def reporting_to(recorder: Recorder) -> Iterator[None]:
    global _recorder
    variables, finder = type(os.environ), SimpleNamespace(find_spec=_searching)
    for each in _general():
        _replace(*each)
    _wrap_frameworks()
    os.environ.__class__, _recorder = _Variables, recorder
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        os.environ.__class__, _recorder = variables, None
        while _replaced:
            owner, name, old = _replaced.pop()
            delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)


def _replace(owner: Any, name: str, new: Any) -> None:
    _replaced.append((owner, name, vars(owner).get(name, _ABSENT)))
    setattr(owner, name, new)


def _active() -> Recorder | None:
    return _recorder if _recorder and not _recorder.paused else None


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not (recorder := _active()):
        return
    if event in _UNTRACEABLE_EVENTS:
        recorder.give_up(_UNTRACEABLE_EVENTS[event])
    elif event == "open":
        if arguments[2] & os.O_ACCMODE != os.O_WRONLY:
            recorder.note_path(arguments[0])
    # An import lists its folders, where results and logs come and go.
    elif not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
        recorder.note_path("." if arguments[0] is None else arguments[0], Kind.FOLDER)


def _searching(name: str, folders: Any = None, target: Any = None) -> None:
    """A finder that finds nothing."""
    if (recorder := _active()) and name.partition(".")[0] not in sys.stdlib_module_names:
        places = sys.path if folders is None else [each for each in folders if not is_installed(each)]
        recorder.note_search(name, places)


class _Variables(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        if recorder := _active():
            recorder.note_variable(name)
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: str) -> None:
        if recorder := _active():
            recorder.note_setting(name)
        super().__setitem__(name, value)

    def __iter__(self) -> Iterator[str]:
        if recorder := _active():
            recorder.note(Kind.VARIABLE_NAMES, "")
        return super().__iter__()


def _wrapper(wrap: Callable[..., Any]) -> Callable[..., Any]:
    """`wrap` gets the recorder and the function first. A suite may keep the wrapper and call it later."""

    def around(function: Callable[..., Any], *own: Any) -> Callable[..., Any]:
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            if (recorder := _active()) is None:
                return function(*arguments, **keywords)
            return wrap(recorder, function, *own, *arguments, **keywords)

        return wrapped

    return around


def _is_called_by_a_user() -> bool:
    """Whether the function under `_wrapper` is, if only by way of a class in `random`."""
    frame = sys._getframe(3)
    if frame.f_back and frame.f_code.co_filename == random.__file__:
        frame = frame.f_back
    return not is_installed(frame.f_code.co_filename)


# Files.


@_wrapper
def _asking(recorder: Recorder, function: Any, /, path: Any, *arguments: Any, **keywords: Any) -> Any:
    recorder.note_path(path)
    return function(path, *arguments, **keywords)


@_wrapper
def _unseen(recorder: Recorder, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    with recorder.pause():
        return function(*arguments, **keywords)


@_wrapper
def _reading(recorder: Recorder, function: Any, /, file: Any, *arguments: Any, **keywords: Any) -> Any:
    """For a function that reads a path, or a file that was noted when it was opened."""
    recorder.note_path(file)
    return _unseen(function)(file, *arguments, **keywords)


@_wrapper
def _opening(recorder: Recorder, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    file = function(*arguments, **keywords)
    buffered = getattr(file, "buffer", file)
    raw = getattr(buffered, "raw", buffered)
    if isinstance(raw, io.FileIO) and raw.readable() and not isinstance(raw.name, int):
        for name in ("read", "readall", "readinto"):
            setattr(raw, name, _unseen(getattr(raw, name)))
    return file


@_wrapper
def _querying(recorder: Recorder, function: Any, pattern: str, /, *arguments: Any, **keywords: Any) -> Any:
    """For a framework's native function. With a pattern, only if a text among its arguments matches."""
    texts = (each.decode(errors="replace") if isinstance(each, bytes) else each for each in arguments[:3])
    if not pattern or any(isinstance(each, str) and re.search(pattern, each) for each in texts):
        recorder.give_up("has its framework look at files, draw numbers or run a function")
    return function(*arguments, **keywords)


def _wrap_frameworks() -> None:
    """Those that are imported by now."""
    for module, patterns in NATIVE_QUERIES.items():
        if (owner := sys.modules.get(module)) and all(each[0] is not owner for each in _replaced):
            for name, pattern in patterns.items():
                _replace(owner, name, _querying(getattr(owner, name), pattern))


# Modules.


@_wrapper
def _loading(recorder: Recorder, function: Any, /, loader: Any, what: Any) -> Any:
    """What a library does on import is part of its build."""
    if is_installed(loader.path):
        loaded = _unseen(function)(loader, what)
        _wrap_frameworks()
        return loaded
    recorder.note_module(loader.path)
    # No one imports a file that is run under a name of its own, or that a library has just generated.
    if getattr(what, "__spec__", what).has_location and not is_temporary(loader.path):
        recorder.note_import(loader.name)
    return function(loader, what)


@_wrapper
def _getting_code(recorder: Recorder, function: Any, /, loader: Any, name: str) -> Any:
    with recorder.pause():
        # Bytecode goes by the second of an edit, and by the size.
        code = loader.source_to_code(loader.get_data(loader.path), loader.path)
    parts = [code]
    for part in parts:
        parts += (each for each in part.co_consts if isinstance(each, CodeType))
        for found in filter(_UNTRACEABLE_NAMES.fullmatch, part.co_names):
            recorder.give_up(f"uses {found}")
    return code


@_wrapper
def _importing(recorder: Recorder, function: Any, /, name: str, *arguments: Any, **keywords: Any) -> Any:
    level = arguments[3] if len(arguments) > 3 else keywords.get("level")
    if not level and not name.startswith(".") and _is_called_by_a_user():
        recorder.note_import(name)
    return function(name, *arguments, **keywords)


# Chance and time.


@_wrapper
def _drawing_a_seed(recorder: Recorder, function: Any, /, size: int) -> Any:
    recorder.give_up(NO_SEED)
    return function(size)


def _has_seed(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    return any(each is not None for each in (*arguments, *keywords.values())[:1])


@_wrapper
def _seeding(recorder: Recorder, function: Any, generator: str, /, *arguments: Any, **keywords: Any) -> Any:
    if _has_seed(arguments, keywords):
        recorder.note_seed(generator)
    return function(*arguments, **keywords)


@_wrapper
def _seeding_one(
    recorder: Recorder, function: Any, /, generator: Any, *arguments: Any, **keywords: Any
) -> Any:
    # Libraries draw the names of temporary files so.
    if not _has_seed(arguments, keywords) and _is_called_by_a_user():
        recorder.give_up(NO_SEED)
    return function(generator, *arguments, **keywords)


def _random_state(real: Any) -> type:
    """NumPy's draws a seed even if it is given one."""

    class Made(type):
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            make = real if cls.__bases__ == (real,) else super().__call__
            return (_unseen(make) if _has_seed(arguments, keywords) else make)(*arguments, **keywords)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    return Made(real.__name__, (real,), {})


@_wrapper
def _reading_the_clock(recorder: Recorder, function: Any, /) -> Any:
    if _is_called_by_a_user():
        recorder.give_up("reads the clock")
    return function()


@functools.cache
def _general() -> list[tuple[Any, str, Any]]:
    source, native = importlib.machinery.SourceFileLoader, importlib.machinery.ExtensionFileLoader
    wraps: list[tuple[Any, tuple[str, ...], Callable[..., Any]]] = [
        (builtins, ("open",), _opening),
        (io, ("open", "open_code"), _opening),
        (tokenize, ("_builtin_open",), _opening),
        (importlib.import_module("numpy.lib._datasource"), ("open",), _opening),
        (np, ("fromfile",), _reading),
        (os, ("stat", "lstat", "access", "readlink"), _asking),
        (builtins, ("__import__",), _importing),
        (importlib, ("import_module",), _importing),
        (source, ("get_code",), _getting_code),
        (source, ("exec_module",), _loading),
        (native, ("create_module", "exec_module"), _loading),
        (random, ("_urandom",), _drawing_a_seed),
        (os, ("urandom",), _drawing_a_seed),
        (random, ("seed",), lambda function: _seeding(function, "random")),
        (np.random, ("seed",), lambda function: _seeding(function, "numpy")),
        (random.Random, ("seed",), _seeding_one),
        (np.random, ("RandomState",), _random_state),
        (time, ("time", "time_ns", "perf_counter", "monotonic"), _reading_the_clock),
    ]
    return [(owner, name, wrap(getattr(owner, name))) for owner, names, wrap in wraps for name in names]
