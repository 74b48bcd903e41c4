"""The base of the built-in runtimes, which can also run in another Python environment."""

import itertools
import shlex
from abc import abstractmethod
from collections.abc import Mapping
from weakref import finalize

from opdiff.core import foreign
from opdiff.core.foreign import Foreign
from opdiff.core.model import Model, Signature
from opdiff.core.plugins import PYTHON, Runtime, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors


class PortableRuntime(Runtime):
    """A runtime whose `open` needs only NumPy and its own framework, the first of its `packages`."""

    def python(self, target: Target) -> str | None:
        return target.options.get(PYTHON.name)

    def versions(self, target: Target | None = None) -> Mapping[str, str]:
        if target is None or not self.python(target):
            return super().versions()
        return {f"{name} ({target})": number for name, number in self.foreign_versions(target).items()}

    def missing(self, target: Target | None = None) -> list[str]:
        if target and (python := self.python(target)) and not self.foreign_versions(target):
            return [shlex.join([python, "-m", "pip", "install", self.packages[0]])]
        return super().missing(target)

    def load(self, model: Model, target: Target) -> Session:
        if "python" not in target.options:
            return self.open(model, target)
        return self.with_versions(self.open_in(model, target, target.options["python"]), target)

    @abstractmethod
    def open(self, model: Model, target: Target) -> Session:
        """Loads the model in this process."""

    def open_in(self, model: Model, target: Target, python: str, **environment: str) -> Session:
        """Loads the model in a child process."""
        return _ForeignSession(foreign.shared(target.runtime, python, **environment), self, model, target)

    def with_versions(self, session: Session, target: Target) -> Session:
        if "python" not in target.options:
            return session
        versions = ", ".join(f"{name} {number}" for name, number in self.foreign_versions(target).items())
        return WithFacts(session, {"versions": versions})

    def foreign_versions(self, target: Target) -> dict[str, str]:
        """Of the framework in the target's own environment. Empty if that lacks it."""
        return foreign.versions(target.options["python"], self.packages[:1])


class WithFacts(Session):
    """A session with more to say about what ran."""

    def __init__(self, session: Session, facts: Mapping[str, str]) -> None:
        self._session = session
        self._facts = facts

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        return self._session.call(entry, inputs)

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {**self._session.facts(signature), **self._facts}


_numbers = itertools.count()
_unused: dict[Foreign, list[int]] = {}


class _ForeignSession(Session):
    def __init__(self, child: Foreign, runtime: PortableRuntime, model: Model, target: Target) -> None:
        self._child = child
        self._number = next(_numbers)
        # A finalizer may run in the middle of another call, so it only leaves word for the next load.
        unused = _unused.setdefault(child, [])
        finalize(self, unused.append, self._number)
        closed = [unused.pop() for _ in range(len(unused))]
        child.call(_open_there, self._number, closed, type(runtime), model, target)

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        return self._child.call(_call_there, self._number, entry, dict(inputs))

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return self._child.call(_facts_there, self._number, signature)


# The rest runs in the child.
_sessions: dict[int, Session] = {}


def _open_there(
    number: int, closed: list[int], runtime: type[PortableRuntime], model: Model, target: Target
) -> None:
    for each in closed:
        _sessions.pop(each, None)
    _sessions[number] = runtime().open(model, target)


def _call_there(number: int, entry: str, inputs: Tensors) -> Tensors:
    return dict(_sessions[number].call(entry, inputs))


def _facts_there(number: int, signature: Signature) -> Mapping[str, str]:
    return dict(_sessions[number].facts(signature))
