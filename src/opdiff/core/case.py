"""What is tested. A case knows no target."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from opdiff.core.expectation import Expectations, Tolerance
from opdiff.core.model import MAIN, Model
from opdiff.core.tensors import Tensors, add_tensors


@dataclass(frozen=True)
class Call:
    """`expected` replaces the reference's outputs; `expectations` replace its outputs and the budget.

    `traced` says that `expected` is what the reference gave, and nobody's own answer.
    """

    inputs: Tensors
    entry: str = MAIN
    expected: Tensors | None = None
    expectations: Expectations | None = None
    tolerance: Tolerance | None = None
    traced: bool = False


@dataclass(frozen=True)
class Program:
    """A built case: a model, and the calls made in order on one fresh session of it.

    `against` holds ready-made models with the same entry points and names. If there are any, a target runs
    the one nearest to it in place of `model`. Quantizing converters calibrate on `calibration` if given, or
    else on the calls' inputs and on draws from `ranges`, the (low, high) of float inputs by name.
    """

    model: Model
    calls: tuple[Call, ...]
    against: tuple[Model, ...] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    calibration: tuple[Tensors, ...] = ()

    def digest(self) -> str:
        """Changes with all that it holds."""
        digest = hashlib.sha256(repr(self.ranges).encode())
        for model in (self.model, *self.against):
            digest.update(model.description.encode())
            digest.update(model.read())
        for call in self.calls:
            digest.update(repr((call.entry, call.tolerance)).encode())
        for tensors in (
            *self.calibration,
            *(each for call in self.calls for each in (call.inputs, call.expected or {})),
        ):
            add_tensors(digest, tensors)
        return digest.hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class RejectionCount:
    """The reference must reject exactly `expected` of the cases in `group`, whichever they are."""

    group: str
    expected: int


@dataclass(frozen=True, slots=True)
class CaseInfo:
    """All that is known of a case without building it.

    `formats` are those that a target may start from. `ops` is empty if only building would tell.
    `options` are target options that the case asks for, such as "int8", where the target has them.
    `rejected` says that the reference must reject it, and `upstream` is the tolerance of the harness that it
    was written for. A case `made_for` a target brings a converted model and its answers, so it needs no
    reference; its id may stand once for each such target. With `has_answers`, every call's are stored.
    With `all_nan`, an answer of nothing but NaN is what it tests. `origin` is the file that made it, which
    several sources may import.
    """

    id: str
    suite: str
    formats: tuple[str, ...]
    ops: tuple[str, ...] = ()
    params: Mapping[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()
    rejected: bool | RejectionCount = False
    tolerance: Tolerance | None = None
    upstream: Tolerance | None = None
    made_for: str = ""
    has_answers: bool = False
    all_nan: bool = False
    origin: str = ""


@dataclass(frozen=True, slots=True)
class Case:
    """`build` runs in a worker, and whatever it raises makes the case invalid.

    `inspect` sees each converted model, and an AssertionError from it is a mismatch.
    """

    info: CaseInfo
    build: Callable[[], Program]
    inspect: Callable[[Model], None] | None = None


RunModel: TypeAlias = Callable[[Model, Tensors], Tensors]


@dataclass(frozen=True, slots=True)
class ScriptCase:
    """A test that decides for itself. `script` is handed a function that runs a model on the target.

    An AssertionError is a mismatch, and unittest.SkipTest a declared invalid case. What the function raised
    keeps its own verdict; any other exception makes the case invalid.
    """

    info: CaseInfo
    script: Callable[[RunModel], None]


@dataclass(frozen=True)
class Source:
    """Where cases come from, in a form that can be sent to any worker.

    `loader` is "module:function"; the function takes this source and returns its cases, the same ones in
    the same order in every process. It raises UsageError for bad input. `location` is a path or a catalog
    name, as it would be typed after `opdiff run`, and `arguments` are what followed `--`.
    A `plain` source loads without running a framework or a user's code, so any process may load it.
    A `light` one lists its cases from a table, which needs no worker. An `optional` one was found in a
    folder and may turn out to be a helper, which has no case. A `fixed` one makes its cases from opdiff and
    their framework alone, so they can be kept in the cache.
    """

    loader: str
    location: str
    arguments: tuple[str, ...] = ()
    plain: bool = False
    part: str = ""  # which of several sources at one location
    light: bool = False
    optional: bool = False
    fixed: bool = False

    @property
    def is_code(self) -> bool:
        """Whether loading it runs a user's file."""
        return not self.plain and self.location.lower().endswith(".py")
