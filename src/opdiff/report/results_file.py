"""The results file that `--json` writes."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from opdiff.core.errors import UsageError
from opdiff.core.files import replacing
from opdiff.core.result import Result

FORMAT = 1


@dataclass(frozen=True)
class Results:
    """`complete` is false for a run that was cut short."""

    results: list[Result]
    versions: dict[str, str] = field(default_factory=dict)
    complete: bool = True


@dataclass(frozen=True)
class _Header:
    format: int


def read_results(path: Path) -> Results:
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format
        if version > FORMAT:
            raise UsageError(f"{path} has results format {version}, and needs a newer opdiff than this")
        return msgspec.json.decode(text, type=Results)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a results file of opdiff: {error}") from error


def write_results(path: Path, results: Results) -> None:
    """One result to a line, so that the file can be searched and is never held in memory whole."""
    header = {"format": FORMAT, "versions": results.versions, "complete": results.complete}
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(msgspec.json.encode(header)[:-1] + b',"results":[')
        for index, result in enumerate(results.results):
            file.write((b",\n" if index else b"\n") + msgspec.json.encode(result))
        file.write(b"\n]}\n")
