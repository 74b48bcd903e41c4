"""Entries kept on disk between runs.

A suite may hold weights that are not public, and CI servers share their caches. So an entry is encrypted with
its key, which is a hash of what it was made from and is stored nowhere: only who has that can read it.

An entry is a list of parts, each an HMAC of the rest, a nonce, and then its content under SHAKE-256's key
stream. One that is half written, damaged or unreadable is a miss, so runs need no lock.
"""

import functools
import hashlib
import hmac
import io
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import platformdirs

from opdiff.core.errors import UsageError
from opdiff.engine import codec

_log = logging.getLogger(__name__)

LAST_RUN = "last.json"
CONVERSIONS, CASES = "conversions", "cases"
_DEFAULT_MIB = 2048
_DIGEST_SIZE = hashlib.sha256().digest_size
_NONCE_SIZE = 16
_PARTS = msgspec.msgpack.Decoder(list[bytes])
_NEW = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
# A file that grows by a byte for each block that is written, so that no run has to add up all the entries.
_USAGE, _BLOCK = "usage", 4096


def folder() -> Path:
    return Path(_folder())


def _folder() -> str:
    return os.environ.get("OPDIFF_CACHE_DIR") or _usual_folder(
        os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME")
    )


@functools.cache
def _usual_folder(*variables: str | None) -> str:
    return platformdirs.user_cache_dir("opdiff")


def limit() -> int:
    text = os.environ.get("OPDIFF_CACHE_MIB", str(_DEFAULT_MIB)).strip()
    if not text.isdecimal():
        raise UsageError(f"OPDIFF_CACHE_MIB must be a whole number, not {text!r}")
    return int(text) << 20


def private_folder(name: str) -> Path:
    """A folder in the cache that only its user can enter. Raises OSError."""
    path = folder() / name
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & 0o077:
        path.chmod(0o700)
    return path


def key_of(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else part.encode(errors="surrogateescape")
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.hexdigest()


def sealed(key: str, content: bytes) -> bytes:
    nonce = os.urandom(_NONCE_SIZE)
    body = nonce + _masked(key, nonce, content)
    return hmac.digest(key.encode(), body, "sha256") + body


def unsealed(key: str, stored: bytes) -> bytes | None:
    """None if it was sealed with another key, or is damaged."""
    body = stored[_DIGEST_SIZE:]
    if hmac.digest(key.encode(), body, "sha256") != stored[:_DIGEST_SIZE]:
        return None
    return _masked(key, body[:_NONCE_SIZE], body[_NONCE_SIZE:])


def _masked(key: str, nonce: bytes, data: bytes) -> bytes:
    """Encrypts, and decrypts too."""
    stream = hashlib.shake_256(key.encode() + nonce).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _path(kind: str, key: str) -> str:
    """As text, since making a `Path` takes as long as reading a small file."""
    return f"{_folder()}/{kind}/{key_of(key)}.entry"


def get(kind: str, key: str) -> Any:
    """What was put under this key, or None."""
    return None if (parts := read(kind, key)) is None else codec.decode(parts[0])


def put(kind: str, key: str, value: object) -> None:
    with suppress(TypeError):
        write(kind, key, [codec.encode(value)])


def read(kind: str, key: str) -> list[bytes] | None:
    path = _path(kind, key)
    try:
        with io.FileIO(path) as file:
            first, *others = _PARTS.decode(file.readall())
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    with suppress(OSError):
        os.utime(path)
    return None if (opened := unsealed(key, first)) is None else [opened, *others]


def write(kind: str, key: str, parts: Sequence[bytes]) -> None:
    """Seals the first part. The others must be sealed already."""
    path, content = _path(kind, key), msgspec.msgpack.encode([sealed(key, parts[0]), *parts[1:]])
    try:
        try:
            descriptor = os.open(path, _NEW, 0o600)
        except FileNotFoundError:
            private_folder(kind)
            descriptor = os.open(path, _NEW, 0o600)
        with io.FileIO(descriptor, "w") as file:
            file.write(content)
        if _add_usage(len(content)) > limit():
            # With room to spare, or every entry from now on would have all of them listed.
            shrink_to(limit() * 9 // 10)
    except OSError as error:
        _log.info("an entry is not kept in the cache: %s", error)


def _add_usage(size: int) -> int:
    """No less than all that the cache holds, with this."""
    descriptor = os.open(f"{_folder()}/{_USAGE}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        if not os.lseek(descriptor, 0, os.SEEK_END):
            size = sum(size for _, size, _ in files())
        os.write(descriptor, bytes(-(-size // _BLOCK)))
        return os.lseek(descriptor, 0, os.SEEK_CUR) * _BLOCK
    finally:
        os.close(descriptor)


def files() -> list[tuple[float, int, Path]]:
    """The last use, size and path of all that opdiff keeps there, and of nothing else."""
    found = []
    for pattern in (f"{CONVERSIONS}/*.entry", f"{CASES}/*.entry", "runs/*.jsonl", f"runs/{LAST_RUN}"):
        for path in folder().glob(pattern):
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
    return found


def shrink_to(room: int) -> None:
    """Removes what was used longest ago until the rest fits."""
    used = 0
    for _, size, path in sorted(files(), reverse=True):
        if (used := used + -(-size // _BLOCK) * _BLOCK) >= room:
            with suppress(OSError):
                path.unlink()
    with suppress(OSError):
        os.truncate(folder() / _USAGE, min(used, room) // _BLOCK)
