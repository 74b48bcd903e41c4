"""`opdiff check`."""

import argparse
import math
import shlex
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from opdiff.cli import progress, terminal
from opdiff.cli.main import INTERRUPTED
from opdiff.cli.model_options import add_model_options, files_to_read, request_for
from opdiff.cli.options import add_engine_options, decisive_flags
from opdiff.cli.outputs import add_output_options, check_outputs, exit_status, finish
from opdiff.core import fingerprint
from opdiff.core.result import Result, Verdict
from opdiff.diagnose import python_files
from opdiff.diagnose.check import CheckPlan, plan_check, run_check
from opdiff.diagnose.request import Request
from opdiff.engine import registry, target_text
from opdiff.engine.options import configured
from opdiff.engine.progress import Status
from opdiff.engine.settings import Settings
from opdiff.judge.sensitivity import percent
from opdiff.report.messages import count
from opdiff.report.results_file import Results

SHOWN_LAYERS = 5
LONGEST_NAME = 60


def _decibels(text: str) -> float:
    try:
        value = float(text.lower().removesuffix("db"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of decibels")
    return value


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="FILE.py:NAME, a .pt2, .onnx, .tflite, .keras or .h5 file, or a SavedModel",
    )
    add_model_options(parser)
    add = parser.add_argument_group("diagnosis").add_argument
    add("--per-op", action="store_true", help="run each operator alone even if the outputs are right")
    add(
        "--min-sqnr",
        type=_decibels,
        metavar="DB",
        help="fail if an output's SQNR against the float model is lower",
    )
    add(
        "--reproducer", type=Path, metavar="DIR", help="write a small model, script and report for each fault"
    )
    add_engine_options(parser)
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    diagnosis = {"per_op": args.per_op, "min_sqnr": args.min_sqnr, "reproducer": args.reproducer}
    request = replace(request_for(args.model, args), **diagnosis)
    asked, settings = configured(vars(args))
    targets = target_text.parse_targets(asked)
    check_outputs(args, files_to_read(request))
    flags = [*_flags(request), *decisive_flags(settings)]
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        request = python_files.resolved(request, settings, Path(scratch))
        return _checked(
            args, request, plan_check(request, targets, settings, asked is not None), settings, flags
        )


def _checked(
    args: argparse.Namespace, request: Request, plan: CheckPlan, settings: Settings, flags: Sequence[str]
) -> int:
    results: list[Result] = []
    notes = [f"Left out {why}" for why in plan.left_out]
    try:
        with (
            progress.of_activity(len(plan.targets), results) as show,
            closing(run_check(str(args.model), request, plan, settings, Status(show))) as arriving,
        ):
            for result in arriving:
                command = shlex.join(["opdiff", "check", str(args.model), "-t", result.target, *flags])
                results.append(replace(result, source=str(args.model), command="" if result.ok else command))
    except KeyboardInterrupt:
        notes.append(f"Interrupted after {len(results)} of {count(len(plan.targets), 'target')}")
    complete = len(results) == len(plan.targets)
    for result in results:
        _print_details(result)
    notes += [f"{result.target}: {note}" for result in results for note in result.notes]
    outcome = Results(results, registry.versions(plan.routes), complete, processor=fingerprint.of_processor())
    status = exit_status(args, finish(args, outcome, whole=False, notes=notes))
    return status if complete else INTERRUPTED


def _flags(request: Request) -> Iterator[str]:
    pairs = [
        ("--against", request.against),
        ("--entry", request.entry),
        *(("--inputs", each) for each in request.inputs),
        *(("--expected", each) for each in request.expected),
        *(("--calibration", each) for each in request.calibration),
        *(("--dim", f"{name}={','.join(map(str, sizes))}") for name, sizes in request.dims.items()),
        *(("--range", f"{name}={low},{high}") for name, (low, high) in request.ranges.items()),
        ("--min-sqnr", request.min_sqnr),
    ]
    yield from (word for flag, value in pairs if value is not None for word in (flag, str(value)))
    yield from ["--example-only"] if request.example_only else []
    yield from ["--per-op"] if request.per_op else []


def _print_details(result: Result) -> None:
    lines = []
    if result.verdict is Verdict.PASS and result.sensitivity is not None:
        lines.append(f"sensitivity {percent(result.sensitivity)} of the outputs' size")
    for cost in result.quantization:
        top1 = "" if cost.top1 is None else f", top-1 agreement {cost.top1:.0%}"
        lines.append(f"{cost.output} against float: SQNR {cost.sqnr:.1f} dB, cosine {cost.cosine:.4f}{top1}")
    if result.layers:
        right = [layer for layer in result.layers if layer.verdict is Verdict.PASS]
        steps = [layer.steps for layer in right if layer.steps is not None]
        within = (
            f", the quantized ones within {count(int(max(steps)), 'step')} of the reference kernels"
            if steps
            else ""
        )
        if seen := [layer.sensitivity for layer in right if layer.sensitivity]:
            within += f", at a median sensitivity of {percent(statistics.median(seen))}"
        lines.append(f"{len(right)} of {count(len(result.layers), 'operator')} right alone{within}")
    screen = terminal.console()
    for line in lines:
        screen.print(terminal.plain(f"{result.target}: {line}"), soft_wrap=True)
    if losses := result.losses[:SHOWN_LAYERS]:
        rows = [[each.node.partition(";")[0][-LONGEST_NAME:], each.op, f"{each.sqnr:.1f}"] for each in losses]
        terminal.print_table(["layer that loses most by itself", "operator", "SQNR dB"], rows)
    if lines:
        screen.print()
