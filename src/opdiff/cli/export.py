"""`opdiff export`."""

import argparse
import re
import tempfile
from collections.abc import Collection, Generator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path

from opdiff.bundles.archive import AddFile, writing_folder, writing_zip
from opdiff.bundles.bundle_writer import BundleWriter, portable_spelling
from opdiff.bundles.export import Writer, export, packaged, write
from opdiff.bundles.litert_zip_writer import LiteRTZipWriter, label_of
from opdiff.bundles.onnx_folder_writer import OnnxFolderWriter
from opdiff.cli import progress, summary
from opdiff.cli.model_options import add_model_options, files_to_read, model_among
from opdiff.cli.options import add_engine_options
from opdiff.cli.selecting import add_selection_options, left_out, plan_for, select
from opdiff.core.case import CaseInfo
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import python_files
from opdiff.diagnose.check import plan_check, prepared
from opdiff.diagnose.request import Request
from opdiff.engine import registry, target_text
from opdiff.engine.failure import Failure
from opdiff.engine.options import configured
from opdiff.engine.progress import Status
from opdiff.engine.registry import Route
from opdiff.engine.rejections import miscounted
from opdiff.engine.settings import Settings
from opdiff.formats.names import Format
from opdiff.report.messages import count

# The formats that hold one kind of model, with that kind and the default target.
_FIXED = {"tflite-zip": (Format.TFLITE, "litert"), "onnx": (Format.ONNX, "onnx-reference")}


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from error


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser, "a model, ")
    add_model_options(parser)
    add_engine_options(parser)
    add = parser.add_argument_group("exporting").add_argument
    add("--format", type=str.lower, choices=["opdiff", *_FIXED], default="opdiff", help="default: opdiff")
    add("-o", "--output", type=Path, required=True, metavar="PATH", help="a .zip, or for onnx a new folder")
    add(
        "--known-bug",
        type=_pattern,
        action="append",
        default=[],
        metavar="PATTERN",
        help="excuse converter errors in cases whose id or LiteRT label matches (repeatable)",
    )
    add("--ignore-converter-errors", action="store_true", help="excuse every converter error")
    add("--save-graphdefs", action="store_true", help="tflite-zip: add each TensorFlow graph as text")
    add(
        "--edgetpu",
        action="store_true",
        help="tflite-zip: only the int8 cases, with uint8 inputs and outputs",
    )


def run(args: argparse.Namespace) -> int:
    asked, settings = configured(vars(args))
    targets = _targets(args, asked)
    as_folder = args.format == "onnx" and args.output.suffix.lower() != ".zip"
    _require_free(args, as_folder)
    writing = (writing_folder if as_folder else writing_zip)(args.output)
    if model := _model(args):
        assert isinstance(model.model, Path)
        # The folders on this machine are no part of the case's id.
        name = model.model.resolve().name
        with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
            model = python_files.resolved(model, settings, Path(scratch))
            return _export_model(args, name, model, targets, settings, asked is not None, writing)
    selection = select(args, settings)
    if not selection.cases:
        return 2
    if args.edgetpu and targets[0].quantized_mode is None:
        selection = replace(
            selection, chosen=[case for case in selection.chosen if "int8" in case.info.options]
        )
    plan, gaps = plan_for(selection, targets, settings, asked_for=asked is not None)
    cases = [(job.case.info, target) for job in plan.jobs for target in job.targets]
    writer = _writer(args, cases, plan.routes)
    with writing as add:
        results = _collected(args, export(plan, settings, writer, add), plan.size)
    status = _summarized(
        args, results, miscounted(selection.listed, results, settings), left_out(selection, plan)
    )
    return 2 if selection.problems or gaps else status


def _model(args: argparse.Namespace) -> Request | None:
    """None for suites. Raises UsageError for flags of the other kind."""
    if (request := model_among(args, "exported")) is None:
        return None
    if any(Path(each).resolve() == args.output.resolve() for each in files_to_read(request)):
        raise UsageError(f"cannot write {args.output}: this export reads it")
    return request


