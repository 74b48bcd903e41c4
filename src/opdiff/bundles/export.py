"""Converts cases for their targets, one model for each, and hands them to a format's writer in order."""

import functools
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opdiff.bundles.archive import AddFile
from opdiff.core.case import Call, CaseInfo
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import registry
from opdiff.engine.batch import Job, unbuilt
from opdiff.engine.evaluation import failed, result_of
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.plan import Plan
from opdiff.engine.pool import in_parallel
from opdiff.engine.run import preload
from opdiff.engine.settings import Settings
from opdiff.engine.trial import Trial, build_trial, expected_for


@dataclass(frozen=True)
class Item:
    """One model, converted from `source`, and calls that each have their `expectations`."""

    info: CaseInfo
    target: Target
    model: Model
    calls: Sequence[Call]
    source: Model


@dataclass(frozen=True)
class Packaged:
    """An item's files, and what its writer keeps about it for the end."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    record: Any = None


class Writer(ABC):
    @abstractmethod
    def package(self, executor: Executor, item: Item) -> Packaged:
        """Called from several threads at once. Raises Failure if the format cannot hold the item."""

    def finish(self, records: Sequence[Any], results: Sequence[Result]) -> Mapping[str, bytes]:
        """The files that describe the whole."""
        return {}


def cannot_hold(why: str) -> Failure:
    return Failure(Verdict.UNSUPPORTED, Stage.CONVERT, why)


def file_name(text: str) -> str:
    """Safe on any file system, and different for different texts."""
    safe = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:80]
    return f"{safe}_{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def export(plan: Plan, settings: Settings, writer: Writer, add: AddFile) -> Generator[Result, None, None]:
    """Yields a result for each case and target. A pass means that it was written: no target runs it."""
    preload(plan)
    records, results = [], []
    early: dict[int, list[tuple[Result, list[Packaged]]]] = {}
    written = 0
    with closing(
        in_parallel(functools.partial(_export_job, writer), list(enumerate(plan.jobs)), settings)
    ) as done:
        for index, outcomes in done:
            early[index] = outcomes
            while written in early:
                for result, packages in early.pop(written):
                    for package in packages:
                        records.append(package.record)
                        for name, content in package.files.items():
                            add(name, content)
                    results.append(result)
                    yield result
                written += 1
    for name, content in writer.finish(records, results).items():
        add(name, content)


def _export_job(
    writer: Writer, executor: Executor, numbered: tuple[int, Job]
) -> Iterator[tuple[int, list[tuple[Result, list[Packaged]]]]]:
    index, job = numbered
    executor.sandbox.replace_if_grown()
    try:
        if job.case.is_script:
            raise cannot_hold("the test decides by its own code, which cannot be exported")
        trial = build_trial(executor, job.case)
    except Failure as failure:
        yield index, [(unbuilt(job.case, target, failure), []) for target in job.targets]
        return
    outcomes = []
    for target in job.targets:
        try:
            packages = [writer.package(executor, item) for item in _items(executor, trial, target)]
            outcomes.append((result_of(trial.info, target, Verdict.PASS, Stage.CONVERT), packages))
        except Failure as failure:
            outcomes.append((failed(trial.info, target, failure), []))
    yield index, outcomes


def _items(executor: Executor, trial: Trial, target: Target) -> Iterator[Item]:
    effective = registry.for_case(target, trial.info)
    start = trial.start_for(effective)
    if isinstance(start.content, Path):
        start = executor.call(_self_contained, start)
    converted = [
        executor.convert(piece, effective, trial.calibration) for piece in executor.pieces(start, effective)
    ]
    expected = expected_for(executor, trial, effective, converted)
    for model in converted:
        entries = [signature.name for signature in model.signatures]
        calls = [
            Call(call.inputs, call.entry, expectations=expectations)
            for call, expectations in zip(trial.program.calls, expected, strict=True)
            if call.entry in entries
        ]
        info = replace(trial.info, id=f"{trial.info.id}@{entries[0]}") if len(converted) > 1 else trial.info
        yield Item(info, target, model, calls, start)


def _self_contained(model: Model) -> Model:
    return model_format(model.format).self_contained(model)
