"""Spreads work over several executors. Each has a thread here, which mostly waits for its worker."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from opdiff.engine import forkserver
from opdiff.engine.executor import Executor
from opdiff.engine.settings import Settings

Item = TypeVar("Item")
Output = TypeVar("Output")


@dataclass(frozen=True)
class Done:
    """Follows the last output for an item."""

    error: BaseException | None = None


class Pool(Generic[Item, Output]):
    """Does `work` for each item that is submitted. Leaving its block stops the workers."""

    def __init__(self, work: Callable[[Executor, Item], Iterable[Output]], settings: Settings) -> None:
        self.workers = settings.jobs
        self._work, self._settings = work, settings
        self._waiting: queue.SimpleQueue[Item | Done] = queue.SimpleQueue()
        self._arrived: queue.SimpleQueue[Output | Done] = queue.SimpleQueue()
        self._threads: dict[Executor, threading.Thread] = {}
        self._submitted, self._submitting = 0, threading.Lock()

    def submit(self, item: Item) -> None:
        """The work itself may call this too."""
        with self._submitting:
            self._submitted += 1
            self._waiting.put(item)
            if len(self._threads) < self.workers:
                executor = Executor(self._settings)
                self._threads[executor] = threading.Thread(target=self._serve, args=[executor], daemon=True)
                self._threads[executor].start()

    def outputs_for(self, items: Iterable[Item]) -> Iterator[Output]:
        """As they arrive, with those for what is submitted meanwhile. Then the executors close."""
        for item in items:
            self.submit(item)
        done = 0
        while done < self._submitted:
            if isinstance(message := self.receive(), Done):
                done += 1
            else:
                yield message
        self.finish()

    def receive(self, timeout: float | None = None) -> Output | Done:
        """Raises what the work raised, or TimeoutError."""
        try:
            message = self._arrived.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError from None
        if isinstance(message, Done) and message.error is not None:
            raise message.error
        return message

    def _serve(self, executor: Executor) -> None:
        try:
            with executor:
                while not isinstance(item := self._waiting.get(), Done):
                    for output in self._work(executor, item):
                        self._arrived.put(output)
                    self._arrived.put(Done())
        except BaseException as error:
            self._arrived.put(Done(error))

    def finish(self) -> None:
        """Waits for the executors to close, once every item is done."""
        for _ in self._threads:
            self._waiting.put(Done())
        for thread in self._threads.values():
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for executor in self._threads:
            executor.sandbox.cancel()
            self._waiting.put(Done())
        for thread in self._threads.values():
            if thread.is_alive():
                thread.join(1)
        # A thread that is still there is waiting for the server to finish an import.
        if any(thread.is_alive() for thread in self._threads.values()):
            forkserver.shut_down()


def in_parallel(
    work: Callable[[Executor, Item], Iterable[Output]], items: Sequence[Item], settings: Settings
) -> Generator[Output, None, None]:
    """Yields what `work` yields for each item, as it arrives. Closing the generator stops the workers."""
    with Pool(work, replace(settings, jobs=max(min(settings.jobs, len(items)), 1))) as pool:
        yield from pool.outputs_for(items)


def in_parts(items: Sequence[Item]) -> list[Sequence[Item]]:
    """For work that is too quick to hand over one item at a time."""
    return [items[at : at + 16] for at in range(0, len(items), 16)]
