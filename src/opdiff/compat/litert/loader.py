"""The cases in a file of LiteRT op tests. Listing them builds no graph."""

import copy
import datetime
import itertools
import math
import random
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.compat.litert import inspection
from opdiff.compat.litert.building import build_program
from opdiff.compat.litert.data import RANDOM_SEED
from opdiff.compat.litert.names import MakeTests, harness, registered_in
from opdiff.compat.litert.options import Options, ZipOfTests, parse_flags, target_options, upstream_tolerance
from opdiff.core.case import Case, CaseInfo, Program, RejectionCount, Source
from opdiff.core.errors import UsageError
from opdiff.formats.names import Format
from opdiff.frameworks import lazy
from opdiff.suites.files import run_file
from opdiff.suites.grid import MAX_CASES, case_id, spell

tf = lazy("tensorflow")

_FORWARD_HORIZON = datetime.timedelta(days=30)


@dataclass(frozen=True, slots=True)
class _TestSet:
    """A registered function. `make_conv_tests` is the set `conv`."""

    name: str
    function: MakeTests
    path: Path
    flags: Mapping[str, Any]

    def run(self, receive: Callable[[ZipOfTests], None]) -> None:
        _seed_globally(self.name)
        with harness(self.path.parent), self._horizon():
            self.function(Options(receive, inspection.already_converted, **self.flags))

    def _horizon(self) -> AbstractContextManager[None]:
        if not self.flags["make_forward_compat_test"]:
            return nullcontext()
        day = datetime.date.today() + _FORWARD_HORIZON
        horizon: AbstractContextManager[None] = tf.compat.forward_compatibility_horizon(*day.timetuple()[:3])
        return horizon


def load(source: Source) -> Iterator[Case]:
    flags = parse_flags(source.arguments)
    path = Path(source.location)
    with harness(path.resolve().parent):
        functions = registered_in(run_file(path))
    for name, function in functions.items():
        short = name.removeprefix("make_").removesuffix("_tests")
        yield from _cases(_TestSet(short, function, path.resolve(), flags))


def _cases(tests: _TestSet) -> list[Case]:
    cases: list[Case] = []
    ids: Counter[str] = Counter()
    positions = itertools.count()

    def add_cases(grid: ZipOfTests) -> None:
        position = next(positions)
        combinations, duplicates = _distinct(tests.name, grid)
        # The harness counts each duplicate as a failure, valid or not.
        expected = grid.expected_tf_failures - duplicates
        group = f"{tests.name}~{position + 1}" if position else tests.name
        rejected = expected > 0 and RejectionCount(group, expected)
        for parameters in combinations:
            info = CaseInfo(
                id=_unique_id(tests.name, parameters, ids),
                suite=tests.name,
                formats=(Format.GRAPHDEF,),
                params={name: _as_in_label(value) for name, value in parameters.items()},
                options=target_options(grid, parameters),
                rejected=rejected,
                upstream=upstream_tolerance(parameters),
            )
            check = partial(inspection.check, tests.path.parent, grid, parameters)
            build = partial(_build, tests, position, parameters, info.id)
            cases.append(Case(info, build, check if inspection.has_checks(grid) else None))

    tests.run(add_cases)
    if not cases:
        raise UsageError(f"{tests.path}: {tests.function.__name__} makes no case")
    return cases


def _distinct(name: str, grid: ZipOfTests) -> tuple[list[dict[str, Any]], int]:
    """The combinations that the harness would label differently, and the number of the others."""
    if not all(isinstance(axes, Mapping) for axes in grid.parameters):
        raise TypeError("test_parameters must be a list of dictionaries")
    size = sum(math.prod(map(len, axes.values())) for axes in grid.parameters)
    if size > MAX_CASES:
        raise UsageError(f"{name} has {size:,} cases, and the limit is {MAX_CASES:,}")
    by_label: dict[frozenset[tuple[str, str]], dict[str, Any]] = {}
    for axes in grid.parameters:
        for values in itertools.product(*map(_in_order, axes.values())):
            parameters = dict(zip(axes, values, strict=True))
            label = frozenset((key, repr(value).replace(" ", "")) for key, value in parameters.items())
            by_label.setdefault(label, parameters)
    return list(by_label.values()), size - len(by_label)


def _in_order(values: Any) -> Any:
    # A set's order differs from one process to the next.
    return sorted(values, key=spell) if isinstance(values, set | frozenset) else values


def _as_in_label(value: Any) -> str:
    text = repr(value)
    return spell(value) if " at 0x" in text else "".join(text.split())


def _unique_id(name: str, parameters: Mapping[str, Any], ids: Counter[str]) -> str:
    plain = case_id(name, {key: spell(value) for key, value in parameters.items()})
    ids[plain] += 1
    return plain if ids[plain] == 1 else f"{plain}~{ids[plain]}"


def _build(tests: _TestSet, position: int, parameters: Mapping[str, Any], identity: str) -> Program:
    """Runs the registered function again, and builds inside its call of `make_zip_of_tests`.

    Only there do its closures and `with` blocks stand as the file's author saw them.
    """
    outcomes: list[Program | Exception] = []
    positions = itertools.count()

    def build_if_reached(grid: ZipOfTests) -> None:
        if next(positions) == position:
            try:
                outcomes.append(build_program(grid, _copied(dict(parameters)), _seed_globally(identity)))
            except Exception as error:  # Kept from any handler in the file, which the harness never reaches.
                outcomes.append(error)

    tests.run(build_if_reached)
    if not outcomes:
        raise RuntimeError(f"{tests.name} makes other tests each time that it is called")
    if isinstance(outcomes[0], Exception):
        raise outcomes[0]
    return outcomes[0]


def _copied(value: Any) -> Any:
    """Files change their parameters. Only containers are copied: a module or a layer cannot be."""
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return copy.copy(value) if isinstance(value, np.ndarray | set) else value


def _seed_globally(name: str) -> int:
    """Seeds NumPy as the harness does. It leaves the rest to chance, so their seed comes from the name."""
    seed = zlib.crc32(name.encode()) >> 1
    np.random.seed(RANDOM_SEED)
    random.seed(seed)
    return seed
