"""A process that imports the frameworks once, and starts workers that inherit them.

It runs in a session of its own, so Ctrl-C reaches only its user. This module imports little, so that the
server can start while its user is still starting.
"""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.frameworks import WORKER_ENVIRONMENT

if TYPE_CHECKING:
    from opdiff.core.case import Source


def python_command(module: str, function: str, *arguments: object) -> list[str]:
    # -P keeps the working folder off the import path, and -u puts a dying worker's last words in its log.
    # Importing makes millions of objects and next to no garbage, so the collector starts off.
    code = f"import gc; gc.disable(); from {module} import {function}; {function}{arguments!r}"
    return [sys.executable, "-P", "-u", "-c", code]


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class ForkServer:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="opdiff-"))
        self._socket, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._workers: set[int] = set()
        self._unanswered = 0
        self._preloaded: set[str | Source] = set()
        self._deferred: list[str | Source] = []
        # For its user: which build of each tool it has imported.
        self.builds: dict[object, str] = {}
        with theirs:
            self._process = subprocess.Popen(
                python_command("opdiff.engine.forking", "serve", theirs.fileno(), str(self.folder)),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **WORKER_ENVIRONMENT, "TMPDIR": str(self.folder)},
                start_new_session=True,
            )
        from multiprocessing.connection import Connection

        self._connection: Connection[Any, Any] = Connection(os.dup(self._socket.fileno()))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, items: Iterable["str | Source"]) -> None:
        """Has later workers inherit these modules and plain sources. Does not wait."""
        with self._lock:
            if new := [item for item in dict.fromkeys(items) if item not in self._preloaded]:
                self._preloaded.update(new)
                self._connection.send(("preload", new))

    def defer(self, items: Iterable["str | Source"]) -> None:
        """Leaves these until a worker asks for them."""
        with self._lock:
            self._deferred += (item for item in items if item not in self._preloaded)

    @property
    def deferred(self) -> list["str | Source"]:
        with self._lock:
            self._deferred = [item for item in dict.fromkeys(self._deferred) if item not in self._preloaded]
            return self._deferred.copy()

    def start(self, descriptor: int) -> int:
        """Starts a worker that serves this socket, as the leader of a process group, and returns its id."""
        with self._lock:
            self._unanswered += 1
            self._connection.send(("start", None))
            socket.send_fds(self._socket, [b"."], [descriptor])
            pid: int = self._connection.recv()
            self._workers.add(pid)
            self._unanswered -= 1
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
        import psutil

        self._process.send_signal(signal.SIGSTOP)
        # A worker may have been forked for a request that is not answered yet.
        if self._unanswered:
            with suppress(psutil.Error):
                self._workers.update(child.pid for child in psutil.Process(self._process.pid).children())
        for pid in list(self._workers):
            kill_group(pid)
        kill_group(self._process.pid)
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
