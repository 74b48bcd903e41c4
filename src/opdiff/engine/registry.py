"""The runtimes and converters that are installed, and the routes from a format to a target."""

import functools
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata

from opdiff.core.errors import UsageError, unknown
from opdiff.core.model import Format
from opdiff.core.plugins import Converter, Option, Runtime, Tool
from opdiff.core.target import Target

DEFAULT_TARGETS = ("litert", "onnxruntime", "iree", "openvino")

REFERENCES: Mapping[str, Target] = {
    Format.GRAPHDEF: Target("tensorflow"),
    Format.SAVED_MODEL: Target("tensorflow"),
    Format.ONNX: Target("onnx-reference", {"fallback": ""}, "onnx-reference"),
    Format.TFLITE: Target("litert", {"reference": ""}),
}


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
        return what_to_install(self.tools)


@functools.cache
def _runtime_entry_points() -> Mapping[str, metadata.EntryPoint]:
    return {point.name: point for point in metadata.entry_points(group="opdiff.runtimes")}


def runtime_names() -> list[str]:
    return [*DEFAULT_TARGETS, *sorted(_runtime_entry_points().keys() - set(DEFAULT_TARGETS))]


@functools.cache
def _runtime(name: str) -> Runtime:
    point = _runtime_entry_points()[name]
    try:
        loaded: Runtime = point.load()()
    except Exception as error:
        raise UsageError(f"target {name!r} cannot be loaded from {point.value}: {error}") from error
    return loaded


def runtime(target: Target) -> Runtime:
    return _runtime(target.runtime)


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
    """Of opdiff, NumPy and every package on these routes."""
    packages = {
        "opdiff",
        "numpy",
        *(name for each in routes for tool in each.tools for name in tool.packages),
    }
    return {name: found for name in sorted(packages) if (found := version(name))}


def what_to_install(tools: Iterable[Tool]) -> list[str]:
    commands = []
    for tool in tools:
        if absent := [name for name in tool.packages if not version(name)]:
            commands.append(
                f'pip install "opdiff[{tool.extra}]"' if tool.extra else f"pip install {absent[0]}"
            )
    return list(dict.fromkeys(commands))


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


def parse_target(text: str) -> Target:
    name, *parts = (part.strip() for part in text.split(":"))
    if name.lower() not in _runtime_entry_points():
        raise unknown("target", name, runtime_names())
    known = {option.name: option for option in _runtime(name.lower()).options}
    options: dict[str, str] = {}
    for part in parts:
        key, _, value = (piece.strip() for piece in part.partition("="))
        if key.lower() not in known:
            raise unknown(f"{name} option", key, known)
        option = known[key.lower()]
        _require_valid(text, option, value, [known[other] for other in options])
        options[option.name] = value
    return Target(name.lower(), options, text.strip())


def _require_valid(text: str, option: Option, value: str, earlier: list[Option]) -> None:
    if bool(value) != bool(option.value) or (option.value == "N" and not value.isdecimal()):
        wanted = f"{option.name}={option.value}" if option.value else f"{option.name}, with no value"
        raise UsageError(f"target {text!r}: write the option as {wanted}")
    for other in earlier:
        if other == option or (option.group and other.group == option.group):
            raise UsageError(f"target {text!r}: {other.name} and {option.name} do not go together")


def parse_targets(text: str | None) -> list[Target]:
    """The targets in a comma-separated list, which must be installed, or else the installed default ones."""
    if text is None:
        installed = [Target(name) for name in DEFAULT_TARGETS if not what_to_install([_runtime(name)])]
        if not installed:
            raise UsageError('no runtime is installed; pip install "opdiff[all]" installs all four')
        return installed
    targets = list(dict.fromkeys(parse_target(part) for part in text.split(",") if part.strip()))
    if not targets:
        raise UsageError("the list of targets is empty")
    for target in targets:
        if missing := what_to_install([runtime(target)]):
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
