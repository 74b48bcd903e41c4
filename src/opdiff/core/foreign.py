"""Calling opdiff's functions in a long-lived child process, under another Python or other settings."""

import faulthandler
import functools
import importlib.util
import io
import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from opdiff import packages
from opdiff.core import entry_points
from opdiff.core.errors import ToolCrash, ToolError, Unsupported, UsageError
from opdiff.core.tensors import Array, as_dtype
from opdiff.frameworks import disable_telemetry

T = TypeVar("T")

OLDEST_PYTHON = (3, 10)
_PROBE = """
import json, runpy, sys
found = runpy.run_path(sys.argv[1])["of_environment"]() if sys.version_info >= (3, 10) else {}
found["python"] = {"python": "%d.%d.%d" % sys.version_info[:3]}
print(json.dumps(found))
"""


def interpreter(text: str) -> str:
    """The Python that a user means by a path, a name on PATH or an environment's folder."""
    path = Path(text).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path if path.exists() else text)
    if found is None:
        raise UsageError(f"{text} is not a Python interpreter or an environment with one")
    # Not resolved: an environment's Python is a link to one that knows nothing of the environment.
    return str(Path(found).absolute())


def installed(python: str) -> Mapping[str, str]:
    """The version of each package in that interpreter's environment, and of "python"."""
    return {name: numbers[name] for name, numbers in _probed(python).items()}


def versions(python: str, names: Iterable[str]) -> dict[str, str]:
    """As `packages.versions` gives them there."""
    return dict(pair for name in names for pair in _probed(python).get(name, {}).items())


@functools.cache
def _probed(python: str) -> Mapping[str, Mapping[str, str]]:
    try:
        command = [python, "-E", "-c", _PROBE, packages.__file__]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, cwd="/")
        found: dict[str, dict[str, str]] = json.loads(done.stdout.splitlines()[-1])
        release = found["python"]["python"]
        too_old = tuple(int(part) for part in release.split(".")) < OLDEST_PYTHON
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{python} is not a working Python interpreter") from error
    if too_old:
        raise UsageError(f"{python} is Python {release}, and opdiff needs 3.10 or later there")
    return found


class Foreign:
    """Started on first use, and again after it dies. It prints where this process does, and ends with it."""

    def __init__(
        self, name: str, python: str, environment: Mapping[str, str] | None = None, *, quiet: bool = False
    ) -> None:
        self._output = subprocess.DEVNULL if quiet else None
        self._name = name
        self._python = python
        self._environment = environment or {}
        self._running: tuple[subprocess.Popen[bytes], Connection[Any, Any]] | None = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a module-level function there. What it raises arrives as one of opdiff's exceptions."""
        process, connection = self._running = self._running or self._start()
        try:
            connection.send_bytes(_packed((function, arguments)))
            kind, value = pickle.loads(connection.recv_bytes())
        except (EOFError, ConnectionError):
            code = process.wait()
            self.close()
            how = f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            raise ToolCrash(f"{self._name} {how}") from None
        if kind is not None:
            raise kind(*value)
        result: T = value
        return result

    def borrow(self, module: str) -> None:
        """Lets it import a plug-in's package from this environment, unless it has its own."""
        top = sys.modules[module.partition(".")[0]]
        self.call(_import_from, top.__name__, top.__file__)

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            connection.close()
            process.kill()
            process.wait()

    def _start(self) -> "tuple[subprocess.Popen[bytes], Connection[Any, Any]]":
        ours, theirs = socket.socketpair()
        script = Path(__file__).with_name("foreign_start.py")
        with theirs:
            process = subprocess.Popen(
                [
                    self._python,
                    "-E",
                    "-u",
                    str(script),
                    str(theirs.fileno()),
                    json.dumps(entry_points.table()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **self._environment},
            )
        return process, Connection(ours.detach())


@functools.cache
def shared(name: str, python: str, **environment: str) -> Foreign:
    """The one child of this name, for as long as this process lives."""
    return Foreign(name, python, environment)


def _import_from(name: str, file: str | None) -> None:
    if name not in sys.modules and file and importlib.util.find_spec(name) is None:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def serve(descriptor: int, table: str) -> None:
    entry_points.use_table(json.loads(table))
    os.set_inheritable(descriptor, False)
    disable_telemetry()
    faulthandler.enable(all_threads=False)
    connection: Any = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))
    os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return _packed((None, function(*arguments)))
    except (Unsupported, UsageError) as error:
        return _packed((type(error), error.args))
    except ToolError as error:
        return _packed((type(error), (str(error), error.log)))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return _packed((ToolError, (re.sub(r"\x1b\[[\d;]*m", "", f"{type(error).__name__}: {error}"),)))


class _Pickler(pickle.Pickler):
    """Spells out arrays and paths, whose own pickles differ between releases of NumPy and of Python."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            return _path, (str(value),)
        if not isinstance(value, np.ndarray):
            return NotImplemented
        if value.dtype.kind == "O":
            return _object_array, (list(value.flat), value.shape)
        name = value.dtype.names[0] if value.dtype.names else value.dtype.name
        return _array, (value.tobytes(), name, value.shape)


def _packed(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=5).dump(value)
    return buffer.getvalue()


def _path(text: str) -> Path:
    return Path(text)


def _array(data: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(data, as_dtype(dtype)).reshape(shape).copy()


def _object_array(items: list[Any], shape: tuple[int, ...]) -> Array:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)
