"""Which build of each tool a run uses. Versions do not tell: a developer rebuilds under the same one."""

import functools
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from opdiff.core import fingerprint
from opdiff.core.foreign import Foreign
from opdiff.core.plugins import Tool
from opdiff.engine.registry import Route


@functools.cache
def of_tool(tool: Tool, python: str | None = None) -> str:
    """Of its packages, its own code and opdiff's. `python` is that of an environment which it runs in."""
    module = type(tool).__module__
    groups = metadata.entry_points().select(module=module) if not module.startswith("opdiff.") else ()
    own = [point.dist.name for point in groups if point.dist]
    here = fingerprint.of_code(["opdiff", *tool.packages, *own], [module, *tool.preload])
    return here + (_of_environment(python) if python else "")


@functools.cache
def _of_environment(python: str) -> str:
    with closing(Foreign("python", python)) as child:
        return child.call(fingerprint.of_environment)


def of_routes(routes: Iterable[Route]) -> list[str]:
    """Of every tool on them, and of the files that options name, such as a command's script."""
    return sorted({each for route in routes for each in _of_route(route)})


def _of_route(route: Route) -> Iterator[str]:
    options = route.target.options
    yield from (of_tool(tool, tool.python(route.target)) for tool in route.tools)
    for value in options.values():
        with suppress(ValueError, OSError):
            files = (Path(word) for word in (value, *shlex.split(value)))
            yield from (fingerprint.of_path(file) for file in files if file.is_file())


def forget() -> None:
    """Each run looks at the files again, since a process such as a notebook's may outlast an edit."""
    for function in (of_tool, _of_environment):
        function.cache_clear()
    fingerprint.forget()
