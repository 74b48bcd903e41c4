"""The runtimes and converters that are installed, and the routes from a format to a target."""

import functools
import re
import shlex
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from opdiff.converters import onnx2tf
from opdiff.core.errors import UsageError, unknown
from opdiff.core.plugins import Converter, Runtime, Tool
from opdiff.core.target import Target
from opdiff.engine import config, target_text
from opdiff.runtimes import command
from opdiff.runtimes.portable import PortableRuntime

DEFAULT_TARGETS = ("litert", "onnxruntime", "iree", "openvino")


@dataclass(frozen=True)
class Route:
    """The converters, by name and in order, that take a model to a target's runtime."""

    converters: tuple[str, ...]
    target: Target

    @property
    def tools(self) -> list[Tool]:
        return [*(converters()[name] for name in self.converters), runtime(self.target)]

    @property
    def missing(self) -> list[str]:
        """The commands that install what it lacks."""
        commands = what_to_install(converters()[name] for name in self.converters) + missing_for(self.target)
        if "onnx2tf" in self.converters and not onnx2tf.version():
            commands.append(onnx2tf.SETUP_COMMAND)
        return list(dict.fromkeys(commands))

    @property
    def packs(self) -> bool:
        """Whether cases are best sent together. Not to onnx2tf, which guesses layouts from the whole."""
        allowed = runtime(self.target).shares_model(self.target) and "onnx2tf" not in self.converters
        return allowed and any(tool.packs for tool in self.tools)


@functools.cache
def _runtime_entry_points() -> Mapping[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="opdiff.runtimes")}


def runtime_names() -> list[str]:
    return [*DEFAULT_TARGETS, *sorted(_runtime_entry_points().keys() - set(DEFAULT_TARGETS))]


@functools.cache
def _runtime(name: str) -> Runtime:
    point = _runtime_entry_points()[name]
    try:
        loaded = point.load()()
        if not isinstance(loaded, Runtime):
            raise TypeError("it is not a subclass of opdiff's Runtime")
    except Exception as error:
        raise UsageError(f"target {name!r} cannot be loaded from {point.value}: {error}") from error
    return loaded


def runtime(target: Target) -> Runtime:
    found = _runtime(target.runtime)
    if isinstance(found, command.Command) and "format" in target.options:
        return command.loading(target.options["format"])
    return found


@functools.cache
def converters() -> Mapping[str, Converter]:
    return {point.name: point.load()() for point in metadata.entry_points(group="opdiff.converters")}


@functools.cache
def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def versions(routes: Iterable[Route]) -> dict[str, str]:
    """Of opdiff, NumPy and every package on these routes. One in a target's own environment names it."""
    found = {name: version(name) for name in ("opdiff", "numpy")}
    for each in routes:
        tools, last = each.tools, runtime(each.target)
        if isinstance(last, PortableRuntime) and "python" in each.target.options:
            tools.remove(last)
            there = last.foreign_versions(each.target)
            found |= {f"{name} ({each.target})": number for name, number in there.items()}
        found |= {name: version(name) for tool in tools for name in tool.packages}
        if "onnx2tf" in each.converters:
            found["onnx2tf"] = onnx2tf.version()
    return {name: number for name, number in sorted(found.items()) if number}


def what_to_install(tools: Iterable[Tool]) -> list[str]:
    commands = []
    for tool in tools:
        if absent := [name for name in tool.packages if not version(name)]:
            commands.append(
                f'pip install "opdiff[{tool.extra}]"' if tool.extra else f"pip install {absent[0]}"
            )
    return list(dict.fromkeys(commands))


def missing_for(target: Target) -> list[str]:
    """The commands that install the target's runtime, in the environment where it runs."""
    found = runtime(target)
    if isinstance(found, PortableRuntime) and "python" in target.options:
        install = shlex.join([target.options["python"], "-m", "pip", "install", found.packages[0]])
        return [] if found.foreign_versions(target) else [install]
    return what_to_install([found])


