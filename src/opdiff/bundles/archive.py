"""Zip files that are the same bytes each time, and opening other people's with care."""

import functools
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from opdiff.core.errors import UsageError
from opdiff.core.files import new_folder, replacing

T = TypeVar("T")
AddFile: TypeAlias = Callable[[str, bytes], None]

_ALWAYS_ALLOWED = 256 << 20
_LARGEST_EXPANSION = 100
# A root, a drive or a step up, on Windows too.
_LEAVING = re.compile(r"\A[/\\]|\A.:|(?:\A|[/\\])\.\.(?:[/\\]|\Z)", re.DOTALL)
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
    OSError,
)


@contextmanager
def writing_zip(path: Path) -> Iterator[AddFile]:
    """Members are stored as they are, so that a reader on a device needs no inflater."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def add(name: str, content: bytes) -> None:
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, content)

        yield add


@contextmanager
def writing_folder(path: Path) -> Iterator[AddFile]:
    """`path` must be absent or empty."""
    with new_folder([path.resolve()]) as folder:

        def add(name: str, content: bytes) -> None:
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            (folder.path / name).write_bytes(content)

        yield add


class Archive:
    """Raises UsageError, with the cause, for anything wrong with the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except _UNREADABLE as error:
            raise UsageError(f"{path} is cut short or is not a zip file") from error
        self.names = set(self._zip.namelist())

    def require_safe(self) -> None:
        for name in self.names:
            if _LEAVING.search(name):
                raise UsageError(f"{self.path} has a path that leaves it: {name!r}")
        expanded = sum(member.file_size for member in self._zip.infolist())
        limit = max(_ALWAYS_ALLOWED, _LARGEST_EXPANSION * self.path.stat().st_size)
        if expanded > limit:
            raise UsageError(
                f"{self.path} expands to {expanded >> 20:,} MiB, past its limit of {limit >> 20:,} MiB"
            )

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise UsageError(f"{self.path} lacks the file {name!r}")
        try:
            with self._zip.open(name) as member:
                # A plain read() would inflate up to a gigabyte, whatever size the member claims.
                return member.read(self._zip.getinfo(name).file_size + 1)
        except _UNREADABLE as error:
            raise UsageError(f"{self.path} is damaged: {name!r} cannot be read ({error})") from error

    def read_json(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.read(name), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{self.path} has a damaged {name}: {error}") from error
        except RecursionError as error:
            raise UsageError(f"{self.path} has a damaged {name}: it is nested too deeply") from error


def opened(path: Path) -> Archive:
    """The same object for as long as the file stays the same."""
    status = path.stat()
    return _opened(path, os.getpid(), status.st_ino, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=8)
def _opened(path: Path, *identity: int) -> Archive:
    return Archive(path)
