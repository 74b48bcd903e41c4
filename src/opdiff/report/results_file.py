"""The results file that `--json` writes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from opdiff.core.errors import UsageError
from opdiff.core.files import replacing
from opdiff.core.result import Result, Verdict

FORMAT = 1


@dataclass(frozen=True)
class RunPart:
    """What a run set out to do on one target: one shard of the cases of which `selection` is a digest."""

    target: str
    selection: str
    shard: int = 1
    shards: int = 1
    finished: bool = True


@dataclass(frozen=True)
class Results:
    """`complete` is false if cases that were asked for are missing.

    `left_out` counts, by the reason, those that have no installed route. `processor` tells kinds of machine
    apart, and is empty for results from several. `digests` are those of the results as a file held them.
    """

    results: list[Result]
    versions: dict[str, str] = field(default_factory=dict)
    complete: bool = True
    parts: tuple[RunPart, ...] = ()
    left_out: dict[str, int] = field(default_factory=dict)
    processor: str = ""
    digests: tuple[str, ...] = ()

    def with_digests(self) -> Iterator[tuple[Result, str]]:
        """A rerun names the failure that it replaces by this digest."""
        if self.digests:
            return zip(self.results, self.digests, strict=True)
        return ((each, _digest(msgspec.json.encode(each))) for each in self.results)


def _digest(stored: bytes | msgspec.Raw) -> str:
    """Of the very fields that were stored, since a later release has more."""
    fields = msgspec.json.decode(stored)
    return hashlib.sha256(msgspec.json.encode({**fields, "known": None})).hexdigest()[:16]


@dataclass(frozen=True)
class _Header:
    format: int
    count: int = 0
    results: tuple[msgspec.Raw, ...] = ()


def read_results(path: Path) -> Results:
    """A file that has lost results since it was written is not complete."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format > FORMAT:
            raise UsageError(f"{path} has results format {header.format}, and needs a newer opdiff than this")
        results = msgspec.json.decode(text, type=Results)
        pairs = zip(results.results, header.results, strict=True)
        digests = tuple("" if each.verdict is Verdict.PASS else _digest(stored) for each, stored in pairs)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a results file of opdiff: {error}") from error
    results = replace(results, digests=digests)
    if len(results.results) >= header.count:
        return results
    return replace(
        results, complete=False, parts=tuple(replace(part, finished=False) for part in results.parts)
    )


def write_results(path: Path, results: Results) -> None:
    """One result to a line, so that the file can be searched and is never held in memory whole."""
    header = {"format": FORMAT, **vars(results), "count": len(results.results)}
    del header["results"], header["digests"]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(msgspec.json.encode(header)[:-1] + b',"results":[')
        for index, result in enumerate(results.results):
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(result))
        file.write(b"\n]}\n")
