"""`manifest.json` of a bundle, as docs/bundles.md describes it. Fields are only ever added."""

from collections.abc import Sequence

import msgspec

from opdiff.core.expectation import AnyOrder
from opdiff.core.model import Signature

NAME = "manifest.json"
FORMAT = 2


class Header(msgspec.Struct):
    format: int


class Alternative(msgspec.Struct, omit_defaults=True):
    file: str
    budget: str = ""


class Tensor(msgspec.Struct, omit_defaults=True):
    """An output also has the `rule` that judges it and, unless it is exact, the file of its `budget`.

    For IREE, an input whose elements are narrower than a byte is also in the file `packed`.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    file: str
    rule: str = ""
    budget: str = ""
    packed: str = ""
    alternatives: tuple[Alternative, ...] = ()
    any_order: AnyOrder | None = None

    @property
    def files(self) -> set[str]:
        others = (name for each in self.alternatives for name in (each.file, each.budget))
        return {self.file, self.budget, self.packed, *others} - {""}


class StoredCall(msgspec.Struct):
    entry: str
    inputs: list[Tensor]
    outputs: list[Tensor]


class StoredModel(msgspec.Struct):
    """`origin` is the format that the case was written in."""

    format: str
    origin: str
    file: str
    signatures: tuple[Signature, ...]
    stateful: bool
    notes: tuple[str, ...]


class StoredCase(msgspec.Struct):
    """Its files are in `folder`, and `sha256` has each one's hash by its name there."""

    id: str
    suite: str
    target: str
    ops: tuple[str, ...]
    params: dict[str, str]
    options: tuple[str, ...]
    folder: str
    model: StoredModel
    calls: list[StoredCall]
    sha256: dict[str, str]


class Omitted(msgspec.Struct):
    id: str
    target: str
    verdict: str


class Manifest(msgspec.Struct):
    format: int
    versions: dict[str, str]
    cases: list[StoredCase]
    omitted: list[Omitted]


def format_for(cases: Sequence[StoredCase]) -> int:
    """Version 1 wherever that holds all the right answers, so that its readers keep working."""
    outputs = (each for case in cases for call in case.calls for each in call.outputs)
    specs = (spec for case in cases for each in case.model.signatures for spec in each.outputs)
    recast = any(spec.outer or spec.keys for spec in specs)
    return FORMAT if recast or any(each.alternatives or each.any_order for each in outputs) else 1


def output_file(call: int, index: int) -> str:
    """Without its suffix, what a device names an output for `--actual`."""
    return f"call{call}_output{index}"
