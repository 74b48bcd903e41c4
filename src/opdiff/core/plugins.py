"""What a runtime and a converter must provide.

Their modules are imported by the parent process to read the class attributes, so they import their
framework inside methods. Only workers call `load` and `convert`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from opdiff.core.model import Model, Signature
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors

# In a converter's settings when the model holds many cases. It must then fail rather than take another way
# for the sake of one, since that could hide a fault in the others.
IN_PACK = "pack"
# The `value` of an option that holds a framework's own settings, which `Target.pairs` reads.
PAIRS = "KEY=VALUE;..."


@dataclass(frozen=True, slots=True)
class Option:
    """`value` names what follows "=", if anything does; "N" must be a whole number.

    A target may have only one option of a `group`. One that only a converter reads names the format that
    this `converts_to`.
    """

    name: str
    help: str
    value: str = ""
    group: str = ""
    converts_to: str = ""


class Tool:
    # The distributions that it needs. Their versions go into results and cache keys.
    packages: ClassVar[tuple[str, ...]] = ()
    # The extra of opdiff that installs them.
    extra: ClassVar[str] = ""
    # Modules that are slow to import and start no thread, so that workers can inherit them.
    preload: ClassVar[tuple[str, ...]] = ()
    # Regular expressions for the errors with which it declines a model in so many words.
    declines: ClassVar[tuple[str, ...]] = ()
    # Whether a model may have several entry points. If not, each is handed over alone.
    several_entries: ClassVar[bool] = False
    # Whether a model may keep state between calls. If not, such a model is unsupported.
    keeps_state: ClassVar[bool] = False
    # Whether its cost is mostly the same for any model, so that many cases are best sent as one.
    packs: ClassVar[bool] = False

    def prepared(self, model: Model, facts: Mapping[str, str]) -> Model:
        """The model as it was handed to the tool itself in a run with these facts, for a reproducer."""
        return model


class Session(ABC):
    """A loaded model with fresh state."""

    @abstractmethod
    def call(self, entry: str, inputs: Tensors) -> Tensors:
        """Runs an entry point. Inputs and outputs go by `TensorSpec.name`."""

    def facts(self, signature: Signature) -> Mapping[str, str]:
        """What really computed this signature's outputs, such as the precision and the delegate."""
        return {}


class Runtime(Tool, ABC):
    # The formats that it loads without a converter.
    formats: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[Option, ...]] = ()

    @abstractmethod
    def load(self, model: Model, target: Target) -> Session: ...

    def unoptimized(self, target: Target) -> Target | None:
        """The same target with its optimizer or delegate off, if it has one that is on."""
        return None

    def precision(self, target: Target) -> str | None:
        """The float dtype that the target may compute in, if its user asked for less than the model's.

        Where a session's facts name a "precision", that decides the budget.
        """
        return None

    def ignored(self, target: Target, facts: Mapping[str, str]) -> Mapping[str, str]:
        """The options that took no effect in a session with these facts, each with the reason."""
        return {}

    def shares_model(self, target: Target) -> bool:
        """Whether independent cases may run as one model. Not if `ignored` could not tell them apart."""
        return True


class Converter(Tool, ABC):
    sources: ClassVar[tuple[str, ...]]
    produces: ClassVar[str]

    def settings(self, target: Target) -> Mapping[str, str]:
        """All besides the model and the versions that its output depends on. Part of the cache key."""
        return {}

    def ignored(self, target: Target) -> Mapping[str, str]:
        """Those of its options that do nothing beside the target's others, each with the reason."""
        return {}

    def lacking(self, model: Model, signature: Signature, target: Target) -> Mapping[str, str]:
        """Those of its options that do not hold for a model that it did not make, each with the reason."""
        return {}

    def calibrates(self, settings: Mapping[str, str]) -> bool:
        return False

    @abstractmethod
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        """The model in the format `produces`, with the same names for its entry points, inputs and outputs.

        Each calibration sample fits the inputs of at least one entry point.
        """
