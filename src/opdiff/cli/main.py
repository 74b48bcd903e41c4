"""The `opdiff` program. A command's module is imported only when it is used."""

import argparse
import atexit
import gc
import importlib
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import NoReturn

from opdiff.cli import streams
from opdiff.core.errors import UsageError, unknown

INTERRUPTED = 130

# Each command's module in this package, and what it does.
COMMANDS = {
    "run": ("run", "Run suites of operator cases on targets"),
    "check": ("check", "Check one model, and name the operator at fault"),
    "fuzz": ("fuzz", "Generate graphs, and shrink those on which a target fails"),
    "bisect": ("bisect", "Find the release that brought or fixed a fault"),
    "export": ("export", "Write cases or a model with their answers, to run elsewhere"),
    "list": ("listing", "List suites, cases or operator coverage"),
    "targets": ("targets", "Show the targets, their versions and routes, and what to install"),
    "support": ("support", "Say how an operator fared on a target, without running anything"),
    "diff": ("diff", "Show what changed between two results files"),
    "report": ("report", "Turn results files into reports"),
    "setup": ("setup", "Create the environment of a converter that needs its own: onnx2tf or litert-torch"),
    "cache": ("cache", "Show or clear the cache"),
}
_NEED_WORKERS = ("run", "check", "fuzz", "bisect", "export")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _choose_command(words: Sequence[str]) -> str:
    if words and words[0] in COMMANDS:
        return words[0]
    if words and not words[0].startswith("-"):
        raise unknown("command", words[0], COMMANDS)
    from importlib import metadata

    parser = _Parser(
        prog="opdiff",
        description="Checks that an operator or a model computes the same on LiteRT, ONNX Runtime, IREE, "
        "OpenVINO and ExecuTorch as in PyTorch, JAX, TensorFlow or ONNX.",
    )
    parser.add_argument("--version", action="version", version=f"opdiff {metadata.version('opdiff')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, dest="command")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return str(parser.parse_args(words).command)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"opdiff.cli.{COMMANDS[name][0]}")


def parser_for(name: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"opdiff {name}", description=f"{COMMANDS[name][1]}.", allow_abbrev=False)
    parser.add_argument(
        "-v",
        "--verbose",
        action="count",
        default=0,
        help="say what is done and what is given up; -vv says more",
    )
    _module(name).configure(parser)
    return parser


@contextmanager
def _logging(verbosity: int) -> Iterator[None]:
    logger, handler = logging.getLogger("opdiff"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    logger.setLevel(max(logging.WARNING - 10 * verbosity, logging.DEBUG))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def _dispatch(words: list[str]) -> int:
    name = _choose_command(words)
    if name in _NEED_WORKERS:
        from opdiff.engine import forkserver

        forkserver.shared()
    command = _module(name)
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    parser = parser_for(name)
    own = words[1:]
    if parser.get_default("file_flags") is not None and "--" in own:
        parser.set_defaults(file_flags=tuple(own[own.index("--") + 1 :]))
        own = own[: own.index("--")]
    args = parser.parse_intermixed_args(own)
    with _logging(args.verbose):
        status: int = command.run(args)
    return status


def program() -> int:
    """`main` as a process of its own."""
    output = streams.guard()
    # Collecting garbage while importing, or on the way out, finds none.
    gc.disable()
    atexit.register(gc.freeze)
    status = main(sys.argv[1:])
    sys.stdout.flush()
    if status or output.error is None:
        return status
    if isinstance(output.error, BrokenPipeError):  # The reader has left, as `head` does.
        return 128 + signal.SIGPIPE
    complain(f"cannot write to the standard output: {output.error.strerror}")
    return 2


def main(words: Sequence[str]) -> int:
    try:
        return _dispatch(list(words))
    except UsageError as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 2


def complain(message: str) -> None:
    print(f"opdiff: {message}", file=sys.stderr)
