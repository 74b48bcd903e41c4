"""What workers are asked to do. Each step announces who it belongs to."""

import functools
import pkgutil
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opdiff.core.case import Call, Case, CaseInfo, Program, ScriptCase, Source
from opdiff.core.errors import ToolError, Unsupported, UsageError, one_line
from opdiff.core.expectation import Expectations
from opdiff.core.model import Model, Signature
from opdiff.core.result import Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors, as_array
from opdiff.engine import deferred, expect, reads, registry
from opdiff.engine.applied import Applied, observe, without_effect
from opdiff.engine.failure import Failure, describe, is_rejection, raised
from opdiff.engine.side_effects import refusal, side_effects
from opdiff.engine.worker import announce, on_each_import, throughout, using


@dataclass(frozen=True, slots=True)
class CaseRef:
    """A case as the parent knows it. Its functions exist only in a worker that has loaded the source."""

    source: Source
    info: CaseInfo
    is_script: bool = False
    inspects: bool = False


_loaded: dict[Source, Mapping[str, Case | ScriptCase]] = {}


def cases_of(source: Source) -> Mapping[str, Case | ScriptCase]:
    if source not in _loaded:
        deferred.need(source)
        _loaded[source] = _load(source)
    return _loaded[source]


def _load(source: Source) -> Mapping[str, Case | ScriptCase]:
    progress = functools.partial(announce, Stage.BUILD, source.location, slow=not source.is_code)
    progress()
    cases: dict[str, Case | ScriptCase] = {}
    try:
        with on_each_import(progress), reads.recording(source):
            for case in pkgutil.resolve_name(source.loader)(source):
                progress()
                if cases.setdefault(case.info.id, case) is not case:
                    raise UsageError(f"{source.location} defines the case {case.info.id} twice")
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{place_of(error, source.location)}: {describe(error)}") from error
    return cases


def place_of(error: BaseException, location: str) -> str:
    """The last line of the user's file that led to the error."""
    path = Path(location).resolve()
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    lines = [line for name, line in places if Path(name).resolve() == path]
    return f"{location}:{lines[-1]}" if lines else location


def list_cases(source: Source) -> list[CaseRef]:
    # A light source is listed in a process that may outlast its file.
    cases = _load(source) if source.light else cases_of(source)
    return [
        CaseRef(source, case.info, isinstance(case, ScriptCase), getattr(case, "inspect", None) is not None)
        for case in cases.values()
    ]


def _find(source: Source, case_id: str) -> Case | ScriptCase:
    if case_id not in cases_of(source):
        message = f"{source.location} makes other cases each time that it is loaded"
        raise Failure(Verdict.INVALID, Stage.BUILD, message)
    return cases_of(source)[case_id]


def build(source: Source, case_id: str) -> Program:
    case = _find(source, case_id)
    assert isinstance(case, Case)
    announce(Stage.BUILD, "building the case")
    try:
        with reads.recording(source):
            program = case.build()
        _refuse_side_effects(program)
        return program
    except Failure:
        raise
    except Exception as error:
        _raise_if_skip(error)
        failure = _raised_in(source, Verdict.INVALID, Stage.BUILD, error)
        failure.rejected = is_rejection(error, Path(source.location))
        raise failure from error


def _refuse_side_effects(program: Program) -> None:
    for model in {program.model, *program.against}:
        if effects := side_effects(model):
            raise Failure(Verdict.UNSUPPORTED, Stage.BUILD, refusal(effects, min(effects)))


def _raise_if_skip(error: Exception) -> None:
    import unittest

    if isinstance(error, unittest.SkipTest):
        raise _skipped(f"the test skips itself: {error}") from error


def _skipped(reason: str) -> Failure:
    return Failure(Verdict.INVALID, Stage.BUILD, one_line(reason), declared=True)


def _raised_in(source: Source, verdict: Verdict, stage: Stage, error: Exception) -> Failure:
    failure = raised(verdict, stage, error)
    if (place := place_of(error, source.location)) != source.location:
        failure.message = f"{place}: {failure.message}"
    return failure


def inspect(source: Source, case_id: str, converted: Model) -> None:
    case = _find(source, case_id)
    assert isinstance(case, Case) and case.inspect is not None
    announce(Stage.CONVERT, "the suite's check of the converted model")
    reads.give_up(source, "it inspects converted models")
    try:
        case.inspect(converted)
    except AssertionError as error:
        raise raised(Verdict.MISMATCH, Stage.CONVERT, error) from error


