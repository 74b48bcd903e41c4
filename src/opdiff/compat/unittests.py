"""Finding and running the test methods of a file written for unittest."""

import ast
import random
import unittest
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from opdiff.compat.importing import attribute_set
from opdiff.core.errors import unknown


@dataclass(frozen=True, slots=True)
class Method:
    owner: type[unittest.TestCase]
    name: str

    def __str__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"

    def run(self) -> None:
        """Runs it between its fixtures, and raises what first went wrong, or SkipTest."""
        outcome = _FirstProblem()
        unittest.TestSuite([self.owner(self.name)]).run(outcome)
        if outcome.problem is not None:
            raise outcome.problem


def methods_in(module: ModuleType) -> Iterator[Method]:
    members = (each for each in vars(module).values() if isinstance(each, type))
    for owner in dict.fromkeys(each for each in members if issubclass(each, unittest.TestCase)):
        for name in unittest.TestLoader().getTestCaseNames(owner):
            # TensorFlow's base class has a helper with a test's name.
            if name != "test_session" or name in vars(owner):
                yield Method(owner, name)


def selected(methods: Sequence[Method], names: Sequence[str]) -> list[Method]:
    """Those named as on unittest's command line, by "Class" or "Class.method"; all if none is."""
    spellings = {method: {str(method), method.owner.__name__} for method in methods}
    known = {name for each in spellings.values() for name in each}
    for name in names:
        if name not in known:
            raise unknown("test", name, known)
    return [method for method in methods if not names or spellings[method].intersection(names)]


def seed_numpy_and_python(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def syntax_of(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes(), str(path.resolve()))


def run_main_block(module: ModuleType, *runners: ModuleType) -> None:
    """Runs what the file does as a program, up to its call of `main` in unittest or one of `runners`."""
    path = Path(str(module.__file__))
    statements = [each for block in syntax_of(path).body for each in _guarded_by_main(block)]
    with ExitStack() as undo:
        for runner in (unittest, *runners):
            undo.enter_context(attribute_set(runner, "main", _stop))
        try:
            exec(compile(ast.Module(statements, []), path, "exec"), vars(module))
        except _ReadyToTest:
            return


def _guarded_by_main(block: ast.stmt) -> list[ast.stmt]:
    guards = ("__name__ == '__main__'", "'__main__' == __name__")
    return block.body if isinstance(block, ast.If) and ast.unparse(block.test) in guards else []


class _ReadyToTest(BaseException):
    """Passes through the file's own handlers, as the SystemExit of a real runner would."""


def _stop(*args: object, **kwargs: object) -> NoReturn:
    raise _ReadyToTest


class _FirstProblem(unittest.TestResult):
    problem: BaseException | None = None

    def _note(self, problem: BaseException | None) -> None:
        if self.problem is None or (isinstance(self.problem, unittest.SkipTest) and problem is not None):
            self.problem = problem

    def addError(self, test: unittest.TestCase, err: Any) -> None:
        self._note(err[1])

    def addFailure(self, test: unittest.TestCase, err: Any) -> None:
        self._note(err[1])

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        self._note(err and err[1])

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self._note(unittest.SkipTest(reason))

    def addExpectedFailure(self, test: unittest.TestCase, err: Any) -> None:
        self._note(unittest.SkipTest(f"failed, as its file expects: {err[1]}"))

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:
        self._note(AssertionError("passed, though its file expects it to fail"))
