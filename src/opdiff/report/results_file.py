"""The results file that `--json` writes."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from opdiff.core.errors import UsageError
from opdiff.core.files import replacing
from opdiff.core.result import Result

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
    apart, and is empty for results from several.
    """

    results: list[Result]
    versions: dict[str, str] = field(default_factory=dict)
    complete: bool = True
    parts: tuple[RunPart, ...] = ()
    left_out: dict[str, int] = field(default_factory=dict)
    processor: str = ""

    @property
    def ok(self) -> bool:
        """Whether they leave the exit status at 0."""
        return self.complete and all(result.ok for result in self.results)


@dataclass(frozen=True)
class _Header:
    format: int
    count: int = 0


def read_results(path: Path) -> Results:
    """A file that has lost results since it was written is not complete."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        header = msgspec.json.decode(text, type=_Header)
        if header.format > FORMAT:
            raise UsageError(f"{path} has results format {header.format}, and needs a newer opdiff than this")
        results = msgspec.json.decode(text, type=Results)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a results file of opdiff: {error}") from error
    if len(results.results) >= header.count:
        return results
    return replace(
        results, complete=False, parts=tuple(replace(part, finished=False) for part in results.parts)
    )


def write_results(path: Path, results: Results) -> None:
    """One result to a line, so that the file can be searched and is never held in memory whole."""
    header = {"format": FORMAT, **vars(results), "count": len(results.results)}
    del header["results"]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(msgspec.json.encode(header)[:-1] + b',"results":[')
        for index, result in enumerate(results.results):
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(result))
        file.write(b"\n]}\n")
