"""Finding runtimes, converters and formats. Each is loaded only when it is needed."""

import functools
import pkgutil
from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Any

from opdiff.core.errors import UsageError
from opdiff.packages import field_of

RUNTIMES, CONVERTERS, FORMATS = "opdiff.runtimes", "opdiff.converters", "opdiff.formats"

# By group and name, each as "module:class".
_table: dict[str, dict[str, str]] = {}


def table() -> Mapping[str, Mapping[str, str]]:
    """Built-in ones come first, and no plug-in takes the name of one."""
    if not _table:
        found: dict[str, dict[str, str]] = {group: {} for group in (RUNTIMES, CONVERTERS, FORMATS)}
        for point in sorted(_all(), key=lambda point: (not _is_ours(point.value), point.name)):
            found[point.group].setdefault(point.name, point.value.replace(" ", ""))
        _table.update(found)
    return _table


def _all() -> Iterator[metadata.EntryPoint]:
    """Few distributions have any, and parsing those of all would take a tenth of a small run."""
    ours = (
        each for each in metadata.distributions() if "opdiff." in (each.read_text("entry_points.txt") or "")
    )
    # Of two with one name, the first on the path counts.
    for found in {field_of(each, "Name"): each for each in reversed([*ours])}.values():
        yield from (point for point in found.entry_points if point.group in (RUNTIMES, CONVERTERS, FORMATS))


def use_table(given: Mapping[str, Mapping[str, str]]) -> None:
    """For a process that does not see what its parent has installed."""
    _table.update({group: dict(points) for group, points in given.items()})


def _is_ours(value: str) -> bool:
    return value.startswith("opdiff.")


def names(group: str, *, built_in: bool | None = None) -> list[str]:
    return [name for name, value in table()[group].items() if built_in in (None, _is_ours(value))]


def load(group: str, name: str, base: type) -> Any:
    """The one instance. Raises UsageError, in one line that names it, if it is broken."""
    loaded = _instance(table()[group][name], base)
    if isinstance(loaded, str):
        kind = "target" if group == RUNTIMES else group.removeprefix("opdiff.")[:-1]
        raise UsageError(f"{kind} {name!r} cannot be loaded from {table()[group][name]}: {loaded}")
    return loaded


def loadable(group: str, base: type, problems: list[str]) -> Iterator[tuple[str, Any]]:
    """Loads each in turn, and adds a line to `problems` for one that is broken."""
    for name in names(group):
        try:
            yield name, load(group, name, base)
        except UsageError as error:
            problems.append(str(error))


@functools.cache
def _instance(value: str, base: type) -> object:
    """Or else why there is none."""
    try:
        loaded = pkgutil.resolve_name(value)()
    except (Exception, SystemExit) as error:
        return " ".join(f"{type(error).__name__}: {error}".split())
    return loaded if isinstance(loaded, base) else f"it is not a subclass of opdiff's {base.__name__}"
