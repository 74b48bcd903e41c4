"""A folder with the smallest model that shows a fault, a script that runs it, and a bug report."""

import itertools
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opdiff.core.case import Call, CaseInfo, Program
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Expectations
from opdiff.core.files import new_folder
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.core.model_format import model_format, reference_of
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_dtype, is_sequence
from opdiff.diagnose import disclosure, shrink
from opdiff.diagnose.culprits import reference_beside
from opdiff.diagnose.probe import Outcome, as_part, try_program
from opdiff.diagnose.script import CALIBRATION, REPRODUCED, calibrates, script_for
from opdiff.diagnose.search import Fault
from opdiff.diagnose.shrink import Change, Shrunk
from opdiff.engine import registry
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.trial import Trial, expected_for, prepare
from opdiff.engine.worker import announce
from opdiff.formats.tensor_files import describe, write_npz

SCRIPT = "reproduce.py"
MOST_REPRODUCERS = 10


def require_folder(path: Path) -> None:
    """Raises UsageError now if the folder could not be written to later."""
    nearest = next(each for each in (path, *path.resolve().parents) if each.exists())
    if not nearest.is_dir():
        raise UsageError(f"cannot write reproducers to {path}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write reproducers to {path}: Permission denied")


@dataclass(frozen=True)
class _Case:
    """A program of one call that fails on a target. `reference` replaces the format's own."""

    executor: Executor
    info: CaseInfo
    program: Program
    target: Target
    outcome: Outcome
    reference: Target | None


def with_reproducers(
    executor: Executor, trial: Trial, target: Target, result: Result, faults: Sequence[Fault], folder: Path
) -> Result:
    """Writes one for each kind of fault or, if none was located, one of the whole model."""
    reference = reference_beside(executor, trial, target)
    kinds = {(fault.culprit.ops, fault.outcome.verdict): fault for fault in reversed(faults)}
    notes, written = [], []
    chosen: list[Fault | None] = [*reversed(kinds.values())] or [None]
    for fault in chosen[:MOST_REPRODUCERS]:
        try:
            if fault:
                program, on, outcome = fault.probe.program(fault.group), fault.probe.target, fault.outcome
            else:
                program, on = _failing_call(trial, target, result), target
                outcome = Outcome(result.verdict, result.stage, result.message, difference=result.difference)
            path, said = _write(_Case(executor, trial.info, program, on, outcome, reference), result, folder)
        except Failure as failure:
            notes.append(f"no reproducer could be written: {failure.message}")
        else:
            written.append(str(path))
            notes.append(f"{path}: {said}")
    return replace(result, reproducer=next(iter(written), None), notes=(*result.notes, *notes))


def _failing_call(trial: Trial, target: Target, result: Result) -> Program:
    at = result.difference.call if result.difference else 0
    call, program = trial.program.calls[at], trial.program
    model, *against = (
        replace(each, signatures=(each.signature(call.entry),)).for_call(call.inputs)
        for each in (program.model, *([trial.start_for(target)] if program.against else ()))
    )
    route = registry.route(trial.start_for(target).format, target)
    samples = _fitting(model.signature(), trial.calibration()) if route and calibrates(route) else ()
    calls = (Call(call.inputs, call.entry, trial.outputs[at], tolerance=call.tolerance),)
    return Program(model, calls, tuple(against), calibration=samples)


def _fitting(signature: Signature, samples: Sequence[Tensors]) -> tuple[Tensors, ...]:
    """Without those of other entry points."""
    return tuple(
        sample
        for sample in samples
        if all(spec.name in sample and _fits(sample[spec.name], spec) for spec in signature.inputs)
    )


def _fits(array: Array, spec: TensorSpec) -> bool:
    shape = array.shape if spec.shape is None else spec.shape
    sizes = (want == size for want, size in zip(shape, array.shape, strict=False) if isinstance(want, int))
    return array.dtype == as_dtype(spec.dtype) and len(shape) == array.ndim and all(sizes)


def _shrunk(case: _Case) -> Shrunk:
    def attempt(change: Change) -> Shrunk | None:
        try:
            program, drawn = case.executor.call(shrink.changed, case.program, change, case.reference)
        except Failure:
            return None
        (outcome,) = try_program(case.executor, case.info, program, case.target)
        symptoms = {each.difference and each.difference.symptom for each in (outcome, case.outcome)}
        return (
            Shrunk(program, outcome, drawn) if outcome.is_like(case.outcome) and len(symptoms) == 1 else None
        )

    unchanged = Shrunk(case.program, case.outcome)
    try:
        contents = case.executor.call(shrink.contents_of, case.program)
    except Failure:
        return unchanged
    return shrink.shrink(unchanged, contents, attempt)


def _write(case: _Case, result: Result, parent: Path) -> tuple[Path, str]:
    """The folder, and what its reader must know. It appears whole, and never in place of another."""
    small = _shrunk(case)
    executor, target, program = case.executor, case.target, small.program
    trial = prepare(executor, as_part(case.info), program)
    start, evaluation = trial.start_for(target), evaluate(executor, trial, target)
    (expected,) = evaluation.expected or expected_for(executor, trial, target)
    parent.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^\w.=]+", "-", "-".join([*program.model.ops[:4], str(target)]), flags=re.ASCII)[:80]
    with new_folder(parent / (stem if at == 1 else f"{stem}-{at}") for at in itertools.count(1)) as draft:
        folder = draft.path
        files = executor.call(write_files, program, start, expected, folder, target)
        written, file = files[0], Path(str(files[0].content)).name
        kept = executor.call(disclosure.statements, folder, files, small.drawn, bool(program.calibration))
        if (folder / SCRIPT).exists():
            shown, printed = executor.call(run_script, folder, small.outcome.verdict)
            status = f"{SCRIPT} was run, and {'reproduces' if shown else 'did NOT reproduce'} the fault."
        else:
            status, printed = f"There is no script for {target}, whose tools opdiff cannot spell out.", ""
        status = " ".join([status, *kept])
        report = _report(case, small, result, written, file, status, printed)
        (folder / "report.md").write_text(report, encoding="utf-8")
    return draft.path, status


