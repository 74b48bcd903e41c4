"""Targets as users type them: NAME[:OPTION]..., separated by commas."""

import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from opdiff.core import foreign
from opdiff.core.errors import UsageError, unknown
from opdiff.core.plugins import PAIRS, Option

COMMAND = "run"


def split(text: str, separator: str) -> list[str]:
    """The parts between the separators that stand outside quotes."""
    parts = [""]
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text, re.DOTALL):
        if token == separator:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def parse_options(text: str, runtime: str, known: Sequence[Option], folder: Path) -> dict[str, str]:
    """The options in a target's text. Paths in them start from `folder`."""
    by_name = {option.name: option for option in known}
    parts = split(text, ":")[1:]
    if COMMAND in by_name:
        parts = _with_command_joined(parts, by_name)
    options: dict[str, str] = {}
    for part in parts:
        key, _, value = (piece.strip() for piece in part.partition("="))
        if key.lower() not in by_name:
            raise unknown(f"{runtime} option", key, by_name)
        option = by_name[key.lower()]
        for other in (by_name[name] for name in options):
            if conflict(option, other):
                raise UsageError(f"target {text!r}: {other.name} and {option.name} do not go together")
        options[option.name] = _value(text, option, value, folder)
    return options


def conflict(first: Option, second: Option) -> bool:
    return (first.group or first.name) == (second.group or second.name)


def _with_command_joined(parts: list[str], known: Mapping[str, Option]) -> list[str]:
    """Whatever is no option is the command, colons and all, whether or not it starts with "run="."""

    def is_option(part: str) -> bool:
        name = part.partition("=")[0].strip().lower()
        return name in known and name != COMMAND

    start = next((at for at, part in enumerate(parts) if not is_option(part)), len(parts))
    end = max((at + 1 for at, part in enumerate(parts) if not is_option(part)), default=start)
    command = re.sub(rf"(?i)^\s*{COMMAND}\s*=", "", ":".join(parts[start:end]))
    return [*parts[:start], *([f"{COMMAND}={command}"] if command.strip() else []), *parts[end:]]


def _value(text: str, option: Option, value: str, folder: Path) -> str:
    choices = option.value.split("|") if "|" in option.value else None
    if choices or option.value == "N":
        value = value.lower()
    fits = value in choices if choices else value.isdecimal() if option.value == "N" else True
    if option.value == PAIRS:
        fits = bool(re.match(r"""['"]?\s*[\w.]+\s*=""", value))
    if bool(value) != bool(option.value) or not fits:
        wanted = f"{option.name}={option.value}" if option.value else f"{option.name}, with no value"
        raise UsageError(f"target {text!r}: write the option as {wanted}")
    if option.name == COMMAND:
        return _command(value, folder)
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return foreign.interpreter(_located(value, folder)) if option.name == "python" else value


def _located(word: str, folder: Path) -> str:
    """The word as a whole path if it names a file from `folder`, and else as it is."""
    try:
        path = folder / Path(word).expanduser()
        return str(path.absolute()) if word and path.exists() else word
    except (OSError, RuntimeError, ValueError):
        return word


def _command(text: str, folder: Path) -> str:
    """The command with its program found. It is split as a shell would, but no shell ever sees it."""
    try:
        whole = Path(_located(text, folder))
        words = [text] if whole.is_absolute() and shutil.which(whole) else shlex.split(text)
    except ValueError as error:
        raise UsageError(f"command {text!r}: {str(error).lower()}") from error
    program = ("/" not in words[0] and shutil.which(words[0])) or _located(words[0], folder)
    if not shutil.which(program):
        reason = "is not executable" if Path(program).is_file() else "was not found"
        raise UsageError(f"command {text!r}: {words[0]} {reason}")
    # An interpreter's script lies beside the configuration file that names it, wherever opdiff is run.
    script = [_located(word, folder) if folder != Path() else word for word in words[1:2]]
    return shlex.join([program, *script, *words[2:]])
