"""What a built case depends on besides its suite's text, and the state that each such thing is in."""

import functools
import hashlib
import os
import stat
import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TypeAlias

from opdiff.engine import builds
from opdiff.frameworks import THREAD_VARIABLES, WORKER_ENVIRONMENT

# A larger file goes by its size and time, since hashing it would take longer than building most suites.
_LARGEST_FILE = 256 << 20
# A worker has its own values of these, whatever its user's are.
_OVERRIDDEN = frozenset({*WORKER_ENVIRONMENT, *THREAD_VARIABLES, "TMPDIR"})


class Kind(StrEnum):
    PATH = "path"  # what is there, and a file's content
    FOLDER = "folder"  # the names in it
    VARIABLE = "variable"
    VARIABLE_NAMES = "variable names"
    PACKAGE = "package"


Dependency: TypeAlias = tuple[str, str]

# As the run began, whatever a suite has set since.
_environment: Mapping[str, str] = os.environ
_import_path: Sequence[str] | None = None


def begin_with(variables: Mapping[str, str], import_path: Sequence[str]) -> None:
    global _environment, _import_path
    _environment, _import_path = variables, import_path


def import_path() -> Sequence[str]:
    return sys.path if _import_path is None else _import_path


def variables(prefixes: tuple[str, ...] = ("",)) -> list[tuple[str, str]]:
    chosen = (name for name in _environment if name.startswith(prefixes) and name not in _OVERRIDDEN)
    return sorted((name, _environment[name]) for name in chosen)


def state_of(dependency: Dependency) -> str:
    kind, name = dependency
    match kind:
        case Kind.PACKAGE:
            return builds.of_package(name)
        case Kind.VARIABLE:
            return "" if name in _OVERRIDDEN else repr(_environment.get(name))
        case Kind.VARIABLE_NAMES:
            return repr([name for name, _ in variables()])
    try:
        if kind == Kind.FOLDER:
            with os.scandir(name) as entries:
                return repr(
                    sorted((each.name, each.is_dir()) for each in entries if each.name != "__pycache__")
                )
        status, link = os.lstat(name), ""
        if stat.S_ISLNK(status.st_mode):
            status, link = os.stat(name), os.readlink(name)  # noqa: PTH115, PTH116
        if not stat.S_ISREG(status.st_mode):
            return f"{stat.S_IFMT(status.st_mode)} {link}"
        return f"file {_content(name, status.st_size, status.st_ctime_ns, status.st_ino)} {link}"
    except (OSError, ValueError) as error:
        return type(error).__name__


def is_file(kind: str, state: str) -> bool:
    return kind == Kind.PATH and state.startswith("file ")


@functools.lru_cache(maxsize=1024)
def _content(path: str, size: int, *version: int) -> str:
    if size > _LARGEST_FILE:
        return repr((size, version))
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()
