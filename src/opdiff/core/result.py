"""One case on one target. These types are the results file, so fields are only ever added."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeAlias


class Verdict(StrEnum):
    PASS = "pass"
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    INVALID = "invalid"
    INCONCLUSIVE = "inconclusive"
    INTERNAL = "internal"


class Stage(StrEnum):
    COLLECT = "collect"  # of a result that stands for a whole suite or target of which nothing ran
    BUILD = "build"
    REFERENCE = "reference"
    BUDGET = "budget"
    CONVERT = "convert"
    LOAD = "load"
    RUN = "run"
    COMPARE = "compare"


class Severity(StrEnum):
    """What a user would suffer, gravest first."""

    WRONG = "wrong"
    CRASH = "crash"
    EDGE = "edge"
    PRECISION = "precision"
    REFUSED = "refused"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {each: rank for rank, each in enumerate(Severity)}
_SILENT = (Severity.WRONG, Severity.EDGE, Severity.PRECISION)

Suspect: TypeAlias = Literal["converter", "optimizer", "runtime", "reference"]
Symptom: TypeAlias = Literal["structure", "dtype", "shape", "non-finite", "values"]


@dataclass(frozen=True, slots=True)
class Element:
    """Numbers are text here, since JSON holds neither NaN nor every 64-bit integer.

    `operands` are the inputs at the same place, where the inputs broadcast to the output's shape.
    """

    index: tuple[int, ...]
    expected: str
    actual: str
    allowed: str
    operands: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Difference:
    """The worst output of a mismatch.

    `elements` are its worst few, worst first. `picture` is the tensor folded into at most 24 rows of 48
    digits: 0 where all is inside the budget, and 1 to 9 for ever larger multiples of it.
    `form` says in words how the values are wrong, where that can be seen. `only_with` are the kinds of
    special value in the inputs without which it is right, or merely imprecise.
    """

    symptom: Symptom
    output: str = ""
    call: int = 0
    shape: tuple[int, ...] = ()
    dtype: str = ""
    wrong: int = 0
    elements: tuple[Element, ...] = ()
    picture: tuple[str, ...] = ()
    severity: Severity | None = None
    form: str = ""
    only_with: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """`values` lists a few or gives their range. `special` names the kinds of special value among them."""

    dtype: str
    shape: tuple[int, ...]
    constant: bool = False
    values: str = ""
    special: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Subgraph:
    """Nodes in an order in which they can run, with what is known of their tensors. `omitted` ones follow."""

    nodes: tuple[NodeInfo, ...]
    tensors: Mapping[str, TensorInfo] = field(default_factory=dict)
    omitted: int = 0


@dataclass(frozen=True, slots=True)
class Culprit:
    """An operator that is wrong alone, or the smallest group that is wrong together.

    `modules` and `lines` are where its nodes come from, if the framework says. `code` is the body of a
    suite's function that builds it, if it was generated. `difference` is how it is wrong by itself.
    """

    nodes: tuple[str, ...]
    ops: tuple[str, ...]
    message: str = ""
    modules: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    difference: Difference | None = None
    graph: Subgraph | None = None

    def __str__(self) -> str:
        origin = ", ".join((*self.modules, *self.lines))
        return f"{', '.join(self.nodes)} ({', '.join(self.ops)})" + (f" in {origin}" if origin else "")


@dataclass(frozen=True, slots=True)
class Layer:
    """One operator of a model, run alone on the reference's values.

    In a quantized model, `steps` is its distance from the reference kernel, and `sqnr`, `cosine` and `top1`
    compare its output with the float model's.
    """

    node: str
    op: str
    verdict: Verdict
    budget_used: float | None = None
    steps: float | None = None
    sqnr: float | None = None
    cosine: float | None = None
    top1: float | None = None
    sensitivity: float | None = None


@dataclass(frozen=True, slots=True)
class QuantizationCost:
    """One output against the float model's: SQNR in dB, cosine, and the share of equal top-1 classes."""

    output: str
    sqnr: float
    cosine: float
    top1: float | None = None


@dataclass(frozen=True, slots=True)
class LayerLoss:
    """A layer of the float model, and the SQNR in dB of its quantized form on the float model's inputs.

    `layer` is the node that ends it in the quantized model.
    """

    node: str
    op: str
    sqnr: float
    layer: str = ""


@dataclass(frozen=True, slots=True)
class Mix:
    """With these layers of the float model kept in float, the worst output had this SQNR in dB."""

    nodes: tuple[str, ...]
    sqnr: float


@dataclass(frozen=True, slots=True)
class Result:
    """`ran` holds what really ran, such as the precision. `budget_used` is finite, and above 1 on a mismatch.

    `declared` marks an invalid case that its suite foresaw, and `known` is the reason of the known-failure
    rule that covers the result. `source` and `command` say where the case lives and how to run it again.
    `digest` is of the model and inputs that a user's suite built. `replaces` is the digest of the failing
    result that this one is a rerun of. `sensitivity` is how small a fault would have shown, where none did:
    the median budget over the root mean square, in the output where that is largest.
    `losses` come worst first. `advice` says what to do about a failure. `named_ops` are the model's
    operators that a refusal names, and `graph` shows a failing model that has no culprit.
    `severity` follows from the other fields.
    """

    case: str
    suite: str
    target: str
    verdict: Verdict
    stage: Stage
    message: str = ""
    ops: tuple[str, ...] = ()
    suspect: Suspect | None = None
    culprits: tuple[Culprit, ...] = ()
    evidence: str = ""
    params: Mapping[str, str] = field(default_factory=dict)
    rule: str = ""
    budget_used: float | None = None
    difference: Difference | None = None
    ran: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    log: str = ""
    declared: bool = False
    known: str | None = None
    layers: tuple[Layer, ...] = ()
    quantization: tuple[QuantizationCost, ...] = ()
    reproducer: str | None = None
    source: str = ""
    command: str = ""
    digest: str = ""
    replaces: str = ""
    sensitivity: float | None = None
    losses: tuple[LayerLoss, ...] = ()
    keep_in_float: Mix | None = None
    advice: str = ""
    framework: str = ""
    named_ops: tuple[str, ...] = ()
    graph: Subgraph | None = None
    severity: Severity | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "severity", self._severity())

    def _severity(self) -> Severity | None:
        if self.verdict is Verdict.PASS or self.declared:
            return None
        if self.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
            return Severity.CRASH
        if self.verdict is not Verdict.MISMATCH:
            return Severity.REFUSED
        differences = [self.difference] if self.difference else [each.difference for each in self.culprits]
        graded = [each.severity for each in differences if each and each.severity]
        # What was never graded is taken for the worst.
        return min(
            graded, key=_RANKS.__getitem__, default=self.severity if self.severity in _SILENT else _SILENT[0]
        )

    @property
    def ok(self) -> bool:
        """Whether it leaves the exit status at 0."""
        return self.verdict is Verdict.PASS or self.declared or self.known is not None


@dataclass(frozen=True, slots=True)
class Judgement:
    """What the judge says of one case's outputs: pass, mismatch or inconclusive."""

    verdict: Verdict
    message: str = ""
    rule: str = ""
    budget_used: float | None = None
    difference: Difference | None = None
    sensitivity: float | None = None
