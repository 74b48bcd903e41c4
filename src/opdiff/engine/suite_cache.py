"""Whether a suite is as it was in an earlier run, and then the list of its cases without loading it.

What is kept of it is sealed with the state of all that it read, so any edit is a miss.
"""

import functools
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from opdiff import packages
from opdiff.core import fingerprint
from opdiff.core.case import Source
from opdiff.core.model_format import all_formats, model_format
from opdiff.engine import builds, cache, codec, dependencies, reads, registry, steps, worker
from opdiff.engine.dependencies import Kind
from opdiff.engine.steps import CaseRef
from opdiff.frameworks import NATIVE_VARIABLES, threads

_log = logging.getLogger(__name__)

# Each case names all that its suite has read.
_MOST_DEPENDENCIES = 1000
_EVERY_SUITE_USES = ("opdiff", "numpy", "ml-dtypes")


def _key(source: Source, *parts: str) -> str:
    """Names an entry. What it holds is sealed once more, since anyone can work this out."""
    place = (str(Path.cwd()), *dependencies.import_path()) if source.is_code else ()
    machine = sys.version, fingerprint.of_processor(), dependencies.variables(NATIVE_VARIABLES)
    return cache.key_of(repr((source, place, machine)), *map(builds.of_package, _EVERY_SUITE_USES), *parts)


def _packages_of(formats: Iterable[str]) -> list[str]:
    return sorted(
        {name for each in map(model_format, formats) for name in (*each.packages, *each.companions)}
    )


def work_out_builds(formats: Iterable[str]) -> None:
    """In the parent, while it has time, so that no worker has to."""
    for name in (*_EVERY_SUITE_USES, *_packages_of(formats)):
        builds.of_package(name)
    for name in formats:
        _builds_for(name)


def _builds_for(format_name: str) -> list[str]:
    own = model_format(format_name)
    route = own.reference and registry.route(format_name, own.reference)
    return [builds.of_tool(tool) for tool in (own, *(route.tools if route else ()))]


def may_keep(source: Source, formats: Iterable[str]) -> bool:
    return (source.fixed or source.is_code) and not any(model_format(name).is_live for name in formats)


def read_by(source: Source, formats: Iterable[str]) -> tuple[bytes, str] | None:
    """All that its cases may depend on, and the digest of that as it was found. None if we cannot tell."""
    return _described(source, tuple(sorted(formats)), reads.extent())


@functools.lru_cache(maxsize=16)
def _described(source: Source, formats: tuple[str, ...], extent: int) -> tuple[bytes, str] | None:
    found, used = reads.of(source), _packages_of(formats)
    known = {packages.module_of(name) for name in (*_EVERY_SUITE_USES, *used)}
    if reason := found.untraceable or _why_not_kept(found, known):
        _say_once(source.location, reason)
        return None
    others = [(Kind.PACKAGE.value, name) for name in used]
    for path in (path for name in formats for path in model_format(name).settings_files()):
        others += (Kind.PATH.value, str(path)), (Kind.VARIABLE.value, "HOME")
    states = found.states | {each: dependencies.state_of(each) for each in others}
    return codec.encode(tuple(states)), cache.key_of(*states.values())


def _why_not_kept(found: reads.Reads, known: set[str]) -> str:
    if other := found.libraries - known:
        return f"it imports {min(other)}"
    if len(found.states) > _MOST_DEPENDENCIES:
        return f"it looks at more than {_MOST_DEPENDENCIES:,} files"
    paths = (name for (kind, name), state in found.states.items() if dependencies.is_file(kind, state))
    return next((f"it reads the model {path}" for path in paths if _is_model(path)), "")


@functools.cache
def _is_model(path: str) -> bool:
    return not path.endswith(".py") and any(each.recognizes(Path(path)) for _, each in all_formats([]))


@functools.cache
def _say_once(location: str, reason: str) -> None:
    _log.info("the cases of %s are built anew in each run, since %s", location, reason)


def _state_now(listed: bytes) -> str:
    return cache.key_of(*map(dependencies.state_of, codec.decode(listed)))


def listed(source: Source) -> list[CaseRef] | None:
    """Its cases, if all that it read is as it was."""
    key = _key(source)
    if not may_keep(source, ()) or len(entry := cache.read(cache.CASES, key) or []) != 2:
        return None
    content = cache.unsealed(key + _state_now(entry[0]), entry[1])
    return None if content is None else [CaseRef(source, *each) for each in codec.decode(content)]


# The rest runs in a worker.


def list_cases(source: Source) -> list[CaseRef]:
    cases = steps.list_cases(source)
    formats = {name for case in cases for name in case.info.formats}
    if worker.caches() and may_keep(source, formats) and (read := read_by(source, formats)):
        with suppress(TypeError):
            key, content = _key(source), codec.encode([(c.info, c.is_script, c.inspects) for c in cases])
            cache.write(cache.CASES, key, (read[0], cache.sealed(key + read[1], content)))
    return cases


# A worker lasts for one run, and so may these.
state_in_this_run = functools.cache(_state_now)


@functools.cache
def key_of_suite(source: Source, formats: tuple[str, ...]) -> str:
    # The number of threads decides the order in which the reference adds.
    return _key(source, str(threads()), *(each for name in formats for each in _builds_for(name)))
