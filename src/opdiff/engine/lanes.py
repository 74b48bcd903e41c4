"""Spreads work over several labs. Each has a thread here, which mostly waits for its worker."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opdiff.engine import forkserver
from opdiff.engine.lab import Lab
from opdiff.engine.settings import Settings

Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass(frozen=True)
class _Ended:
    error: BaseException | None = None


def in_labs(
    work: Callable[[Lab, Item], Iterable[Output]], items: Sequence[Item], settings: Settings
) -> Generator[Output, None, None]:
    """Yields what `work` yields for each item, as it arrives. Closing the generator stops the workers."""
    settings = replace(settings, jobs=max(min(settings.jobs, len(items)), 1))
    waiting: queue.SimpleQueue[Item] = queue.SimpleQueue()
    for item in items:
        waiting.put(item)
    arrived: queue.SimpleQueue[Output | _Ended] = queue.SimpleQueue()

    def lane(lab: Lab) -> None:
        try:
            with lab:
                while True:
                    for output in work(lab, waiting.get_nowait()):
                        arrived.put(output)
        except queue.Empty:
            arrived.put(_Ended())
        except BaseException as error:
            arrived.put(_Ended(error))

    labs = [Lab(settings) for _ in range(settings.jobs)]
    threads = [threading.Thread(target=lane, args=[lab], daemon=True) for lab in labs]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            while not isinstance(message := arrived.get(), _Ended):
                yield message
            if message.error is not None:
                raise message.error
    finally:
        _stop(labs, threads)


def _stop(labs: Sequence[Lab], threads: Sequence[threading.Thread]) -> None:
    for lab in labs:
        lab.sandbox.cancel()
    for thread in threads:
        if thread.is_alive():
            thread.join(1)
    # A lane that is still there is waiting for the server to finish an import.
    if any(thread.is_alive() for thread in threads):
        forkserver.shut_down()
