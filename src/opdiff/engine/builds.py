"""Which build of each tool a run uses. Versions do not tell: a developer rebuilds under the same one."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from opdiff import packages
from opdiff.core import fingerprint
from opdiff.core.foreign import Foreign
from opdiff.core.plugins import Converter, Tool
from opdiff.engine.registry import Route

# Those that this run has worked out. Each worker starts with its parent's.
known: dict[tuple[str, ...], str] = {}


def _once(name: tuple[str, ...], work_out: Callable[[], str]) -> str:
    if name not in known:
        known[name] = work_out()
    return known[name]


def of_package(name: str) -> str:
    return _once(("package", name), lambda: fingerprint.of_code([name]))


def of_tool(tool: Tool, python: str | None = None) -> str:
    """Of its packages, its own code and opdiff's. `python` is that of an environment which it runs in."""
    here = _once(("tool", type(tool).__module__, type(tool).__qualname__), lambda: _of_tool(tool))
    return here + (_once(("environment", python), lambda: _of_environment(python)) if python else "")


def _of_tool(tool: Tool) -> str:
    module = type(tool).__module__
    groups = metadata.entry_points().select(module=module) if not module.startswith("opdiff.") else ()
    own = [point.dist.name for point in groups if point.dist]
    # What only reads a converter's output, as a runtime's schema does, has no part in it.
    used = tool.own_packages if isinstance(tool, Converter) else tool.packages
    unused = {packages.module_of(name) for name in tool.packages if name not in used}
    modules = [each for each in tool.preload if each.partition(".")[0] not in unused]
    return fingerprint.of_code(["opdiff", *used, *own], [module, *modules])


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
    known.clear()
    fingerprint.forget()
