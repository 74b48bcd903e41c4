"""Flags whose defaults come from the configuration file."""

import argparse
from collections.abc import Sequence
from typing import Any

from opdiff.core.errors import UsageError, unknown
from opdiff.engine import config

FLAGS = (
    "targets",
    "reference",
    "rtol",
    "atol",
    "tolerance",
    "jobs",
    "timeout",
    "memory",
    "no-cache",
    "no-pack",
)
SWITCHES = ("no-cache", "no-pack")


def parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """The command line, over the defaults for those flags that this command has."""
    args = parser.parse_intermixed_args(words)
    if "targets" not in args:
        return args
    found = config.find()
    actions = {flag: action for action in parser._actions for flag in action.option_strings}
    try:
        for key, value in found.defaults.items():
            flag = key.replace("_", "-")
            if flag not in FLAGS:
                raise unknown("key", key, FLAGS)
            # A default must not add to the targets that were typed, or replace those of a rerun.
            chosen = flag == "targets" and (args.targets is not None or getattr(args, "rerun_failed", None))
            if (action := actions.get(f"--{flag}")) and not chosen:
                parser.set_defaults(**{action.dest: _value(action, flag, value)})
    except UsageError as error:
        raise UsageError(f"{found.path}: [defaults]: {error}") from error
    return parser.parse_intermixed_args(words)


def _value(action: argparse.Action, flag: str, value: Any) -> Any:
    if flag in SWITCHES:
        if not isinstance(value, bool):
            raise UsageError(f"{flag} must be true or false")
        return value
    if flag == "targets":
        targets = value if isinstance(value, list) else [value]
        if not all(isinstance(target, str) for target in targets):
            raise UsageError('targets must be a list of text, such as ["litert", "iree"]')
        return targets
    try:
        converted = action.type(str(value)) if callable(action.type) else str(value).strip()
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{flag}: {error}") from error
    if action.choices and converted not in action.choices:
        raise unknown(flag, str(converted), action.choices)
    return converted
