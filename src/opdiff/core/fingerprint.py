"""Digests of installed code, which change when it is edited or rebuilt under the same version.

The same wheels give the same digests on every machine, so a cache can travel between CI jobs.
"""

import base64
import csv
import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import platform
import posixpath
import site
import stat
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from opdiff import packages

# Above this size, a file in a source tree goes by its time and size.
_LARGEST_READ = 16 << 20
# TensorFlow has ten thousand C++ headers.
_NOT_RUN = ("__pycache__", "include")


def of_code(distributions: Iterable[str], modules: Iterable[str] = ()) -> str:
    """Of the distributions and, for modules that lie outside site-packages, of all that lies beside them."""
    names = sorted(set(distributions))
    tops = {module.partition(".")[0] for module in modules}
    tops.update(top for name in names for top in _distribution(name)[1])
    trees = sorted({root for top in tops for root in _import_roots(top)})
    return _digest([*(_distribution(name)[0] for name in names), *map(_source_tree, trees)])


def of_environment() -> str:
    return of_code(name for each in metadata.distributions() if (name := each.metadata["Name"]))


def of_path(path: Path) -> str:
    """Of a file, or of all in a folder."""
    files = _walk(str(path)) if path.is_dir() else [str(path)]
    return _digest(f"{file.removeprefix(str(path))} {_content(file)}" for file in files)


@functools.cache
def of_processor() -> str:
    """Tells this processor from those with other instructions."""
    detected = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return f"{platform.machine()}-{_digest(sorted(name for name, has in detected.items() if has))[:12]}"


def forget() -> None:
    """Makes the next digests look at the files again."""
    for function in (_distribution, _source_tree, packages.distribution, packages.origin):
        function.cache_clear()


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()


@functools.cache
def _distribution(name: str) -> tuple[str, frozenset[str]]:
    """Its digest, and the names by which it may be imported."""
    tops = {packages.module_of(name).partition(".")[0]}
    if (found := packages.distribution(name)) is None:
        # A source build may have been copied into site-packages.
        file = packages.origin(name)
        return of_path(file.parent if file.stem == "__init__" else file) if file else "", frozenset(tops)
    rows = (row for row in csv.reader((found.read_text("RECORD") or "").splitlines()) if row)
    recorded = {row[0]: "".join(row[1:2]) for row in rows}
    tops.update((found.read_text("top_level.txt") or "").split())
    tops.update(file.partition("/")[0] for file in recorded if file.endswith("/__init__.py"))
    parts = _installed_files(str(found.locate_file("")), recorded)
    return _digest([packages.field_of(found, "Version"), *parts]), frozenset(
        top for top in tops if top.isidentifier()
    )


def _installed_files(root: str, recorded: Mapping[str, str]) -> Iterator[str]:
    """Each file's hash, which the installer's record gives for one that has not changed since."""
    record = next((file for file in recorded if file.endswith(".dist-info/RECORD")), None)
    if record is None:
        return
    installed_at = Path(root, record).stat().st_ctime_ns
    folders = {posixpath.dirname(file) for file in recorded if file.endswith("/__init__.py")}
    outermost = tuple(f"{each}/" for each in folders if posixpath.dirname(each) not in folders)
    files = {file[len(root) + 1 :] for each in outermost for file in _walk(f"{root}/{each[:-1]}")}
    # Scripts and the installer's own notes hold paths of this machine.
    elsewhere = (*outermost, "..", posixpath.dirname(record))
    files.update(
        file for file in recorded if not file.startswith(elsewhere) and not file.endswith((".pyc", ".pth"))
    )
    for file in sorted(files):
        with suppress(OSError):
            unchanged = os.stat(f"{root}/{file}").st_ctime_ns <= installed_at  # noqa: PTH116  (a third of the time)
            yield f"{file} {(unchanged and recorded.get(file)) or _hash(f'{root}/{file}')}"


def _import_roots(top: str) -> Iterator[str]:
    """The folders on the import path, other than the installers' own, from which this name is imported."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    places = spec and (spec.submodule_search_locations or [spec.origin or ""] * spec.has_location)
    roots = (Path(place).parent for place in places or () if place)
    yield from (str(root) for root in roots if not any(map(root.is_relative_to, libraries)))


@functools.cache
def _source_tree(root: str) -> str:
    parts = []
    for module in pkgutil.iter_modules([root]):
        suffixes = [""] if module.ispkg else importlib.machinery.all_suffixes()
        paths = (Path(root, module.name + suffix) for suffix in suffixes)
        parts += [f"{path.name} {of_path(path)}" for path in paths if path.exists()]
    return _digest(parts)


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in _NOT_RUN and not name.startswith("."))
        yield from (f"{parent}/{name}" for name in sorted(files))


def _content(file: str) -> str:
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(file)).st_mode):  # noqa: PTH116
            return (
                _hash(file) if status.st_size <= _LARGEST_READ else f"{status.st_size} {status.st_ctime_ns}"
            )
    return ""


def _hash(file: str) -> str:
    """As an installer's record spells it."""
    digest, descriptor = hashlib.sha256(), os.open(file, os.O_RDONLY)
    try:
        while block := os.read(descriptor, 1 << 16):
            digest.update(block)
    finally:
        os.close(descriptor)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
