"""One batch of a fuzzing run, on one executor: generate, run, and shrink what fails."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array
from opdiff.diagnose import subgraphs
from opdiff.engine.batch import Job, run_batch
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.steps import CaseRef
from opdiff.engine.suspect import with_suspect
from opdiff.fuzz import cases, ids
from opdiff.fuzz.dialect import Dialect
from opdiff.fuzz.script import Script
from opdiff.fuzz.shrinking import Shrinker
from opdiff.fuzz.steering import Steering, joint_features, own_features
from opdiff.report.messages import way_of

# A refusal seldom depends on more than the operator and its dtype, so one says more than a fault does.
_REFUSAL_WEIGHT = 3
_OF_THE_TARGET = (Stage.CONVERT, Stage.LOAD, Stage.RUN, Stage.COMPARE)


class Cause(NamedTuple):
    """`ops` are those of the fewest lines that fail, and `form` says in what type or mode they must be."""

    target: str
    verdict: Verdict
    ops: tuple[str, ...]
    form: str
    way: object


@dataclass(frozen=True)
class Batch:
    """`known` are the causes that are found already. After the `deadline` it only shrinks what has failed."""

    position: int
    dialect: Dialect
    seed: int
    numbers: Sequence[int]
    targets: tuple[Target, ...]
    steering: Steering
    known: Sequence[Cause]
    deadline: float = math.inf


@dataclass(frozen=True)
class Report:
    """A failing result is reported at once, and again with its `cause`. The first of one has a `script`."""

    position: int
    number: int
    result: Result
    cause: Cause | None = None
    script: Script | None = None


@dataclass
class Lessons:
    """A batch's last word. `passed` and `failed` list features, by target."""

    position: int
    tried: Array | float = 0
    passed: dict[str, list[int]] = field(default_factory=dict)
    failed: dict[str, list[int]] = field(default_factory=dict)
    causes: list[Cause] = field(default_factory=list)


Message: TypeAlias = Report | Lessons


def run(executor: Executor, batch: Batch) -> Iterator[Message]:
    lessons, generated = Lessons(batch.position), {}
    if time.time() > batch.deadline:
        return
    for number, outcome in _generated(executor, batch, batch.numbers, lessons):
        if isinstance(outcome, Failure):
            suite = f"fuzz/{batch.dialect.name}"
            for target in map(str, batch.targets):
                identity = f"{suite}[seed={batch.seed},case={number}]"
                result = Result(identity, suite, target, outcome.verdict, outcome.stage, outcome.message)
                yield Report(batch.position, number, replace(result, log=outcome.log))
        else:
            generated[outcome.id] = number, outcome.features
    source = ids.source(list(generated), batch.dialect.arguments)
    jobs = [Job(CaseRef(source, ids.info_of(identity)), batch.targets) for identity in generated]
    targets, failing = {str(each): each for each in batch.targets}, []
    for result in run_batch(executor, jobs) if jobs else ():
        number, features = generated[result.case]
        report = Report(batch.position, number, result)
        if result.verdict is Verdict.PASS:
            lessons.passed.setdefault(result.target, []).extend(features)
        elif result.verdict is not Verdict.INCONCLUSIVE and result.stage in _OF_THE_TARGET:
            failing.append(report)
            report = replace(
                report, result=replace(result, notes=(*result.notes, "the run ended before it was shrunk"))
            )
        yield report
        if time.time() > batch.deadline:
            break
    # Should the time run out, the faults matter more than the refusals.
    for report in sorted(failing, key=lambda each: each.result.verdict is Verdict.UNSUPPORTED):
        try:
            yield _shrunk(executor, batch, report, targets[report.result.target], lessons)
        except Failure as failure:
            notes = (*report.result.notes, f"it could not be shrunk: {failure.message}")
            yield replace(report, result=replace(report.result, notes=notes))
    yield lessons


def _generated(
    executor: Executor, batch: Batch, numbers: Sequence[int], lessons: Lessons
) -> Iterator[tuple[int, cases.Generated | Failure]]:
    """One at a time, if the reference dies while they are drawn."""
    executor.sandbox.replace_if_grown()
    try:
        arguments = batch.dialect, batch.seed, numbers, batch.steering
        found, tried = executor.call(cases.generate, *arguments, stage=Stage.BUILD)
    except Failure as failure:
        for number in numbers:
            yield from _generated(executor, batch, [number], lessons) if numbers[1:] else [(number, failure)]
    else:
        lessons.tried = lessons.tried + tried
        yield from zip(numbers, found, strict=True)


def _shrunk(executor: Executor, batch: Batch, report: Report, target: Target, lessons: Lessons) -> Report:
    result, known = report.result, [*batch.known, *lessons.causes]
    shrinker = Shrinker(executor, batch.dialect, ids.info_of(result.case), target, result)
    shrinker.to_fewest_lines(
        dict.fromkeys(each.ops for each in known if each[:2] == (str(target), result.verdict))
    )
    sketch, failed = shrinker.best.sketch, lessons.failed.setdefault(result.target, [])
    refused = result.verdict is Verdict.UNSUPPORTED
    blamed = set(joint_features(sketch, sketch.kept, sketch.kept)) or set(own_features(sketch, sketch.kept))
    failed += sorted(blamed) * (_REFUSAL_WEIGHT if refused else 1)
    if not refused or len(sketch.kept) > 1:
        shrinker.in_structure()
    cause = _cause(shrinker)
    if cause in known:
        return replace(report, result=replace(result, culprits=(shrinker.culprit(),)), cause=cause)
    lessons.causes.append(cause)
    difference, graph = None, None
    if not refused:
        shrinker.in_detail()
        small = with_suspect(executor, evaluation := shrinker.evaluation())
        result = replace(result, suspect=small.suspect, evidence=small.evidence)
        difference, graph = small.difference, subgraphs.of_model(executor, evaluation.trial)
    script = shrinker.best.script
    code = tuple(script.body(script.large))
    culprit = replace(shrinker.culprit(), code=code, difference=difference, graph=graph)
    notes = ["shrinking stopped at its limit of runs"] * (shrinker.runs_left <= 0)
    result = replace(result, culprits=(culprit,), notes=(*result.notes, *notes))
    return replace(report, result=result, cause=cause, script=script)


def _cause(shrinker: Shrinker) -> Cause:
    script, result = shrinker.best.script, shrinker.result
    form = script.params.get("quantize") or script.given[0].value.dtype.kind
    ops = tuple(sorted({line.op for line in script.lines}))
    if result.verdict is Verdict.UNSUPPORTED:
        return Cause(result.target, result.verdict, ops, "", ())
    return Cause(result.target, result.verdict, ops, form, way_of(result))
