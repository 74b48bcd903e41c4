"""Checks one model on several targets, from its file to its culprits."""

import os
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opdiff.core.case import CaseInfo
from opdiff.core.errors import UsageError
from opdiff.core.model import Model
from opdiff.core.model_format import Arguments, model_format, reference_of
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import models, python_files
from opdiff.diagnose.checker import Checker
from opdiff.diagnose.reproducer import require_folder
from opdiff.diagnose.request import Caveats, Request, build
from opdiff.engine import registry, target_text
from opdiff.engine.evaluation import failed
from opdiff.engine.executor import Executor, preload, tools_of
from opdiff.engine.failure import Failure
from opdiff.engine.options import configured
from opdiff.engine.progress import Status
from opdiff.engine.registry import Route
from opdiff.engine.settings import Settings
from opdiff.engine.trial import Trial, prepare

SUITE = "check"
# The time limit grows with what a converter has to read, and with how long the reference took.
BYTES_A_SECOND, SLOWER = 1 << 20, 30


def check(
    model: Any,
    *,
    targets: str | Sequence[str] | None = None,
    against: Any = None,
    inputs: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    example_only: bool = False,
    expected: Any = None,
    entry: str | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    reference: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    per_op: bool = False,
    calibration: Any = None,
    min_sqnr: float | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> list[Result]:
    """`opdiff check`: one result for each target. Raises UsageError for bad input.

    `model` and `against` are each a path, or a framework's own model or function.
    `inputs`, `expected` and `calibration` are a path, arrays by name or by position, or a list of paths or of
    dictionaries for several calls. For a module or a function that is traced, `inputs` and `kwargs` are the
    example, nested in any way, and `dynamic_shapes` is as for its framework's exporter.
    """
    asked, settings = configured(
        {"targets": targets, "reference": reference, "rtol": rtol, "atol": atol, "timeout": timeout}
    )
    chosen = target_text.parse_targets(asked)
    sets = _as_sets(inputs)
    files = bool(sets) and isinstance(sets[0], str)
    example = Arguments([] if files else models.as_calls(inputs), kwargs or {}, dynamic_shapes)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        own = _as_model(model, example, Path(scratch, "model"))
        has_examples = isinstance(own, Model) and bool(own.examples)
        if not has_examples and (kwargs or dynamic_shapes):
            raise UsageError("kwargs and dynamic_shapes are for a module or a function that is traced")
        request = Request(
            own,
            None if against is None else _as_model(against, example, Path(scratch, "against")),
            entry,
            [] if has_examples and not files else sets,
            _as_sets(expected),
            _as_sets(calibration),
            {
                name: [sizes] if isinstance(sizes, int) else list(sizes)
                for name, sizes in (dims or {}).items()
            },
            dict(ranges or {}),
            per_op,
            min_sqnr,
            None if reproducer is None else Path(reproducer),
            example_only,
        )
        request = python_files.resolved(request, settings, Path(scratch))
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else "model"
        return list(
            run_check(name, request, plan_check(request, chosen, settings, asked is not None), settings)
        )


def _as_model(given: Any, example: Arguments, scratch: Path) -> Path | Model:
    return (
        Path(given) if isinstance(given, str | os.PathLike) else models.from_object(given, example, scratch)
    )


def _as_sets(given: Any) -> list[Any]:
    whole = (str, os.PathLike, Mapping)
    several = isinstance(given, list | tuple) and all(isinstance(each, whole) for each in given)
    sets = [] if given is None else list(given) if several else [given]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in sets]


@dataclass(frozen=True)
class CheckPlan:
    """`left_out` says why each default target that is not in `targets` cannot take the model."""

    format: str
    targets: list[Target]
    routes: list[Route]
    left_out: list[str]


def plan_check(request: Request, targets: Sequence[Target], settings: Settings, asked_for: bool) -> CheckPlan:
    """Raises UsageError for all that can be told without reading the model."""
    own, *other = (
        each.format if isinstance(each, Model) else models.format_of(each)
        for each in (request.model, request.against)
        if each is not None
    )
    reference = settings.reference or reference_of(own)
    if problem := _obstacle(own, reference):
        raise UsageError(f"the reference, {problem}")
    start = other[0] if other else own
    problems = {target: _obstacle(start, target) for target in targets}
    kept = [target for target in targets if not problems[target]]
    # A default target that no route could ever reach is not worth a line.
    told = (each for each in targets if asked_for or not kept or registry.route(start, each))
    left_out = [problems[each] for each in told if problems[each]]
    if not kept or (asked_for and left_out):
        raise UsageError("; ".join(left_out))
    if request.reproducer:
        require_folder(request.reproducer)
    defaults = ((each, model_format(each).reference) for each in (own, start))
    pairs = [(own, reference), *((each, default) for each, default in defaults if default)]
    routes = (registry.route(*pair) for pair in (*pairs, *((start, target) for target in kept)))
    return CheckPlan(own, kept, [route for route in routes if route], left_out)


def _obstacle(format_name: str, target: Target) -> str:
    route = registry.route(format_name, target)
    if route is None:
        return registry.why_no_route(format_name, target)
    return f"{target}: for {format_name} models, run {' and '.join(route.missing)}" if route.missing else ""


@dataclass(frozen=True)
class Prepared:
    """A model with its calls and their right answers, or why it has none. `scratch` is a folder to use."""

    executor: Executor
    info: CaseInfo
    trial: Trial | Failure
    caveats: Caveats
    scratch: Path


@contextmanager
def prepared(
    name: str, request: Request, plan: CheckPlan, settings: Settings, status: Status
) -> Iterator[Prepared]:
    """One worker with all the cores does everything, so that memory holds the model only once."""
    preload(tools_of(plan.routes))
    # Neither a user's model nor any part of it goes into the cache.
    settings = replace(settings, jobs=1, cache=False)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch, Executor(settings) as executor:
        executor.sandbox.status = status
        status.task("reading the model and finding its right answers")
        started = time.monotonic()
        info, caveats = CaseInfo(name, SUITE, ()), Caveats()
        trial: Trial | Failure
        try:
            program, caveats = executor.call(
                build, request, settings.reference, Path(scratch), settings.memory_limit, stage=Stage.BUILD
            )
            info = replace(
                info,
                formats=(program.model.format,),
                ops=program.model.ops,
                has_answers=bool(request.expected),
            )
            trial = prepare(executor, info, program)
            if not settings.timeout_was_set:
                size, took = executor.call(models.size_of, program.model), time.monotonic() - started
                executor.sandbox.timeout += round(size / BYTES_A_SECOND + SLOWER * took)
        except Failure as failure:
            if operator := model_format(plan.format).custom_operator(failure.message):
                problem = f"{name} uses the custom operator {operator}, which the reference cannot run"
                raise UsageError(f"{problem}; give its outputs with --inputs and --expected") from None
            if caveats.advice and failure.verdict is Verdict.INVALID:
                failure.message += f"; {caveats.advice}"
            trial = replace(failure)
        yield Prepared(executor, info, trial, caveats, Path(scratch))


def run_check(
    name: str, request: Request, plan: CheckPlan, settings: Settings, status: Status | None = None
) -> Generator[Result, None, None]:
    status = status or Status()
    with prepared(name, request, plan, settings, status) as model:
        if isinstance(model.trial, Failure):
            yield from (failed(model.info, target, model.trial) for target in plan.targets)
            return
        checker = Checker(model.executor, request, model.trial, model.caveats, model.scratch)
        for target in plan.targets:
            model.executor.sandbox.replace_if_grown()
            status.task(str(target))
            yield checker.result(target)
