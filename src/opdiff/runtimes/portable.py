"""The base of the built-in runtimes."""

from abc import abstractmethod
from collections.abc import Mapping

from opdiff.core.model import Model, Signature
from opdiff.core.plugins import Runtime, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors


class PortableRuntime(Runtime):
    """A runtime whose `open` needs only NumPy and its own framework."""

    def load(self, model: Model, target: Target) -> Session:
        return self.open(model, target)

    @abstractmethod
    def open(self, model: Model, target: Target) -> Session:
        """Loads the model in this process."""


class WithFacts(Session):
    """A session with more to say about what ran."""

    def __init__(self, session: Session, facts: Mapping[str, str]) -> None:
        self._session = session
        self._facts = facts

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        return self._session.call(entry, inputs)

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {**self._session.facts(signature), **self._facts}