@functools.cache
def _shortest_chain(source: str, loaded: tuple[str, ...]) -> tuple[str, ...] | None:
    queue: deque[tuple[str, tuple[str, ...]]] = deque([(source, ())])
    seen = {source}
    while queue:
        reached, chain = queue.popleft()
        if reached in loaded:
            return chain
        for name, converter in sorted(converters().items()):
            if reached in converter.sources and converter.produces not in seen:
                seen.add(converter.produces)
                queue.append((converter.produces, (*chain, name)))
    return None


def route(model_format: str, target: Target) -> Route | None:
    """The shortest route, installed or not."""
    chain = _shortest_chain(model_format, runtime(target).formats)
    return None if chain is None else Route(chain, target)


def best_route(formats: Iterable[str], target: Target) -> tuple[str, Route] | None:
    """The format to start from and its route: an installed one if possible, and then the shortest."""
    routes = [(each, found) for each in formats if (found := route(each, target))]
    return min(routes, key=lambda pair: (bool(pair[1].missing), len(pair[1].converters)), default=None)


def parse_target(text: str, named: config.Config | None = None) -> Target:
    """A name from the configuration file stands for its target. Options typed after it win."""
    named = named or config.find()
    name = text.partition(":")[0].strip().lower()
    inherited: Mapping[str, str] = {}
    if name in named.targets:
        name, inherited = _named_target(name, named)
    elif name not in _runtime_entry_points():
        raise unknown("target", text.partition(":")[0].strip(), [*runtime_names(), *named.targets])
    known = {option.name: option for option in _runtime(name).options}
    options = target_text.parse_options(text, name, list(known.values()), Path())
    for key, value in inherited.items():
        if not any(target_text.conflict(known[key], known[typed]) for typed in options):
            options[key] = value
    if isinstance(_runtime(name), command.Command) and target_text.COMMAND not in options:
        raise UsageError(f"target {text!r} names no program; write command:PROGRAM")
    return Target(name, options, text.strip())


def _named_target(name: str, named: config.Config) -> tuple[str, Mapping[str, str]]:
    text = named.targets[name]
    own = text.partition(":")[0].strip().lower()
    try:
        if own not in _runtime_entry_points():
            raise unknown("runtime", own, runtime_names())
        return own, target_text.parse_options(text, own, _runtime(own).options, named.path.parent)
    except UsageError as error:
        raise UsageError(f"{named.path}: {name}: {error}") from error


def names_no_program(text: str, named: config.Config | None = None) -> bool:
    """Whether a target's text may be taken from a data file: its options are switches, numbers and names."""
    name, *parts = (part.strip() for part in target_text.split(text, ":"))
    base = named.targets.get(name.lower(), name) if named else name
    if (base := base.partition(":")[0].strip().lower()) not in _runtime_entry_points():
        return not parts
    harmless = {
        option.name
        for option in _runtime(base).options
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
        defaults = [parse_target(name, named) for name in DEFAULT_TARGETS]
        if installed := [target for target in defaults if not missing_for(target)]:
            return installed
        raise UsageError('no runtime is installed; pip install "opdiff[all]" installs all four')
    parts = [part for part in target_text.split(text, ",") if part.strip()]
    targets = list(dict.fromkeys(parse_target(part, named) for part in parts))
    if not targets:
        raise UsageError("the list of targets is empty")
    for target in targets:
        if missing := missing_for(target):
            raise UsageError(f"target {target} is not installed; run {missing[0]}")
    return targets


def with_case_options(target: Target, wanted: Iterable[str]) -> Target:
    """The target with those of a case's options that it has and that do not conflict with its own."""
    known = {option.name: option for option in runtime(target).options}
    for text in wanted:
        name, _, value = text.partition("=")
        taken = {known[own].group or own for own in target.options if own in known}
        if name in known and (known[name].group or name) not in taken:
            target = target.with_option(name, value)
    return target
