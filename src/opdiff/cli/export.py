"""`opdiff export`."""

import argparse
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from opdiff.bundles.archive import writing_folder, writing_zip
from opdiff.bundles.bundle_writer import BundleWriter, portable_spelling
from opdiff.bundles.export import Writer, export
from opdiff.bundles.litert_zip_writer import LiteRTZipWriter, label_of
from opdiff.bundles.onnx_folder_writer import OnnxFolderWriter
from opdiff.cli import terminal
from opdiff.cli.options import add_engine_options
from opdiff.cli.selecting import add_selection_options, left_out, plan_for, select
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import registry, target_text
from opdiff.engine.options import configured
from opdiff.engine.plan import Plan
from opdiff.engine.rejections import miscounted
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
    add_selection_options(parser)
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
    selection = select(args, settings)
    if not selection.cases:
        return 2
    if args.edgetpu and targets[0].quantized_mode is None:
        selection = replace(
            selection, chosen=[case for case in selection.chosen if "int8" in case.info.options]
        )
    plan, gaps = plan_for(selection, targets, settings, asked_for=asked is not None)
    results = []
    with (
        (writing_folder if as_folder else writing_zip)(args.output) as add,
        terminal.progress(plan.size) as advance,
        closing(export(plan, settings, _writer(args, plan), add)) as exported,
    ):
        for result in exported:
            advance(result)
            results.append(_excused(args, result))
        if not (written := sum(result.verdict is Verdict.PASS for result in results)):
            raise UsageError(f"nothing could be exported; {results[0].case}: {results[0].message}")
    results += miscounted(selection.listed, results, settings)
    if omitted := [result for result in results if result.verdict is not Verdict.PASS]:
        print("Not exported:")
        terminal.summarize(omitted)
    print("\n".join([*left_out(selection, plan), f"Wrote {count(written, 'case')} to {args.output}"]))
    return 2 if selection.problems or gaps else 0 if all(result.ok for result in results) else 1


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


def _writer(args: argparse.Namespace, plan: Plan) -> Writer:
    if args.format == "tflite-zip":
        return LiteRTZipWriter(re.sub(r"[^\w-]", "_", args.output.stem), plan, args.save_graphdefs)
    if args.format == "onnx":
        return OnnxFolderWriter()
    return BundleWriter(registry.versions(plan.routes), {each for job in plan.jobs for each in job.targets})


def _excused(args: argparse.Namespace, result: Result) -> Result:
    if result.stage is not Stage.CONVERT or result.verdict in (Verdict.PASS, Verdict.INTERNAL):
        return result
    for pattern in args.known_bug:
        if pattern.search(result.case) or pattern.search(label_of(result.suite, result.params)):
            return replace(result, known=pattern.pattern)
    return replace(result, known="converter errors are ignored") if args.ignore_converter_errors else result
