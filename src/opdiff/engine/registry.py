"""The runtimes and converters that are installed, and the routes from a format to a target."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from opdiff.core import entry_points
from opdiff.core.case import CaseInfo
from opdiff.core.entry_points import CONVERTERS, RUNTIMES
from opdiff.core.plugins import VIA, Converter, Runtime, Tool
from opdiff.core.target import Target
from opdiff.packages import installed_version


@dataclass(frozen=True)
class Route:
    """The converters, by name and in order, that take a model to a target's runtime."""

    converters: tuple[str, ...]
    target: Target

    @property
    def tools(self) -> list[Tool]:
        return [*map(converter, self.converters), runtime(self.target)]

    @property
    def missing(self) -> list[str]:
        """The commands that install what it lacks."""
        return list(dict.fromkeys(command for tool in self.tools for command in tool.missing(self.target)))

    @property
    def cost(self) -> float:
        return sum(tool.cost for tool in self.tools)

    @property
    def guesses(self) -> bool:
        return any(converter(name).guesses for name in self.converters)

    @property
    def packs(self) -> bool:
        """Whether cases are best sent together."""
        allowed = runtime(self.target).shares_model(self.target) and not self.guesses
        return allowed and any(tool.packs for tool in self.tools)

    @property
    def largest_pack(self) -> int:
        return min(tool.largest_pack for tool in self.tools if tool.packs)


def runtime_names() -> list[str]:
    return list(dict.fromkeys([*default_runtimes(), *sorted(entry_points.names(RUNTIMES))]))


@functools.cache
def default_runtimes() -> tuple[str, ...]:
    ranks = {name: runtime(Target(name)).default_rank for name in entry_points.names(RUNTIMES, built_in=True)}
    return tuple(sorted(filter(ranks.__getitem__, ranks), key=ranks.__getitem__))


def runtime(target: Target) -> Runtime:
    found: Runtime = entry_points.load(RUNTIMES, target.runtime, Runtime)
    return found.for_target(target)


def converter(name: str) -> Converter:
    found: Converter = entry_points.load(CONVERTERS, name, Converter)
    return found


def built_in_converters(produces: Iterable[str]) -> list[str]:
    """Those that produce one of these formats."""
    return [
        name for name in entry_points.names(CONVERTERS, built_in=True) if converter(name).produces in produces
    ]


def versions(routes: Iterable[Route]) -> dict[str, str]:
    """Of opdiff, NumPy and every package on these routes."""
    found = {name: installed_version(name) or "" for name in ("opdiff", "numpy")}
    found.update(
        pair for each in routes for tool in each.tools for pair in tool.versions(each.target).items()
    )
    return {name: number for name, number in sorted(found.items()) if number}


def named_converters(target: Target) -> frozenset[str]:
    return frozenset(filter(None, target.options.get(VIA.name, "").split("+")))


def route(format_name: str, target: Target) -> Route | None:
    """The shortest route through the converters that the target names, installed or not.

    A plug-in's converter is not even loaded unless it is named, or the built-in ones have no route.
    """
    chain = _chain(format_name, tuple(runtime(target).formats), named_converters(target))
    return None if chain is None else Route(chain, target)


def why_no_route(format_name: str, target: Target) -> str:
    problems: list[str] = []
    list(entry_points.loadable(CONVERTERS, Converter, problems))
    return "; ".join([f"no route from {format_name} to {target}", *problems])


@functools.cache
def _chain(source: str, loaded: tuple[str, ...], named: frozenset[str]) -> tuple[str, ...] | None:
    def candidates() -> Iterator[list[str]]:
        yield []
        yield [*entry_points.names(CONVERTERS, built_in=True), *sorted(named)]
        yield [name for name, _ in entry_points.loadable(CONVERTERS, Converter, [])]

    chains = (_shortest(source, loaded, named, names) for names in candidates())
    return next((chain for chain in chains if chain is not None), None)


def _shortest(
    source: str, loaded: tuple[str, ...], named: frozenset[str], names: list[str]
) -> tuple[str, ...] | None:
    """Of equally short ones, that to the format which the runtime lists first."""
    reached: dict[tuple[str, frozenset[str]], tuple[str, ...]] = {(source, named): ()}
    seen = set(reached)
    while reached:
        if arrived := [each for each in loaded if (each, frozenset()) in reached]:
            return reached[arrived[0], frozenset()]
        before, reached = reached, {}
        for ((at, lacking), chain), name in itertools.product(before.items(), names):
            tool = converter(name)
            state = tool.produces, lacking - {name}
            if at in tool.sources and (name in named or not tool.on_request) and state not in seen:
                seen.add(state)
                reached[state] = (*chain, name)
    return None


def best_route(formats: Iterable[str], target: Target) -> tuple[str, Route] | None:
    """The format to start from and its route: an installed one if possible, and then the shortest."""
    routes = [(each, found) for each in formats if (found := route(each, target))]
    return min(routes, key=lambda pair: (bool(pair[1].missing), len(pair[1].converters)), default=None)


def after_conversion(target: Target, format_name: str) -> Target:
    """The target for a model that is in this format already, without the options that got it there."""
    done = [option.name for option in runtime(target).options if option.converts_to == format_name]
    named = [converter(name) for name in named_converters(target)]
    if route(format_name, target) is None or any(each.produces == format_name for each in named):
        done += [VIA.name, *(option.name for each in named for option in each.options)]
    return target.without(*done)


def for_case(target: Target, info: CaseInfo) -> Target:
    """The target with those of the case's options that it has and that do not conflict with its own."""
    if VIA.name in target.options and f"{VIA.name}={target.options[VIA.name]}" in info.made_for.split(":"):
        target = target.without(VIA.name)
    known = {option.name: option for option in runtime(target).options} if info.options else {}
    for text in info.options:
        name, _, value = text.partition("=")
        taken = {known[own].group or own for own in target.options if own in known}
        if name in known and (known[name].group or name) not in taken:
            target = target.with_option(name, value)
    return target
