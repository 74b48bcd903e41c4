"""The cases that a LiteRT zip lists, and whether they are all there."""

import re
from collections.abc import Mapping

import msgspec

from opdiff.bundles.archive import Archive
from opdiff.core.errors import UsageError

MANIFEST = "manifest.txt"
# Only opdiff writes this list of every file's size. Its reports carry the mark, so a lost list is noticed.
SIZES = "files.json"
MARK = '<meta name="generator" content="opdiff">'
TESTS = "_tests.txt"
# These may be edited, since reading them shows whether they are whole.
_PARSED = (MANIFEST, TESTS, ".inputs", ".bin")


def sizes_file(sizes: Mapping[str, int]) -> dict[str, bytes]:
    return {SIZES: msgspec.json.encode(sizes)}


def text_of(archive: Archive, name: str) -> str:
    """Every text file ends its last line. The driver skips a line of the manifest that does not end."""
    text = archive.read(name).decode("utf-8-sig", "replace")
    if not text.endswith("\n") and (name == MANIFEST or SIZES in archive.names):
        raise UsageError(f"{archive.path} is damaged: {name} is cut short")
    return text


def listed(archive: Archive) -> list[tuple[str, str]]:
    """Each case's path, less the endings of its files, and its label."""
    lines = (line.strip().partition(" ") for line in text_of(archive, MANIFEST).splitlines() if line.strip())
    return [(path, label or path) for path, _, label in lines]


def verify(archive: Archive) -> None:
    """Raises UsageError if a file or a line of the manifest is missing."""
    wanted = {f"{path}{TESTS}" for path, _ in listed(archive)}
    present = {name for name in archive.names if name.endswith(TESTS) and not name.startswith("__MACOSX/")}
    sizes = _sizes(archive)
    if missing := (wanted | sizes.keys()) - archive.names:
        raise UsageError(f"{archive.path} lacks the file {min(missing)!r}")
    if unlisted := present - wanted:
        raise UsageError(f"{archive.path} is damaged: {MANIFEST} does not list {min(unlisted)!r}")
    if not wanted:
        raise UsageError(f"{archive.path} has no case")
    for name, size in sizes.items():
        if not name.endswith(_PARSED) and len(archive.read(name)) < size:
            raise UsageError(f"{archive.path} is damaged: {name} is cut short")


def _sizes(archive: Archive) -> dict[str, int]:
    reports = (name for name in archive.names if re.fullmatch(r"report.*\.html", name))
    if SIZES not in archive.names and not any(MARK.encode() in archive.read(name) for name in reports):
        return {}
    return archive.read_json(SIZES, dict[str, int])
