"""Suites: a grid, and a function that builds the case for each combination."""

import functools
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeAlias, TypedDict

import numpy as np

from opdiff.core.case import Case, CaseInfo, Program
from opdiff.core.expectation import Tolerance
from opdiff.core.model_format import model_format
from opdiff.core.target import QUANTIZED_MODES
from opdiff.suites.grid import Grid, Params, case_id, distinct, grid
from opdiff.suites.late_binding import AsDefined
from opdiff.suites.values import generator

Function: TypeAlias = Callable[..., Any]

# Parameters that opdiff itself reads, so that a suite's function need not take them.
_OWN_PARAMETERS = frozenset({"op", "opset", "quantize"})


class SuiteOptions(TypedDict, total=False):
    name: str
    ops: Sequence[str] | Callable[[Params], Sequence[str]]
    rejects: Callable[[Params], bool]
    all_nan: Callable[[Params], bool]
    rtol: float
    atol: float


_recordings: list[list["Suite"]] = []
# For each suite that users' code has made in this process, the files that were being imported.
origins: list[frozenset[str]] = []


@contextmanager
def recording() -> Iterator[list["Suite"]]:
    """Yields a list that gets each suite made in the block, whether or not a name is bound to it."""
    made: list[Suite] = []
    _recordings.append(made)
    try:
        yield made
    finally:
        _recordings.pop()


def _running_modules(frame: FrameType | None) -> Iterator[dict[str, Any]]:
    """The globals of each module whose top level is running, innermost first."""
    while frame is not None:
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            yield frame.f_globals
        frame = frame.f_back


class Suite:
    """`modules` are those that were being imported when it was made, and `origin` is the innermost's file."""

    def __init__(
        self, function: Function, format_name: str, grid: Grid, options: SuiteOptions, defaults: Params
    ) -> None:
        if stray := options.keys() - SuiteOptions.__annotations__.keys():
            raise TypeError(f"a suite has no option {min(stray)!r}; parameters go in opdiff.grid(...)")
        self.function, self.format, self.grid, self.defaults = function, format_name, grid, defaults
        self.options = options
        self.name: str = options["name"] if "name" in options else function.__name__.strip("_")
        self._call = AsDefined(function)
        self._rejects = AsDefined(options["rejects"]) if "rejects" in options else None
        self._all_nan = AsDefined(options["all_nan"]) if "all_nan" in options else None
        self._ops = AsDefined(ops) if callable(ops := options.get("ops")) else ops
        running = list(_running_modules(sys._getframe()))
        self.modules: list[str] = [each["__name__"] for each in running]
        self.origin: str = os.path.realpath(running[0]["__file__"]) if running else ""
        if not next(iter(self.modules), "").startswith("opdiff."):
            origins.append(frozenset(each["__file__"] for each in running))
            for made in _recordings[-1:]:
                made.append(self)

    def cases(self, prefix: str = "") -> Iterator[Case]:
        suite = prefix + self.name
        signature = inspect.signature(self.function)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        unwanted = frozenset() if takes_all else _OWN_PARAMETERS - signature.parameters.keys()
        checked = set()
        for params, spelled in distinct(self.grid):
            arguments = {name: value for name, value in params.items() if name not in unwanted}
            if (names := tuple(arguments)) not in checked:
                checked.add(names)
                self._require_parameters(signature, arguments)
            info = self._info(suite, params, spelled)
            yield Case(info, functools.partial(self._build, info.id, arguments, params))
        if not checked:
            raise ValueError(f"suite {self.name!r} has no case, since `where` keeps none of its grid")

    def _require_parameters(self, signature: inspect.Signature, arguments: Params) -> None:
        try:
            signature.bind(None, **arguments)
        except TypeError as error:
            raise TypeError(f"the function of suite {self.name!r} does not fit its grid: {error}") from None

    def _info(self, suite: str, params: Params, spelled: dict[str, str]) -> CaseInfo:
        mode = params.get("quantize")
        if mode is not None and mode not in QUANTIZED_MODES:
            raise ValueError(f"quantize is {mode!r}, but must be None or one of {', '.join(QUANTIZED_MODES)}")
        ops = self._ops(params) if callable(self._ops) else self._ops
        if ops is None:
            ops = [params["op"]] if isinstance(params.get("op"), str) else []
        tolerance = None
        if "rtol" in self.options or "atol" in self.options:
            tolerance = Tolerance(self.options.get("rtol", 0.0), self.options.get("atol", 0.0))
        return CaseInfo(
            id=case_id(suite, spelled),
            suite=suite,
            formats=(self.format,),
            ops=(ops,) if isinstance(ops, str) else tuple(ops),
            params=spelled,
            options=(mode,) if mode else (),
            rejected=bool(self._rejects and self._rejects(params)),
            tolerance=tolerance,
            all_nan=bool(self._all_nan and self._all_nan(params)),
            origin=self.origin,
        )

    def _build(self, identity: str, arguments: Params, params: Params) -> Program:
        # A function that draws numbers on its own still gets the same ones each time.
        seed = int(generator(identity).integers(2**31))
        np.random.seed(seed)
        with model_format(self.format).builder(identity, {**self.defaults, **params}, seed) as case:
            program: Program = case.build(functools.partial(self._call.bound, **arguments))
        return program


def suite_decorator(
    format_name: str, grids: Sequence[Grid], options: SuiteOptions, **defaults: Any
) -> Callable[[Function], Suite]:
    """What a format's own decorator returns. `defaults` are for parameters that its builder reads."""
    if not all(isinstance(each, Grid) for each in grids):
        raise TypeError("a suite takes grids in parentheses, as in (opdiff.grid(size=[1, 2])), or ()")
    combined = functools.reduce(operator.add, grids) if grids else grid()
    return lambda function: Suite(function, format_name, combined, options, defaults)
