"""The flags that say where and how cases run, for every command that runs any."""

import argparse
import shlex

from opdiff.core.case import Source
from opdiff.core.result import Result
from opdiff.engine.settings import DEFAULT_TIMEOUT, Settings


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("targets and limits").add_argument
    add(
        "-t",
        "--targets",
        action="append",
        help="comma-separated NAME[:OPTION]... (default: each installed one of the four runtimes)",
    )
    add("--reference", metavar="TARGET", help="take the right answers from this target")
    add("--rtol", metavar="X", help="a relative tolerance in place of the error budget")
    add("--atol", metavar="X", help="an absolute tolerance in place of the error budget")
    add("-j", "--jobs", metavar="N", help="workers (default: one for each core)")
    add(
        "--timeout",
        metavar="SECONDS",
        help=f"the longest that one stage of a case may take (default: {DEFAULT_TIMEOUT:g})",
    )
    add("--memory", metavar="SIZE", help="the most that one stage may allocate, such as 2G")
    add("--no-cache", action="store_true", default=None, help="neither read nor write the cache")


def rerun_command(source: Source, result: Result, settings: Settings) -> str:
    which = [] if source.location == result.case else ["--case", result.case]
    words = ["opdiff", "run", source.location, "-t", result.target, *which]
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
