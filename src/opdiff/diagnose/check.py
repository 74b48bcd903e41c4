"""Checks one model on several targets, from its file to its culprits."""

import logging
import os
import tempfile
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opdiff.core.case import Call, CaseInfo
from opdiff.core.errors import UsageError
from opdiff.core.model import Model
from opdiff.core.model_format import model_format, reference_of
from opdiff.core.result import Difference, Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import coarse, models, quantization
from opdiff.diagnose.culprits import Diagnosis, Findings, is_fault, with_findings
from opdiff.diagnose.reproducer import require_folder, with_reproducers
from opdiff.diagnose.request import Caveats, Request, build
from opdiff.diagnose.trace import computing_nodes
from opdiff.engine import registry, target_text
from opdiff.engine.evaluation import Evaluation, evaluate, failed
from opdiff.engine.executor import Executor, preload
from opdiff.engine.failure import Failure
from opdiff.engine.options import configured
from opdiff.engine.registry import Route
from opdiff.engine.settings import Settings
from opdiff.engine.suspect import with_suspect
from opdiff.engine.trial import Trial, prepare, reference_for

_log = logging.getLogger(__name__)

SUITE = "check"
MOST_RUNS = 2000


def check(
    model: Any,
    *,
    targets: str | Sequence[str] | None = None,
    against: Any = None,
    inputs: Any = None,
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
    dictionaries for several calls.
    """
    asked, settings = configured(
        {"targets": targets, "reference": reference, "rtol": rtol, "atol": atol, "timeout": timeout}
    )
    chosen = target_text.parse_targets(asked)
    sets = _as_sets(inputs)
    example = sets[0] if sets and not isinstance(sets[0], str) else None
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        request = Request(
            _as_model(model, example, Path(scratch, "model")),
            None if against is None else _as_model(against, example, Path(scratch, "against")),
            entry,
            sets,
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
        )
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else "model"
        return list(
            run_check(name, request, plan_check(request, chosen, settings, asked is not None), settings)
        )


def _as_model(given: Any, example: Any, scratch: Path) -> Path | Model:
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
    left_out = [problem for problem in problems.values() if problem]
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


def run_check(
    name: str, request: Request, plan: CheckPlan, settings: Settings
) -> Generator[Result, None, None]:
    """One worker with all the cores does everything, so that memory holds the model only once."""
    preload(plan.routes)
    # Neither a user's model nor any part of it goes into the cache.
    settings = replace(settings, jobs=1, cache=False)
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch, Executor(settings) as executor:
        info, caveats = CaseInfo(name, SUITE, ()), Caveats()
        try:
            program, caveats = executor.call(
                build, request, settings.reference, Path(scratch), stage=Stage.BUILD
            )
            info = replace(
                info,
                formats=(program.model.format,),
                ops=program.model.ops,
                has_answers=bool(request.expected),
            )
            trial = prepare(executor, info, program)
        except Failure as failure:
            if operator := model_format(plan.format).custom_operator(failure.message):
                problem = f"{name} uses the custom operator {operator}, which the reference cannot run"
                raise UsageError(f"{problem}; give its outputs with --inputs and --expected") from None
            if caveats.advice and failure.verdict is Verdict.INVALID:
                failure.message += f"; {caveats.advice}"
            yield from (failed(info, target, failure) for target in plan.targets)
            return
        checker = _Checker(
            executor, request, trial, caveats, Diagnosis(executor, trial, Path(scratch), MOST_RUNS)
        )
        for target in plan.targets:
            executor.sandbox.replace_if_grown()
            yield checker.result(target)


@dataclass(frozen=True)
class _Checker:
    executor: Executor
    request: Request
    trial: Trial
    caveats: Caveats
    diagnosis: Diagnosis

    def result(self, target: Target) -> Result:
        evaluation = evaluate(self.executor, self.trial, target)
        result, found = with_suspect(self.executor, evaluation), Findings()
        try:
            result, found = self._diagnosed(evaluation, result)
        except Failure as failure:
            result = replace(result, notes=(*result.notes, f"diagnosis stopped: {failure.message}"))
        result = self._gated(result)
        if self.caveats.doubt and result.verdict is Verdict.PASS:
            result = replace(result, verdict=Verdict.INCONCLUSIVE, message=self.caveats.doubt)
        if self.request.reproducer and (is_fault(result) or found.faults):
            result = with_reproducers(
                self.executor, self.trial, target, result, found.faults, self.request.reproducer
            )
        return _without_entry_points(result, self.caveats.lacking) if self.caveats.lacking else result

    def _diagnosed(self, evaluation: Evaluation, result: Result) -> tuple[Result, Findings]:
        target, answered = evaluation.target, result.stage is Stage.COMPARE
        program, found = self.trial.program, Findings()
        quantized = self._quantized_copy(target) if answered or is_fault(result) else None
        if answered and (quantized or self.request.min_sqnr is not None):
            result = replace(result, quantization=self.diagnosis.cost(target))
        if quantized:
            found = self.diagnosis.quantized(quantized, target, result, self._calls_by_operator())
        elif self.request.per_op or (answered and self._is_quantized(program.model)):
            found = self.diagnosis.locate(target, result, self._calls_by_operator())
        elif result.verdict is Verdict.INCONCLUSIVE and result.difference and self.trial.stand_in:
            # The difference may lie in an operator that needs no stand-in.
            found = self.diagnosis.locate(target, result, self._calls_by_operator())
        elif is_fault(result):
            found = self.diagnosis.locate(target, result)
        elif answered and (reason := self._why_look_closer(evaluation, result)):
            found = self._closer(target, result, reason)
        result = with_findings(result, found)
        return _settled(result) if (quantized or found.coarse) and not found.gap else result, found

    def _why_look_closer(self, evaluation: Evaluation, result: Result) -> str:
        reason = coarse.why_too_wide(result, evaluation.expected)
        if not reason and not coarse.has_no_floats(evaluation.expected):
            return ""
        program = self.trial.program
        nodes = self.executor.call(computing_nodes, program.model, program.calls[0].entry)
        return "" if len(nodes) == 1 else reason or coarse.why_ranks_hide(nodes)

    def _closer(self, target: Target, result: Result, reason: str) -> Findings:
        if self.request.expected and not self._reference_gives_the_expected():
            return Findings(
                notes=[f"{reason}, and the reference, which differs from --expected, cannot tell"]
            )
        found = self.diagnosis.look_closer(target, result, self._calls_by_operator())
        if found.layers:
            found.notes.insert(0, f"{reason}, so each operator was also judged alone")
        else:
            found.notes.insert(0, f"{reason}, and no operator could be judged alone")
        return found

    def _reference_gives_the_expected(self) -> bool:
        program = self.trial.program
        reference = reference_for(self.executor, program.model)
        trial = replace(self.trial, program=replace(program, against=()))
        return reference is not None and evaluate(self.executor, trial, reference).result().ok

    def _is_quantized(self, model: Model) -> bool:
        return self.executor.call(quantization.is_quantized, model)

    def _quantized_copy(self, target: Target) -> Model | None:
        """What the target runs, if that is quantized and the model is not."""
        start = self.trial.start_for(target)
        if not (target.quantized_mode or self.trial.program.against) or self._is_quantized(
            self.trial.program.model
        ):
            return None
        if target.quantized_mode and not self._is_quantized(start):
            try:
                start = self.executor.convert(
                    self.executor.pieces(start, target)[0], target, self.trial.calibration
                )
            except Failure as failure:
                _log.info("%s has no quantized copy to look into: %s", target, failure)
                return None
        return start if self._is_quantized(start) else None

    def _calls_by_operator(self) -> list[Call]:
        """Every call that the user chose, or else the first for each entry point."""
        calls = self.trial.program.calls
        if self.request.inputs or self.request.dims:
            return list(calls)
        return list({call.entry: call for call in reversed(calls)}.values())[::-1]

    def _gated(self, result: Result) -> Result:
        least = self.request.min_sqnr
        worst = min(result.quantization, key=lambda cost: cost.sqnr, default=None)
        if least is None or result.verdict not in (Verdict.PASS, Verdict.INCONCLUSIVE):
            return result
        if worst is None:
            message = "--min-sqnr cannot be applied: no float output has any signal"
            return replace(result, verdict=Verdict.INCONCLUSIVE, message=message)
        if worst.sqnr >= least:
            return result
        message = f"{worst.output}: SQNR is {worst.sqnr:.1f} dB, below --min-sqnr {least:g}"
        return replace(result, verdict=Verdict.MISMATCH, message=message, rule="--min-sqnr", budget_used=None)


def _without_entry_points(result: Result, lacking: Sequence[str]) -> Result:
    message = f"--against lacks the entry point {', '.join(map(repr, lacking))}; --entry checks just one"
    if result.verdict not in (Verdict.PASS, Verdict.INCONCLUSIVE):
        return replace(result, notes=(*result.notes, message))
    found = replace(
        result, verdict=Verdict.MISMATCH, stage=Stage.CONVERT, message=message, suspect="converter"
    )
    return replace(found, difference=Difference("structure"), rule="", budget_used=None, sensitivity=None)


def _settled(result: Result) -> Result:
    """Rounding may add up to more than a deep model's outputs, and then its operators decide."""
    verdicts = {layer.verdict for layer in result.layers}
    if result.verdict is not Verdict.INCONCLUSIVE or result.sensitivity is None or verdicts != {Verdict.PASS}:
        return result
    note = f"judged operator by operator, since end to end {result.message}"
    return replace(result, verdict=Verdict.PASS, message="", rule="by operator", notes=(*result.notes, note))