def _export_model(
    args: argparse.Namespace,
    name: str,
    request: Request,
    targets: Sequence[Target],
    settings: Settings,
    asked_for: bool,
    writing: AbstractContextManager[AddFile],
) -> int:
    plan = plan_check(request, targets, settings, asked_for)
    with prepared(name, request, plan, settings, Status()) as model:
        trial, caveats = model.trial, model.caveats
        if isinstance(trial, Failure) or caveats.doubt or caveats.lacking:
            why = trial.message if isinstance(trial, Failure) else caveats.doubt or caveats.what_is_lacking
            raise UsageError(f"nothing could be exported; {name}: {why}")
        writer = _writer(args, [(model.info, target) for target in plan.targets], plan.routes)
        outcomes = (packaged(model.executor, trial, each, writer, conclusive=True) for each in plan.targets)
        with writing as add:
            results = _collected(args, write(outcomes, writer, add), len(plan.targets))
    notes = [*trial.program.model.notes, *trial.notes, *(f"Left out {why}" for why in plan.left_out)]
    return _summarized(args, results, [], notes)


def _collected(args: argparse.Namespace, exported: Generator[Result, None, None], total: int) -> list[Result]:
    results = []
    with progress.of_results(total) as advance, closing(exported):
        for result in exported:
            advance(result)
            results.append(_excused(args, result))
    if not any(result.verdict is Verdict.PASS for result in results):
        raise UsageError(f"nothing could be exported; {results[0].case}: {results[0].message}")
    return results


def _summarized(
    args: argparse.Namespace, results: Sequence[Result], further: Sequence[Result], notes: Sequence[str]
) -> int:
    """The exit status."""
    written = sum(result.verdict is Verdict.PASS for result in results)
    if omitted := [result for result in (*results, *further) if result.verdict is not Verdict.PASS]:
        print("Not exported:")
        summary.show(omitted)
    print("\n".join([*notes, f"Wrote {count(written, 'case')} to {args.output}"]))
    return 0 if all(result.ok for result in omitted) else 1


def _targets(args: argparse.Namespace, asked: str | None) -> list[Target]:
    if (args.edgetpu or args.save_graphdefs) and args.format != "tflite-zip":
        raise UsageError("--edgetpu and --save-graphdefs need --format tflite-zip")
    if args.format not in _FIXED:
        return list({portable_spelling(each): each for each in target_text.parse_targets(asked)}.values())
    model_format, default = _FIXED[args.format]
    first, *others = target_text.parse_targets(asked or default)
    if others or {*registry.runtime(first).formats} - {Format.ORT} != {model_format}:
        raise UsageError(
            f"--format {args.format} takes one target that loads only {model_format}, such as {default}"
        )
    return [first.with_option("io", "uint8") if args.edgetpu else first]


def _require_free(args: argparse.Namespace, as_folder: bool) -> None:
    path: Path = args.output
    if any(Path(suite).resolve() == path.resolve() for suite in args.suites if Path(suite).exists()):
        raise UsageError(f"cannot write {path}: it is a suite of this export")
    if not as_folder and path.suffix.lower() != ".zip":
        raise UsageError(f"cannot write {path}: a bundle's name ends in .zip")
    if as_folder and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"cannot write {path}: it is there already, and is not an empty folder")
    require_writable(path / "model.onnx" if path.is_dir() and as_folder else path)


def _writer(
    args: argparse.Namespace, cases: Sequence[tuple[CaseInfo, Target]], routes: Collection[Route]
) -> Writer:
    if args.format == "tflite-zip":
        return LiteRTZipWriter(re.sub(r"[^\w-]", "_", args.output.stem), cases, args.save_graphdefs)
    if args.format == "onnx":
        return OnnxFolderWriter()
    return BundleWriter(registry.versions(routes), {target for _, target in cases})


def _excused(args: argparse.Namespace, result: Result) -> Result:
    if result.stage is not Stage.CONVERT or result.verdict in (Verdict.PASS, Verdict.INTERNAL):
        return result
    for pattern in args.known_bug:
        if pattern.search(result.case) or pattern.search(label_of(result.suite, result.params)):
            return replace(result, known=pattern.pattern)
    return replace(result, known="converter errors are ignored") if args.ignore_converter_errors else result
