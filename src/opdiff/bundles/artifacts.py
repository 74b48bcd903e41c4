"""Keeps each case's models and values in a folder, for a person to look at."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opdiff.bundles.export import file_name
from opdiff.core.files import write_atomically
from opdiff.core.result import Result
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.engine.batch import Hook
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.trial import Trial


@dataclass(frozen=True)
class KeepArtifacts:
    """An engine hook. It writes `FOLDER/CASE/` and `FOLDER/CASE/TARGET/`, and goes on with `then`."""

    folder: Path
    then: Hook

    def wants(self, result: Result) -> bool:
        return True

    def __call__(self, executor: Executor, trial: Trial, target: Target, result: Result) -> Result:
        program, home = trial.program, self.folder / file_name(trial.info.id)
        own = home / file_name(str(target))
        own.mkdir(parents=True, exist_ok=True)
        write_atomically(home / f"model{program.model.suffix}", program.model.read())
        for index, (call, expected) in enumerate(zip(program.calls, trial.outputs, strict=True)):
            _save(home / f"call{index}_inputs.npz", call.inputs)
            _save(home / f"call{index}_expected.npz", expected)
        if isinstance(run := evaluate(executor, trial, target).outcome, Run):
            for index, model in enumerate(run.loaded):
                write_atomically(own / f"model{index or ''}{model.suffix}", model.read())
            for index, outputs in enumerate(run.outputs):
                _save(own / f"call{index}_outputs.npz", outputs)
        return self.then(executor, trial, target, result) if self.then.wants(result) else result


def _save(path: Path, tensors: Tensors) -> None:
    arrays = {
        name: array.astype(bytes) if array.dtype.kind == "O" else array for name, array in tensors.items()
    }
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())
