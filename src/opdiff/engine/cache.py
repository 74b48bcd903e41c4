"""Conversions kept on disk between runs.

A suite may hold weights that are not public, and CI servers share their caches. So an entry is encrypted with
its key, which is a hash of the source model and is stored nowhere: only who has that model can read it.

An entry is an HMAC of the rest, a nonce, and then a line of JSON and the converted model under SHAKE-256's
key stream. It appears whole, so runs need no lock. One that is damaged or unreadable is a miss.
"""

import hashlib
import hmac
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import platformdirs

from opdiff.core.errors import UsageError
from opdiff.core.files import write_atomically
from opdiff.core.model import Model, Signature
from opdiff.core.result import Stage, Verdict
from opdiff.core.tensors import Tensors, add_tensors
from opdiff.engine import builds, registry
from opdiff.engine.failure import Failure

_log = logging.getLogger(__name__)

LAST_RUN = "last.json"
_DEFAULT_MIB = 2048
_DIGEST_SIZE = hashlib.sha256().digest_size
_NONCE_SIZE = 16


@dataclass(frozen=True)
class _Header:
    format: str = ""
    signatures: tuple[Signature, ...] = ()
    ops: tuple[str, ...] = ()
    stateful: bool = False
    notes: tuple[str, ...] = ()
    failure: tuple[Verdict, Stage, str, str] | None = None


def _header_of(model: Model) -> _Header:
    return _Header(model.format, model.signatures, model.ops, model.stateful, model.notes)


def folder() -> Path:
    return Path(os.environ.get("OPDIFF_CACHE_DIR") or platformdirs.user_cache_dir("opdiff"))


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


def key(
    name: str,
    model: Model,
    settings: Mapping[str, str],
    calibration: Sequence[Tensors],
    python: str | None = None,
) -> str | None:
    """None for a model that lives in a user's files, which may refer to others that we do not see."""
    if isinstance(model.content, Path):
        return None
    digest = hashlib.sha256(f"{name} {builds.of_tool(registry.converter(name), python)}".encode())
    # As it is stored, so that a model from the cache has the key of a fresh one.
    digest.update(msgspec.json.encode((_header_of(model), sorted(settings.items()), len(model.content))))
    digest.update(model.content)
    digest.update(repr(model.examples[:1]).encode())
    for sample in calibration:
        add_tensors(digest, sample)
    return digest.hexdigest()


def _path(entry: str) -> Path:
    return folder() / "conversions" / f"{hashlib.sha256(entry.encode()).hexdigest()}.entry"


def _masked(entry: str, nonce: bytes, data: bytes) -> bytes:
    """Encrypts, and decrypts too."""
    stream = hashlib.shake_256(entry.encode() + nonce).digest(len(data))
    return bytes((np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).data)


def get(entry: str) -> Model | Failure | None:
    try:
        stored = _path(entry).read_bytes()
        body = stored[_DIGEST_SIZE:]
        if hmac.digest(entry.encode(), body, "sha256") != stored[:_DIGEST_SIZE]:
            return None
        line, _, content = _masked(entry, body[:_NONCE_SIZE], body[_NONCE_SIZE:]).partition(b"\n")
        header = msgspec.json.decode(line, type=_Header)
    except (OSError, msgspec.DecodeError):
        return None
    with suppress(OSError):
        os.utime(_path(entry))
    if header.failure:
        return Failure(*header.failure)
    return Model(header.format, content, header.signatures, header.ops, header.stateful, header.notes)


_written_since_trim = 0


def put(entry: str, outcome: Model | Failure) -> None:
    global _written_since_trim
    if isinstance(outcome, Failure):
        header, content = _Header(failure=(outcome.verdict, outcome.stage, outcome.message, outcome.log)), b""
    else:
        header, content = _header_of(outcome), outcome.read()
    nonce = os.urandom(_NONCE_SIZE)
    body = nonce + _masked(entry, nonce, msgspec.json.encode(header) + b"\n" + content)
    try:
        private_folder("conversions")
        write_atomically(_path(entry), hmac.digest(entry.encode(), body, "sha256") + body, mode=0o600)
    except OSError as error:
        _log.info("a conversion is not kept: %s", error)
    _written_since_trim += len(body)
    if _written_since_trim > limit() // 10:
        trim()


def files() -> list[tuple[float, int, Path]]:
    """The last use, size and path of all that opdiff keeps there, and of nothing else."""
    found = []
    for pattern in ("conversions/*.entry", "conversions/.*.partial", "runs/*.jsonl", f"runs/{LAST_RUN}"):
        for path in folder().glob(pattern):
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
    return found


def trim() -> None:
    """If this process added anything, removes what was used longest ago until the rest fits the limit."""
    global _written_since_trim
    if _written_since_trim:
        _written_since_trim = 0
        shrink_to(limit())


def shrink_to(room: int) -> None:
    for _, size, path in sorted(files(), reverse=True):
        room -= size
        if room <= 0:
            with suppress(OSError):
                path.unlink()
