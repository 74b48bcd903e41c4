"""The flags that say where and how cases run, for every command that runs any."""

import argparse
import math
import re
import shlex

from opdiff.core.case import Source
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Tolerance
from opdiff.core.result import Result
from opdiff.engine import cache, target_text
from opdiff.engine.settings import DEFAULT_TIMEOUT, Settings, cores

_MEMORY_UNITS = {"k": 1 << 10, "": 1 << 20, "m": 1 << 20, "g": 1 << 30}


def _number(text: str, wanted: str, low: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
    return value


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _seconds(text: str) -> float:
    return _number(text.removesuffix("s"), "a number of seconds above 0", math.ulp(0))


def _tolerance(text: str) -> float:
    return _number(text, "a number of 0 or more", 0)


def _memory(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])(?:i?b)?)?", text.strip().lower())
    size = int(float(match[1]) * _MEMORY_UNITS[match[2] or ""]) if match else 0
    if size < 16 << 20:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size of 16M or more, such as 500M or 2G")
    return size


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("targets and limits").add_argument
    add(
        "-t",
        "--targets",
        action="append",
        help="comma-separated NAME[:OPTION]... (default: each installed one of the four runtimes)",
    )
    add("--reference", metavar="TARGET", help="take the right answers from this target")
    add("--rtol", type=_tolerance, metavar="X", help="a relative tolerance in place of the error budget")
    add("--atol", type=_tolerance, metavar="X", help="an absolute tolerance in place of the error budget")
    add(
        "-j", "--jobs", type=_count, default=cores(), metavar="N", help="workers (default: one for each core)"
    )
    add(
        "--timeout",
        type=_seconds,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="the longest that one stage of a case may take (default: %(default)g)",
    )
    add("--memory", type=_memory, metavar="SIZE", help="the most that one stage may allocate, such as 2G")
    add("--no-cache", action="store_true", help="neither read nor write the conversion cache")


def targets_text(args: argparse.Namespace) -> str | None:
    """For `registry.parse_targets`."""
    return None if args.targets is None else ",".join(args.targets)


def settings_from(args: argparse.Namespace) -> Settings:
    cache.limit()
    references = target_text.parse_targets(args.reference) if args.reference is not None else [None]
    if len(references) > 1:
        raise UsageError(f"--reference takes one target, not {args.reference!r}")
    fixed = args.rtol is not None or args.atol is not None
    return Settings(
        jobs=args.jobs,
        timeout=args.timeout,
        memory=args.memory,
        tolerance=Tolerance(args.rtol or 0.0, args.atol or 0.0) if fixed else None,
        reference=references[0],
        cache=not args.no_cache,
    )


def rerun_command(source: Source, result: Result, settings: Settings) -> str:
    words = ["opdiff", "run", source.location, "-t", result.target, "--case", result.case]
    own = ["--", *source.arguments] if source.arguments else []
    return shlex.join([*words, *decisive_flags(settings), *own])


def decisive_flags(settings: Settings) -> list[str]:
    """The flags that a rerun needs in order to reach the same verdict."""
    flags = []
    if settings.reference:
        flags += ["--reference", str(settings.reference)]
    if settings.tolerance:
        flags += ["--rtol", str(settings.tolerance.rtol), "--atol", str(settings.tolerance.atol)]
    if settings.upstream_tolerance:
        flags += ["--tolerance", "upstream"]
    if settings.timeout != DEFAULT_TIMEOUT:
        flags += ["--timeout", f"{settings.timeout:g}"]
    if settings.memory:
        flags += ["--memory", f"{settings.memory >> 20}M"]
    return flags
