"""A costly graph's last runs, so that each is made once for all who ask."""

import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from opdiff.core.tensor_store import TensorStore
from opdiff.core.tensors import Tensors, same_bits

MOST_RUNS = 4
# A run that holds more bytes waits on disk.
MOST_IN_MEMORY = 64 << 20


@dataclass(frozen=True, slots=True)
class Run:
    """`kept` are the tensors that the graph's tails read, if the run was costly."""

    inputs: Tensors
    outputs: Tensors
    kept: Tensors | None


class RememberedRuns:
    def __init__(self) -> None:
        # A folder is removed when its run is forgotten.
        self._runs: deque[tuple[Run, tempfile.TemporaryDirectory[str] | None]] = deque(maxlen=MOST_RUNS)

    def on(self, inputs: Tensors) -> Run | None:
        for run, _ in self._runs:
            if all(same_bits(value, run.inputs[name]) for name, value in inputs.items()):
                return run
        return None

    def add(self, run: Run) -> None:
        groups = run.inputs, run.outputs, run.kept or {}
        if sum(value.nbytes for each in groups for value in each.values()) <= MOST_IN_MEMORY:
            self._runs.append((run, None))
            return
        folder = tempfile.TemporaryDirectory(prefix="opdiff-")
        stores = [TensorStore(Path(folder.name, "tensors")) for _ in groups]
        for store, tensors in zip(stores, groups, strict=True):
            for name, value in tensors.items():
                store.add(name, value)
        self._runs.append((Run(*stores), folder))
