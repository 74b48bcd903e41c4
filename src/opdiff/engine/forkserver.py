"""A process that imports the frameworks once, and starts workers that inherit them.

It runs in a session of its own, so Ctrl-C reaches only its user. If that user vanishes, it ends the
workers and removes their files.
"""

import atexit
import gc
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from opdiff.core.case import Source
from opdiff.core.frameworks import WORKER_ENVIRONMENT, disable_telemetry
from opdiff.engine import worker


def _python(module: str, function: str, *arguments: object) -> list[str]:
    # -P keeps the working folder off the import path, and -u puts a dying worker's last words in its log.
    return [sys.executable, "-P", "-u", "-c", f"from {module} import {function}; {function}{arguments!r}"]


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class ForkServer:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="opdiff-"))
        self._socket, theirs = socket.socketpair()
        self._connection: Connection[Any, Any] = Connection(os.dup(self._socket.fileno()))
        self._lock = threading.Lock()
        self._workers: set[int] = set()
        self._preloaded: set[str | Source] = set()
        with theirs:
            self._process = subprocess.Popen(
                _python(__name__, "serve", theirs.fileno(), str(self.folder)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **WORKER_ENVIRONMENT, "TMPDIR": str(self.folder)},
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, items: Iterable[str | Source]) -> None:
        """Has later workers inherit these modules and plain sources. Does not wait."""
        with self._lock:
            if new := [item for item in dict.fromkeys(items) if item not in self._preloaded]:
                self._preloaded.update(new)
                self._connection.send(("preload", new))

    def start(self, descriptor: int) -> int:
        """Starts a worker that serves this socket, as the leader of a process group, and returns its id."""
        with self._lock:
            self._connection.send(("start", None))
            socket.send_fds(self._socket, [b"."], [descriptor])
            pid: int = self._connection.recv()
            self._workers.add(pid)
        return pid

    def reap(self, pid: int) -> int:
        """Ends the worker and its children, and returns its exit code, negative for a signal."""
        with self._lock:
            self._connection.send(("reap", pid))
            code: int = self._connection.recv()
            self._workers.discard(pid)
        return code

    def close(self) -> None:
        """Ends everything at once, even in the middle of an import or of another thread's request."""
        with suppress(psutil.Error):
            self._process.send_signal(signal.SIGSTOP)
            self._workers.update(child.pid for child in psutil.Process(self._process.pid).children())
        for pid in list(self._workers):
            kill_group(pid)
        self._process.kill()
        self._process.wait()
        with self._lock:
            self._connection.close()
            self._socket.close()
        shutil.rmtree(self.folder, ignore_errors=True)


_shared: ForkServer | None = None
_sharing = threading.Lock()


def shared() -> ForkServer:
    """This process's server, which lasts until `shut_down`."""
    global _shared
    with _sharing:
        if _shared is not None and not _shared.alive:
            _shared.close()
            _shared = None
        _shared = _shared or ForkServer()
        return _shared


@atexit.register
def shut_down() -> None:
    global _shared
    with _sharing:
        if _shared is not None:
            _shared.close()
        _shared = None


def serve(descriptor: int, folder: str) -> None:
    os.set_inheritable(descriptor, False)
    disable_telemetry()
    channel = socket.socket(fileno=descriptor)
    connection: Connection[Any, Any] = Connection(os.dup(descriptor))
    waiters: dict[int, Callable[[], int]] = {}
    try:
        while True:
            request, argument = connection.recv()
            if request == "preload":
                _preload(argument)
            elif request == "start":
                (theirs,) = socket.recv_fds(channel, 1, 1)[1]
                pid, wait = _fork(theirs, [channel, connection]) if _can_fork() else _spawn(theirs)
                os.close(theirs)
                waiters[pid] = wait
                connection.send(pid)
            else:
                kill_group(argument)
                connection.send(waiters.pop(argument)())
    finally:
        for pid, wait in waiters.items():
            kill_group(pid)
            wait()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _can_fork() -> bool:
    return sys.platform == "linux" and psutil.Process().num_threads() == 1


def _preload(items: Iterable[str | Source]) -> None:
    from opdiff.engine import steps

    # Importing makes millions of objects and next to no garbage.
    gc.disable()
    for item in items if _can_fork() else ():
        # A worker that needs it will meet the same error, and report it.
        with suppress(Exception):
            steps.cases_of(item) if isinstance(item, Source) else importlib.import_module(item)
    # Otherwise each worker's collector would touch, and so copy, every inherited page.
    gc.freeze()
    gc.enable()


def _fork(descriptor: int, own: Iterable[Any]) -> tuple[int, Callable[[], int]]:
    pid = os.fork()
    if pid == 0:
        try:
            for channel in own:
                channel.close()
            worker.serve(descriptor)
        except SystemExit as leaving:
            os._exit(leaving.code if isinstance(leaving.code, int) else 1)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)
    os.setpgid(pid, pid)
    return pid, lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _spawn(descriptor: int) -> tuple[int, Callable[[], int]]:
    command = _python(worker.__name__, "serve", descriptor)
    process = subprocess.Popen(command, pass_fds=[descriptor], process_group=0)
    return process.pid, process.wait
