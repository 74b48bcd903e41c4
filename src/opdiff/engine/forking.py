"""What runs inside the fork server. If its user vanishes, it ends the workers and removes their files."""

import importlib
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from opdiff.core.case import Source
from opdiff.engine import deferred, first_pass, steps, worker  # noqa: F401  (for workers to inherit)
from opdiff.engine.forkserver import kill_group, python_command
from opdiff.frameworks import UNNEEDED_IMPORTS, can_fork, disable_telemetry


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
                pid, wait = _fork(theirs, [channel, connection]) if can_fork() else _spawn(theirs)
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


def _preload(items: Iterable[str | Source]) -> None:
    for item in items if can_fork() else ():
        # A worker that needs it will meet the same error, and report it.
        with suppress(Exception), deferred.hidden(UNNEEDED_IMPORTS.get(deferred.name_of(item), ())):
            steps.cases_of(item) if isinstance(item, Source) else importlib.import_module(item)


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
    command = python_command(worker.__name__, "serve", descriptor)
    process = subprocess.Popen(command, pass_fds=[descriptor], process_group=0)
    return process.pid, process.wait
