"""What the catalog found on the releases that this opdiff was tried with. `make catalog` writes the data."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from opdiff.core.result import Severity

PATH = Path(__file__).with_name("support.json")


@dataclass(frozen=True, slots=True)
class KnownFinding:
    """`ops` gives, by framework and operator, how grave it is for that one.

    `faults` are its entries on the faults pages, by the case that each names. If there are any, `cases` are
    all its failing ones, and `manners` say how they fail.
    """

    target: str
    subject: str
    words: str
    ops: Mapping[str, Mapping[str, Severity]]
    faults: Mapping[str, str]
    cases: tuple[str, ...]
    manners: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Support:
    """`operators` counts cases by framework, operator, target, and "pass" or the severity."""

    versions: Mapping[str, str]
    processor: str
    operators: Mapping[str, Mapping[str, Mapping[str, Mapping[str, int]]]]
    findings: tuple[KnownFinding, ...]


@functools.cache
def load() -> Support:
    return msgspec.json.decode(PATH.read_bytes(), type=Support)
