"""Writing outputs so that a reader finds the old one or the new one, never half of one.

A file has no name until it is whole, and a folder is filled in the temporary folder, so `kill -9` leaves
nothing beside the output. Where a name is needed sooner, it is a partial one that its writer keeps locked.
A later write in that folder removes the partial ones that nobody has locked.
"""

import errno
import fcntl
import functools
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from opdiff.core.errors import UsageError

_PARTIAL = re.compile(r"\.opdiff-[0-9a-f]{32}\.partial")
_DESCRIPTORS = Path("/proc/self/fd")
_REMOVE_AT_END_OF_INPUT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True)"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path for this process to write to, which takes the place of `path` if the block ends well."""
    path = path.resolve()
    _sweep(path.parent)
    with _replacing(path) as partial:
        yield partial


def write_atomically(path: Path, content: bytes) -> None:
    """An old file keeps its permissions."""
    path = path.resolve()
    _sweep_once(path.parent)
    with _replacing(path) as partial:
        partial.write_bytes(content)


@dataclass
class NewFolder:
    """`path` is where to write during the block, and where the folder went after it.

    A child that writes there should inherit the descriptor `hold`, so that after a kill the folder is removed
    only once that child has ended too.
    """

    path: Path
    hold: int


@contextmanager
def new_folder(places: Iterable[Path], within: Path | None = None) -> Iterator[NewFolder]:
    """If the block ends well, the folder appears whole at the first of `places` that is absent or empty.

    Until then it lies `within` this folder, or else in the temporary one.
    """
    temporary = within or Path(tempfile.gettempdir())
    _sweep(temporary)
    with _partial(temporary, _create_folder) as scratch, _removed_after_a_kill(scratch) as hold:
        folder = NewFolder(scratch / "folder", hold)
        folder.path.mkdir()
        yield folder
        folder.path = _move(folder.path, places)


def require_writable(path: Path) -> None:
    """Raises UsageError now if the file could not be written later."""
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a plain file'}")
    if path.exists() and not os.access(path, os.W_OK):
        raise UsageError(f"cannot write {path}: Permission denied")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    kept = None
    with suppress(FileNotFoundError):
        kept = stat.S_IMODE(path.stat().st_mode) & 0o777
    mode = 0o666 if kept is None else 0o600
    descriptor = _create_unnamed(path.parent, mode)
    with ExitStack() as stack:
        if descriptor is None:
            partial = stack.enter_context(_partial(path.parent, functools.partial(_create_file, mode)))
        else:
            stack.callback(os.close, descriptor)
            partial = _DESCRIPTORS / str(descriptor)
        yield partial
        if kept is not None:
            # Not every file system has groups and permissions, and not every user is in the group.
            with suppress(OSError):
                os.chown(partial, -1, path.stat().st_gid)
            with suppress(OSError):
                partial.chmod(kept)
        if descriptor is None:
            partial.replace(path)
        else:
            _give_name(descriptor, path)


def _create_unnamed(folder: Path, mode: int) -> int | None:
    """None where the system or the file system has no such files."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def _give_name(descriptor: int, path: Path) -> None:
    # Without a `src_dir_fd`, which an absolute path ignores, Python would link the symbolic link itself.
    link = functools.partial(os.link, _DESCRIPTORS / str(descriptor), src_dir_fd=descriptor)
    try:
        link(path)
    except FileExistsError:
        partial = _partial_name(path.parent)
        _lock(descriptor)
        try:
            link(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _move(source: Path, places: Iterable[Path]) -> Path:
    taken = OSError(errno.EEXIST, "no place was given for the folder")
    with ExitStack() as stack:
        for place in places:
            _sweep(place.parent)
            if place.is_dir():
                if any(place.iterdir()):
                    taken = OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(place))
                    continue
                shutil.copymode(place, source)
            try:
                try:
                    source.rename(place)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    near = stack.enter_context(_partial(place.parent, _create_folder))
                    stack.enter_context(_removed_after_a_kill(near))
                    source = shutil.copytree(source, near / "folder")
                    source.rename(place)
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                    raise
                taken = error
            else:
                return place
    raise taken


@contextmanager
def _removed_after_a_kill(folder: Path) -> Iterator[int]:
    """A process in a session of its own removes the folder if this one dies first."""
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_AT_END_OF_INPUT, str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as remover:
        assert remover.stdin is not None
        try:
            yield remover.stdin.fileno()
        finally:
            remover.kill()


def _partial_name(folder: Path) -> Path:
    return folder / f".opdiff-{uuid.uuid4().hex}.partial"


def _create_file(mode: int, path: Path) -> None:
    path.touch(mode, exist_ok=False)


def _create_folder(path: Path) -> None:
    path.mkdir(0o700)


@contextmanager
def _partial(folder: Path, create: Callable[[Path], None]) -> Iterator[Path]:
    """A new file or folder, locked during the block and removed after it."""
    while True:
        path = _partial_name(folder)
        create(path)
        with ExitStack() as stack:
            stack.callback(_remove, path)
            # Until it is locked, another writer may sweep it away.
            with suppress(FileNotFoundError):
                _lock(stack.enter_context(_opened(path)))
            if path.exists():
                yield path
                return


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    # NFS locks only a file that is open for writing.
    descriptor = os.open(path, (os.O_RDONLY if path.is_dir() else os.O_RDWR) | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> None:
    # Where there are no locks, a sweep gets none either and removes nothing.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    with suppress(OSError):
        for path in [each for each in folder.iterdir() if _PARTIAL.fullmatch(each.name)]:
            with suppress(OSError), _opened(path) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(path)


# An export writes thousands of files into one folder, which is too large to list each time.
_sweep_once = functools.lru_cache(maxsize=64)(_sweep)
