"""Named targets and default flags, from opdiff.toml or from [tool.opdiff] in pyproject.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError, unknown

SECTIONS = ("defaults", "targets")


@dataclass(frozen=True)
class Config:
    """`targets` maps a name, in lower case, to the target that it stands for."""

    path: Path = Path("opdiff.toml")
    targets: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)


def find() -> Config:
    """The configuration in the working folder, or else in the nearest one above it."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (path := folder / "opdiff.toml").is_file():
            return _checked(path, _section(_read(path)))
        if (path := folder / "pyproject.toml").is_file() and b"opdiff" in path.read_bytes():
            tools = _read(path).get("tool")
            if isinstance(tools, dict) and "opdiff" in tools:
                return _checked(path, tools["opdiff"])
    return Config()


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error


def _section(content: dict[str, Any]) -> Any:
    """opdiff.toml may also hold a section copied whole from pyproject.toml."""
    tools = content.get("tool")
    return tools["opdiff"] if len(content) == 1 and isinstance(tools, dict) and "opdiff" in tools else content


def _checked(path: Path, content: Any) -> Config:
    sections = _table(path, "tool.opdiff", content)
    for key, value in sections.items():
        if key not in SECTIONS:
            hint = "" if isinstance(value, dict) else " (a flag's default goes under [defaults])"
            raise UsageError(f"{path}: {unknown('key', key, SECTIONS)}{hint}")
    targets = _table(path, "targets", sections.get("targets", {}))
    for name, value in targets.items():
        if not isinstance(value, str):
            raise UsageError(f'{path}: write the target {name!r} as text, such as "NAME:OPTION"')
        if not name or set(name) & set(":,"):
            raise UsageError(f"{path}: the target name {name!r} is empty or holds a colon or a comma")
    return Config(path, targets, _table(path, "defaults", sections.get("defaults", {})))


def _table(path: Path, name: str, content: Any) -> dict[str, Any]:
    if not isinstance(content, dict):
        hint = "; the default list of targets goes under [defaults]" if name == "targets" else ""
        raise UsageError(f"{path}: {name} must be a table, [{name}]{hint}")
    table: dict[str, Any] = {}
    for key, value in content.items():
        if (folded := key.strip().lower()) in table:
            raise UsageError(f"{path}: [{name}] has {folded!r} twice")
        table[folded] = value
    return table
