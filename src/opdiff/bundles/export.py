"""Converts cases for their targets, one model for each, and hands them to a format's writer in order."""

import functools
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from opdiff.bundles.archive import AddFile
from opdiff.core import edges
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
from opdiff.judge.compare import judge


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


# What came of a case on one target, and what is to be written for it.
Outcome: TypeAlias = tuple[Result, list[Packaged]]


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
    preload(plan, settings)
    jobs = list(enumerate(plan.jobs))
    with closing(in_parallel(functools.partial(_export_job, writer), jobs, settings)) as done:
        yield from write(_in_order(done), writer, add)


def write(outcomes: Iterable[Outcome], writer: Writer, add: AddFile) -> Generator[Result, None, None]:
    records, results = [], []
    for result, packages in outcomes:
        for package in packages:
            records.append(package.record)
            for name, content in package.files.items():
                add(name, content)
        results.append(result)
        yield result
    for name, content in writer.finish(records, results).items():
        add(name, content)


def _in_order(done: Iterable[tuple[int, list[Outcome]]]) -> Iterator[Outcome]:
    early, written = {}, 0
    for index, outcomes in done:
        early[index] = outcomes
        while written in early:
            yield from early.pop(written)
            written += 1


def _export_job(
    writer: Writer, executor: Executor, numbered: tuple[int, Job]
) -> Iterator[tuple[int, list[Outcome]]]:
    index, job = numbered
    executor.sandbox.replace_if_grown()
    try:
        if job.case.is_script:
            raise cannot_hold("the test decides by its own code, which cannot be exported")
        trial = build_trial(executor, job.case)
    except Failure as failure:
        yield index, [(unbuilt(job.case, target, failure), []) for target in job.targets]
        return
    yield index, [packaged(executor, trial, target, writer) for target in job.targets]


def packaged(
    executor: Executor, trial: Trial, target: Target, writer: Writer, *, conclusive: bool = False
) -> Outcome:
    """With `conclusive`, a trial on which no device could pass is refused."""
    packages = []
    try:
        for item in _items(executor, trial, target):
            if conclusive:
                _require_conclusive(item)
            packages.append(writer.package(executor, item))
    except Failure as failure:
        return failed(trial.info, target, failure), []
    return result_of(trial.info, target, Verdict.PASS, Stage.CONVERT), packages


def _require_conclusive(item: Item) -> None:
    expected = [call.expectations or {} for call in item.calls]
    right = judge(
        item.calls, expected, [{name: each.value for name, each in one.items()} for one in expected]
    )
    if right.verdict is Verdict.INCONCLUSIVE:
        advice = "a device gives only outputs, so say with --atol or --rtol how far they may be off"
        raise Failure(Verdict.INCONCLUSIVE, Stage.BUDGET, f"{right.message}; {advice}")


def _items(executor: Executor, trial: Trial, target: Target) -> Iterator[Item]:
    effective = registry.for_case(target, trial.info)
    start = trial.start_for(effective)
    converted = [
        executor.convert(piece, effective, trial.calibration) for piece in executor.pieces(start, effective)
    ]
    if any(model_format(each.format).is_live for each in converted):
        raise cannot_hold(f"{target} runs the Python object itself, which a bundle does not hold")
    expected = expected_for(executor, trial, effective, converted)
    for model in converted:
        entries = [signature.name for signature in model.signatures]
        calls = [
            Call(edges.fed(model.signature(call.entry), call.inputs), call.entry, expectations=expectations)
            for call, expectations in zip(trial.program.calls, expected, strict=True)
            if call.entry in entries
        ]
        info = replace(trial.info, id=f"{trial.info.id}@{entries[0]}") if len(converted) > 1 else trial.info
        if isinstance(model.content, Path):
            model = executor.call(_self_contained, model)
        yield Item(info, target, model, calls, start)


def _self_contained(model: Model) -> Model:
    return model_format(model.format).self_contained(model)
