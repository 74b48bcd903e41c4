"""Targets as users type them: NAME[:OPTION]..., separated by commas."""

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from opdiff.core import entry_points, foreign
from opdiff.core.errors import UsageError, unknown
from opdiff.core.plugins import COMMAND, PAIRS, PYTHON, RELEASES, VERSION, VIA, Option
from opdiff.core.target import Target
from opdiff.engine import config, registry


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
    if command := command_option(known):
        parts = _with_command_joined(parts, by_name, command)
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


def command_option(known: Iterable[Option]) -> str | None:
    return next((option.name for option in known if option.value == COMMAND), None)


def _options_of(runtime: str, text: str, inherited: str = "") -> dict[str, Option]:
    """The runtime's own, and those of the converters that the text names."""
    named = re.findall(rf"(?i):\s*{VIA.name}\s*=([^:]+)", text) or [inherited] * bool(inherited)
    tools = [
        *(registry.converter(name) for each in named for name in _converter_names(each)),
        registry.runtime(Target(runtime)),
    ]
    shared = [VIA, *[VERSION, RELEASES] * (PYTHON in tools[-1].options)]
    return {
        option.name: option for options in (shared, *(tool.options for tool in tools)) for option in options
    }


def conflict(first: Option, second: Option) -> bool:
    return (first.group or first.name) == (second.group or second.name)


def _with_command_joined(parts: list[str], known: Mapping[str, Option], own: str) -> list[str]:
    """Whatever is no option is the command, colons and all, with or without the option's `own` name."""

    def is_option(part: str) -> bool:
        name = part.partition("=")[0].strip().lower()
        return name in known and name != own

    start = next((at for at, part in enumerate(parts) if not is_option(part)), len(parts))
    end = max((at + 1 for at, part in enumerate(parts) if not is_option(part)), default=start)
    command = re.sub(rf"(?i)^\s*{own}\s*=", "", ":".join(parts[start:end]))
    return [*parts[:start], *([f"{own}={command}"] if command.strip() else []), *parts[end:]]


def _value(text: str, option: Option, value: str, folder: Path) -> str:
    choices = option.value.split("|") if "|" in option.value else None
    if choices or option.value == "N":
        value = value.lower()
    fits = value in choices if choices else value.isdecimal() if option.value == "N" else True
    if option.value == PAIRS:
        fits = bool(re.match(r"""['"]?\s*[\w.-]+\s*=""", value))
    if bool(value) != bool(option.value) or not fits:
        wanted = f"{option.name}={option.value}" if option.value else f"{option.name}, with no value"
        raise UsageError(f"target {text!r}: write the option as {wanted}")
    if option.value == COMMAND:
        return _command(value, folder)
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    if option is VIA:
        return "+".join(_converter_names(value))
    return foreign.interpreter(_located(value, folder)) if option.name == PYTHON.name else value


def _converter_names(value: str) -> Iterator[str]:
    """Loads each, so that a broken one is named before the run."""
    known = {name.lower(): name for name in entry_points.names(entry_points.CONVERTERS)}
    for name in (each.strip() for each in value.split("+")):
        if name.lower() not in known:
            raise unknown("converter", name, known.values())
        registry.converter(known[name.lower()])
        yield known[name.lower()]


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


def parse_target(text: str, named: config.Config | None = None) -> Target:
    """A name from the configuration file stands for its target. Options typed after it win."""
    named = named or config.find()
    name = text.partition(":")[0].strip().lower()
    inherited: Mapping[str, str] = {}
    if name in named.targets:
        name, inherited = _named_target(name, named)
    elif name not in entry_points.names(entry_points.RUNTIMES):
        raise unknown("target", text.partition(":")[0].strip(), [*registry.runtime_names(), *named.targets])
    known = _options_of(name, text, inherited.get(VIA.name, ""))
    options = parse_options(text, name, list(known.values()), Path())
    for key, value in inherited.items():
        if key in known and not any(conflict(known[key], known[typed]) for typed in options):
            options[key] = value
    if (command := command_option(known.values())) and command not in options:
        raise UsageError(f"target {text!r} names no program; write {name}:PROGRAM")
    return Target(name, options, text.strip())


def _named_target(name: str, named: config.Config) -> tuple[str, Mapping[str, str]]:
    text = named.targets[name]
    own = text.partition(":")[0].strip().lower()
    try:
        if own not in registry.runtime_names():
            raise unknown("runtime", own, registry.runtime_names())
        return own, parse_options(text, own, list(_options_of(own, text).values()), named.path.parent)
    except UsageError as error:
        raise UsageError(f"{named.path}: {name}: {error}") from error


def misspelling(text: str) -> str:
    """What is wrong with the names in a target's text, if anything. Its options' values are not looked at."""
    named, (name, *parts) = config.find(), (part.strip().lower() for part in split(text, ":"))
    base = named.targets.get(name, name).partition(":")[0].strip().lower()
    try:
        if base not in registry.runtime_names():
            raise unknown("target", name, [*registry.runtime_names(), *named.targets])
        known = _options_of(base, f"{named.targets.get(name, '')}:{text}")
        for key in (
            () if command_option(known.values()) else (part.partition("=")[0].strip() for part in parts)
        ):
            if key not in known:
                raise unknown(f"{base} option", key, known)
    except UsageError as error:
        return str(error)
    return ""


def names_no_program(text: str, named: config.Config | None = None) -> bool:
    """Whether a target's text may be taken from a data file: its options are switches, numbers and names."""
    name, *parts = (part.strip() for part in split(text, ":"))
    base = named.targets.get(name.lower(), name) if named else name
    if (base := base.partition(":")[0].strip().lower()) not in registry.runtime_names():
        return not parts
    harmless = {
        option.name
        for option in _options_of(base, text).values()
        if option.value in ("", "N", "NAME") or "|" in option.value
    }
    options = (part.partition("=") for part in parts)
    return all(
        key.strip().lower() in harmless and re.fullmatch(r"[\w +-]*", value) for key, _, value in options
    )


def parse_targets(text: str | None) -> list[Target]:
    """The targets in a comma-separated list, which must be installed, or else the installed default ones."""
    named = config.find()
    if text is None:
        defaults = [parse_target(name, named) for name in registry.default_runtimes()]
        if installed := [target for target in defaults if not registry.runtime(target).missing(target)]:
            return installed
        raise UsageError('no runtime is installed; pip install "opdiff[all]" installs them')
    parts = [part for part in split(text, ",") if part.strip()]
    targets = list(dict.fromkeys(parse_target(part, named) for part in parts))
    if not targets:
        raise UsageError("the list of targets is empty")
    if any(target.options.keys() & {VERSION.name, RELEASES.name} for target in targets):
        from opdiff.engine import releases

        targets = list(dict.fromkeys(map(releases.installed, [*map(releases.pinned, targets)])))
    for target in targets:
        if missing := registry.runtime(target).missing(target):
            raise UsageError(f"target {target} is not installed; run {missing[0]}")
    return targets