def write_files(
    program: Program,
    start: Model,
    expected: Expectations,
    folder: Path,
    target: Target,
) -> list[Model]:
    """All but the report. Returns the model as it was written, and then the original if it has one."""
    inputs = program.calls[0].inputs
    if any(map(is_sequence, (*inputs.values(), *(each.value for each in expected.values())))):
        raise Failure(Verdict.UNSUPPORTED, Stage.BUILD, "an .npz file cannot hold a sequence")
    route = registry.route(start.format, target)
    prepared = route.tools[0].prepared(start, target) if route else start
    models = {"model": prepared, **({"original": program.model} if program.against else {})}
    files = [model_format(each.format).write(each, folder, stem) for stem, each in models.items()]
    written = files[0]
    before, after = start.signature(), written.signature()
    names = {old.name: new.name for old, new in zip(before.inputs, after.inputs, strict=True)}
    right = {new.name: expected[old.name] for old, new in zip(before.outputs, after.outputs, strict=True)}
    write_npz(folder / "inputs.npz", {new: inputs[old] for old, new in names.items()})
    write_npz(folder / "expected.npz", {name: each.value for name, each in right.items()})
    allowed = {name: each.allowed for name, each in right.items() if each.allowed is not None}
    write_npz(folder / "allowed.npz", allowed)
    if choices := _choices(
        right, {old.name: new.name for old, new in zip(before.outputs, after.outputs, strict=True)}
    ):
        write_npz(folder / "alternatives.npz", choices)
    route = registry.route(written.format, target)
    if route and calibrates(route):
        samples = enumerate(program.calibration or [inputs])
        write_npz(
            folder / CALIBRATION,
            {f"{at}/{new}": each[old] for at, each in samples for old, new in names.items()},
        )
    if script := route and script_for(written, route):
        (folder / SCRIPT).write_text(script, encoding="utf-8")
    return files


def _choices(right: Expectations, renamed: Mapping[str, str]) -> dict[str, Array]:
    """Under `KIND/OUTPUT`: the alternatives with their budgets, and the axis and leader of a free order."""
    arrays = {}
    for name, each in right.items():
        if others := each.alternatives:
            budgets = [np.zeros(one.value.shape) if one.allowed is None else one.allowed for one in others]
            arrays[f"values/{name}"] = np.stack([one.value for one in others])
            arrays[f"allowed/{name}"] = np.stack(budgets)
        if order := each.any_order:
            arrays[f"axis/{name}"] = np.array(order.axis)
            arrays[f"leader/{name}"] = np.array(renamed.get(order.group, name))
    return arrays


def run_script(folder: Path, verdict: Verdict) -> tuple[bool, str]:
    """Whether it failed in the way that it should, and its last words."""
    announce(Stage.RUN, SCRIPT, slow=True)
    done = subprocess.run(
        [sys.executable, SCRIPT], cwd=folder, capture_output=True, errors="replace", check=False
    )
    if done.returncode < 0:
        return verdict is Verdict.CRASH, f"Killed by {signal.Signals(-done.returncode).name}"
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines() or [""]
    last = next((line for line in lines if line.startswith(REPRODUCED)), lines[-1])
    died = bool(re.fullmatch(rf"{REPRODUCED}: .* died of signal \d+", last))
    return died if verdict is Verdict.CRASH else last.startswith(REPRODUCED) and not died, last


def _report(
    case: _Case, small: Shrunk, result: Result, written: Model, file: str, status: str, printed: str
) -> str:
    target, program, outcome = case.target, small.program, small.outcome
    route = registry.route((program.against or [program.model])[0].format, target)
    reference = case.reference or reference_of(program.model.format)
    versions = registry.versions(filter(None, [route, registry.route(program.model.format, reference)]))
    signature = written.signature()
    ops = re.sub(r"[^\w +.]", "", " + ".join(program.model.ops[:8]))
    what = "crashes" if outcome.verdict is Verdict.CRASH else "gives wrong results"
    again = [
        "opdiff",
        "check",
        file,
        "--inputs",
        "inputs.npz",
        "--expected",
        "expected.npz",
        *(["--entry", signature.symbol] if signature.symbol and signature.name != MAIN else []),
        "-t",
        str(target),
    ]
    sections = {
        "What happens": [
            outcome.message,
            *([f"suspect: {result.suspect}"] if result.suspect else []),
            result.evidence,
        ],
        "The model": [
            f"file: {file}",
            f"operators: {', '.join(program.model.ops)}",
            f"inputs: {describe(signature.inputs)}",
            f"outputs: {describe(signature.outputs)}",
            f"right values: from {reference}" + (", on the model named original" if program.against else ""),
        ],
        "To reproduce": [f"$ python {SCRIPT}", printed] if printed else [f"$ {shlex.join(again)}"],
        "Versions": [
            *(f"{name} {version}" for name, version in versions.items()),
            f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        ],
    }
    parts = [f"# {ops} {what} on {target.runtime}", status]
    for title, lines in sections.items():
        # Indented, no name or message can close the block and turn into markup.
        block = "\n".join(f"    {piece}" for line in lines for piece in line.splitlines())
        parts.append(f"## {title}\n\n{block}")
    return "\n\n".join(parts) + "\n"
