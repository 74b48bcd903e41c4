"""The flags that say how a model is called, for `check`, `export` and `bisect`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from opdiff.core.errors import UsageError
from opdiff.core.model_format import all_formats
from opdiff.diagnose import python_files
from opdiff.diagnose.request import Request

T = TypeVar("T")


def _numbers(text: str, form: str) -> tuple[str, list[float]]:
    name, _, listed = text.rpartition("=")
    try:
        # Whole numbers stay whole, since a float cannot hold every 64-bit integer.
        numbers = [
            int(each) if each.strip().lstrip("+-").isdecimal() else float(each) for each in listed.split(",")
        ]
    except ValueError:
        numbers = []
    if not name.strip() or not numbers:
        raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
    return name.strip(), numbers


def _dim(text: str) -> tuple[str, list[int]]:
    form = "NAME=SIZE[,SIZE...]"
    name, sizes = _numbers(text, form)
    if not all(isinstance(size, int) for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
    return name, [int(size) for size in dict.fromkeys(sizes)]


def _range(text: str) -> tuple[str, tuple[float, float]]:
    name, bounds = _numbers(text, "NAME=LOW,HIGH")
    if len(bounds) != 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=LOW,HIGH")
    return name, (bounds[0], bounds[1])


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("calling a model").add_argument
    for flag, summary in {
        "--inputs": ".npz, .npy, .json or ONNX .pb, or NAME=FILE; repeatable (default: generated)",
        "--expected": "the right outputs for --inputs, in place of the reference's",
        "--calibration": "samples to quantize with, and to measure the cost on",
    }.items():
        add(flag, action="append", default=[], metavar="FILE", help=summary)
    add(
        "--dim",
        type=_dim,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="sizes of a dynamic dimension",
    )
    add(
        "--range", type=_range, action="append", default=[], metavar="NAME=LOW,HIGH", help="an input's values"
    )
    add("--example-only", action="store_true", help="try no other values or sizes than a model's own example")
    add("--entry", metavar="NAME", help="the signature to check (default: all, or the first with --inputs)")
    add("--against", type=Path, metavar="CONVERTED", help="take this file in place of converting the model")


def _once_each(flag: str, pairs: Sequence[tuple[str, T]]) -> dict[str, T]:
    if len(dict(pairs)) < len(pairs):
        raise UsageError(f"{flag} is given twice for one name")
    return dict(pairs)


def request_for(model: Path, args: argparse.Namespace) -> Request:
    dims, ranges = _once_each("--dim", args.dim), _once_each("--range", args.range)
    return Request(
        model,
        args.against,
        args.entry,
        args.inputs,
        args.expected,
        args.calibration,
        dims,
        ranges,
        example_only=args.example_only,
    )


def model_among(args: argparse.Namespace, done: str) -> Request | None:
    """None if the command was given suites. Raises UsageError for flags of the other kind."""
    paths = [Path(each) for each in args.suites]
    formats = (
        [each for _, each in all_formats([])] if any(path.exists() or path.suffix for path in paths) else []
    )
    models = [
        path for path in paths if python_files.file_of(path) or any(each.recognizes(path) for each in formats)
    ]
    request = request_for(models[0] if models else Path(), args)
    if not models:
        if request != Request(Path(), inputs=[], expected=[], calibration=[]):
            raise UsageError("the flags for calling a model, such as --inputs, do not go with suites")
        return None
    if len(paths) > 1:
        raise UsageError(f"a model is {done} by itself, and {models[0]} is one")
    if args.texts or args.ops or args.ids or args.quick or args.shard or args.file_flags:
        raise UsageError("the flags that choose cases, such as -k, do not go with a model")
    return request


def files_to_read(request: Request) -> list[str | Path]:
    tensors = (*request.inputs, *request.expected, *request.calibration)
    named = (text.partition("=")[2] for text in tensors)
    models = (
        python_files.file_of(each) or each
        for each in (request.model, request.against)
        if isinstance(each, Path)
    )
    return [each for each in (*models, *tensors, *named) if each]