def convert(
    name: str, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors], python: str | None
) -> Model:
    converter = registry.converter(name)
    with using(name, converter, Stage.CONVERT, model):
        if model.stateful and not converter.keeps_state:
            raise Unsupported("the model keeps state between calls, which this route cannot carry")
        arguments = model, settings, calibration
        converted = converter.convert_in(python, *arguments) if python else converter.convert(*arguments)
        if not isinstance(converted, Model) or converted.format != converter.produces:
            raise ToolError(f"it did not return a Model in the format {converter.produces!r}")
        return converted


def execute(
    model: Model,
    target: Target,
    calls: Sequence[Call],
    described: Sequence[Signature] = (),
    converters: Sequence[str] = (),
) -> tuple[list[Tensors], list[Applied]]:
    """The outputs of each call on one fresh session, and what really ran each signature in `described`."""
    runtime = registry.runtime(target)
    with using(target.runtime, runtime, Stage.LOAD, model):
        if model.stateful and not runtime.keeps_state:
            raise Unsupported("the model keeps state between calls, which this runtime cannot")
        session = runtime.load(model, target)
    outputs: list[Tensors] = []
    for call in calls:
        with using(target.runtime, runtime, Stage.RUN, model):
            answer = session.call(call.entry, {name: array.copy() for name, array in call.inputs.items()})
            outputs.append({name: as_array(value).copy() for name, value in answer.items()})
    with using(target.runtime, runtime, Stage.RUN, model):
        applied = [observe(session, model, target, signature, converters) for signature in described]
        del session
    return outputs, applied


def run_here(model: Model, target: Target, calls: Sequence[Call]) -> list[Tensors]:
    return _run_here(model, target, calls)[0]


def _run_here(
    model: Model, target: Target, calls: Sequence[Call], *, described: bool = False
) -> tuple[list[Tensors], list[Applied]]:
    route = registry.route(model.format, target)
    if route is None:
        raise Failure(Verdict.UNSUPPORTED, Stage.CONVERT, registry.why_no_route(model.format, target))
    for name in route.converters:
        converter, samples = registry.converter(name), [call.inputs for call in calls]
        model = convert(name, model, converter.settings(target), samples, converter.python(target))
    return execute(model, target, calls, model.signatures[:1] if described else (), route.converters)


def budget(
    model: Model,
    calls: Sequence[Call],
    outputs: Sequence[Tensors],
    precision: str | None,
    reference: Target | None,
    quantizes: str,
    tail: int | None,
    also_cheap: bool,
) -> list[Expectations]:
    def run(moved: Sequence[Call]) -> list[Tensors]:
        if reference is None:
            raise Unsupported("the reference is not installed")
        with throughout(Stage.BUDGET):
            return run_here(model, reference, moved)

    return expect.expectations(model, calls, outputs, precision, run, quantizes, tail, also_cheap)


def run_script(source: Source, case_id: str, target: Target) -> None:
    case = _find(source, case_id)
    assert isinstance(case, ScriptCase)
    ran = False
    applied: list[Applied] = []

    def run(model: Model, inputs: Tensors) -> Tensors:
        nonlocal ran
        ran = True
        try:
            calls = [Call(inputs, model.signature().name)]
            (outputs,), seen = _run_here(model, target, calls, described=True)
            applied.extend(seen)
            return outputs
        finally:
            announce(Stage.COMPARE, "the test")

    announce(Stage.BUILD, "the test")
    reads.give_up(source, "it has tests that run by themselves")
    try:
        case.script(run)
    except Failure:
        raise
    except AssertionError as error:
        raise _raised_in(source, Verdict.MISMATCH, Stage.COMPARE, error) from error
    except Unsupported as error:
        raise raised(Verdict.UNSUPPORTED, Stage.CONVERT, error) from error
    except ToolError as error:
        raise raised(Verdict.ERROR, Stage.CONVERT, error) from error
    except Exception as error:
        _raise_if_skip(error)
        raise _raised_in(source, Verdict.INVALID, Stage.COMPARE if ran else Stage.BUILD, error) from error
    if not ran:
        raise _skipped("the test returned without running anything on the target")
    if binding := without_effect(target, applied)[0]:
        raise Failure(Verdict.UNSUPPORTED, Stage.LOAD, "; ".join(binding))
