"""The built-in suites: one module for each family, under the name of its framework.

A suite is named like "onnx/cast". Importing a family must not import a framework.
"""

import functools
import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from opdiff.core.case import Case, Source
from opdiff.suites.files import suites_in
from opdiff.suites.suite import Suite

FRAMEWORKS = ("tf", "onnx", "torch", "jax")


@functools.cache
def families() -> Mapping[str, Mapping[str, Suite]]:
    """Suites by name, for each family such as "onnx/reduction"."""
    found = {}
    for framework in FRAMEWORKS:
        for family in pkgutil.iter_modules([str(Path(__file__).with_name(framework))]):
            module = importlib.import_module(f"{__name__}.{framework}.{family.name}")
            if suites := {f"{framework}/{suite.name}": suite for suite in suites_in(module)}:
                found[f"{framework}/{family.name}"] = suites
    return found


@functools.cache
def suites() -> Mapping[str, Suite]:
    return {name: suite for family in families().values() for name, suite in family.items()}


@functools.cache
def names() -> Mapping[str, list[str]]:
    """The suites that each name stands for: a framework, a family or a suite, with or without its prefix."""
    meant: dict[str, list[str]] = {}
    for family, members in families().items():
        for suite in members:
            # A suite's full name means that suite alone, even if its family is called the same.
            aliases = {suite, *suite.split("/"), family.partition("/")[2], *({family} - members.keys())}
            for alias in aliases:
                meant.setdefault(alias, []).append(suite)
    return meant


def source(name: str) -> Source:
    return Source(f"{__name__}:load", name, plain=True, light=True, fixed=True)


def owns(other: Source) -> bool:
    return other == source(other.location)


def load(source: Source) -> Iterator[Case]:
    return suites()[source.location].cases(prefix=source.location.partition("/")[0] + "/")
