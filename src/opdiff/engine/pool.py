"""Spreads work over several executors. Each has a thread here, which mostly waits for its worker."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opdiff.engine import forkserver
from opdiff.engine.executor import Executor
from opdiff.engine.settings import Settings

Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass(frozen=True)
class _Ended:
    error: BaseException | None = None


def in_parallel(
    work: Callable[[Executor, Item], Iterable[Output]], items: Sequence[Item], settings: Settings
) -> Generator[Output, None, None]:
    """Yields what `work` yields for each item, as it arrives. Closing the generator stops the workers."""
    settings = replace(settings, jobs=max(min(settings.jobs, len(items)), 1))
    waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
    for item in items:
        waiting.put(item)
    arrived: queue.SimpleQueue[Output | _Ended] = queue.SimpleQueue()

    def serve(executor: Executor) -> None:
        try:
            with executor:
                while True:
                    for output in work(executor, waiting.get_nowait()):
                        arrived.put(output)
        except queue.Empty:
            arrived.put(_Ended())
        except BaseException as error:
            arrived.put(_Ended(error))

    executors = [Executor(settings) for _ in range(settings.jobs)]
    threads = [threading.Thread(target=serve, args=[executor], daemon=True) for executor in executors]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            while not isinstance(message := arrived.get(), _Ended):
                yield message
            if message.error is not None:
                raise message.error
    finally:
        _stop(executors, threads)


def _stop(executors: Sequence[Executor], threads: Sequence[threading.Thread]) -> None:
    for executor in executors:
        executor.sandbox.cancel()
    for thread in threads:
        if thread.is_alive():
            thread.join(1)
    # A thread that is still there is waiting for the server to finish an import.
    if any(thread.is_alive() for thread in threads):
        forkserver.shut_down()
