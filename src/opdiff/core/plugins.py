"""What a runtime and a converter must provide.

Their modules are imported by the parent process to read the class attributes, so they import their
framework inside methods. Only workers call `load` and `convert`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from opdiff import packages
from opdiff.core import foreign
from opdiff.core.model import Model, Signature
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors

# In a converter's settings when the model holds many cases. It must then fail rather than take another way
# for the sake of one, since that could hide a fault in the others.
IN_PACK = "pack"
# The `value` of an option that holds a framework's own settings, which `Target.pairs` reads.
PAIRS = "KEY=VALUE;..."
# The `value` of an option that holds a program and its arguments. It is required, and needs no name.
COMMAND = "COMMAND"
# Among the facts of a session.
STAND_IN = "stand-in"

# Python source for a reproducer's script: one text, or several that follow each other. Each is dedented.
Lines: TypeAlias = str | Sequence[str]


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


PYTHON = Option("python", "run in this Python's environment, with the converters that it has", "PATH")
# Wherever there is `PYTHON`. A parsed target has both as `RELEASES`, and the `PYTHON` that was made for them.
VERSION = Option("version", "run this release, in an environment that is made for it", "VERSION")
RELEASES = Option("with", "likewise for the releases of converters' packages", PAIRS)
VIA = Option("via", "take the route through this converter; join several with +", "NAME")


class Tool:
    # The distributions that it needs. Their versions go into results and cache keys.
    packages: ClassVar[tuple[str, ...]] = ()
    # The extra of opdiff that installs them.
    extra: ClassVar[str] = ""
    # Modules that are slow to import and start no thread, so that workers can inherit them.
    preload: ClassVar[tuple[str, ...]] = ()
    # Likewise, but only few models need them.
    preload_on_demand: ClassVar[tuple[str, ...]] = ()
    # Regular expressions for the errors with which it declines a model in so many words.
    declines: ClassVar[tuple[str, ...]] = ()
    # Whether a model may have several entry points. If not, each is handed over alone.
    several_entries: ClassVar[bool] = False
    # Whether a model may keep state between calls. If not, such a model is unsupported.
    keeps_state: ClassVar[bool] = False
    # Whether its cost is mostly the same for any model, so that many cases are best sent as one.
    packs: ClassVar[bool] = False
    # With more cases than this, a larger graph costs it more than another start.
    largest_pack: ClassVar[int] = 32
    # Roughly the seconds that it takes for a small model, which decides who is asked first, and how often.
    cost: ClassVar[float] = 0.0
    options: ClassVar[tuple[Option, ...]] = ()

    def reason(self, error: Exception) -> str:
        """The part of an error that `declines` is held against, if that is not all of it and its log."""
        return ""

    def python(self, target: Target) -> str | None:
        """The interpreter of the other environment in which it runs for this target, if there is one."""
        return None

    def versions(self, target: Target | None = None) -> Mapping[str, str]:
        """Of its packages. One in the target's own environment has the target after its name."""
        if target and (python := self.python(target)):
            return {
                f"{name} ({target})": each for name, each in foreign.versions(python, self.packages).items()
            }
        return packages.versions(self.packages)

    def missing(self, target: Target | None = None) -> list[str]:
        """The commands that install what it lacks."""
        absent = [name for name in self.packages if not packages.installed_version(name)]
        if not absent or (target and self.python(target)):
            return []
        return [f'pip install "opdiff[{self.extra}]"' if self.extra else f"pip install {absent[0]}"]

    def prepared(self, model: Model, target: Target) -> Model:
        """The model as the framework itself gets it. A reproducer holds this if its route starts here."""
        return model


class Session(ABC):
    """A loaded model with fresh state."""

    @abstractmethod
    def call(self, entry: str, inputs: Tensors) -> Tensors:
        """Runs an entry point. Inputs and outputs go by `TensorSpec.name`."""

    def facts(self, signature: Signature) -> Mapping[str, str]:
        """What really computed this signature's outputs, such as the precision and the delegate.

        A reference that left operators to another runtime names that under `STAND_IN`, and lists them under
        "stand-in for NAME" for each output that depends on them.
        """
        return {}


class Runtime(Tool, ABC):
    # The formats that it loads without a converter, the preferred one first.
    formats: ClassVar[tuple[str, ...]]
    # Its place among the default targets, counting from 1. Only built-in runtimes can have one.
    default_rank: ClassVar[int] = 0
    # The packages that are released under the same numbers as the first of its own.
    released_with: ClassVar[tuple[str, ...]] = ()

    def for_target(self, target: Target) -> "Runtime":
        """Itself, unless the target's options change its attributes."""
        return self

    @abstractmethod
    def load(self, model: Model, target: Target) -> Session: ...

    def script(self, model: Model, target: Target) -> Lines | None:
        """Lines for a reproducer that do what `load` and `call` do, without opdiff. None if it has none.

        They find the model's path in `source`, the tensor of each input and output by name in `inputs` and
        `outputs`, and the inputs' values by name in `arrays`. They set `results` to the outputs by name.
        `np`, `os`, `subprocess`, `sys` and `Path` are imported. Values must enter them through `repr`.

        If a converter comes first, `model` has no content, and its specs' `tensor` says nothing.
        """
        return None

    def unoptimized(self, target: Target) -> Target | None:
        """The same target with its optimizer or delegate off, if it has one that is on."""
        return None

    def passes(self, target: Target) -> Sequence[str]:
        """Those of its optimizer that are on and can be switched off singly, in the order that they run."""
        return ()

    def without_passes(self, target: Target, passes: Sequence[str]) -> tuple[Target, str]:
        """The same target with these off, and the setting that does this in the runtime's own interface."""
        raise NotImplementedError

    def without_saturation(self, model: Model, target: Target) -> tuple[Target, str] | None:
        """If it documents that its quantized kernels may saturate: the target that avoids it, and how."""
        return None

    def precision(self, target: Target) -> str | None:
        """The float dtype that the target may compute in, if its user asked for less than the model's.

        Where a session's facts name a "precision", that decides the budget.
        """
        return None

    def quantizes_activations(self, model: Model, target: Target) -> str:
        """Why it may round to 8 bits the floats that this model multiplies by quantized weights, if it may.

        Only for a default that the runtime documents. Those products get that budget, with this as a note.
        """
        return ""

    def ignored(self, target: Target, facts: Mapping[str, str]) -> Mapping[str, str]:
        """The options that took no effect in a session with these facts, each with the reason."""
        return {}

    def shares_model(self, target: Target) -> bool:
        """Whether independent cases may run as one model. Not if `ignored` could not tell them apart."""
        return True


class Converter(Tool, ABC):
    sources: ClassVar[tuple[str, ...]]
    produces: ClassVar[str]
    # Whether it guesses from the model as a whole. Then it gets no packs, and confirms no one's answer.
    guesses: ClassVar[bool] = False
    # Whether a route takes it only where the target names it with `via`.
    on_request: ClassVar[bool] = False

    @property
    def own_packages(self) -> Sequence[str]:
        """Those of its `packages` that do the converting, so that a release of one makes it another."""
        return self.packages

    def python(self, target: Target) -> str | None:
        python = target.options.get(PYTHON.name)
        if RELEASES.name in target.options:
            return python if target.pairs(RELEASES.name).keys() & {*self.own_packages} else None
        return (
            python
            if python and self.packages and foreign.installed(python).keys() >= {*self.packages}
            else None
        )

    def convert_in(
        self, python: str, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]
    ) -> Model:
        """`convert`, under the interpreter that `python` gave."""
        child, kind = foreign.shared(type(self).__name__, python), type(self)
        child.borrow(kind.__module__)
        return child.call(_convert_there, kind, model, dict(settings), list(calibration))

    def settings(self, target: Target) -> Mapping[str, str]:
        """All besides the model and the versions that its output depends on. Part of the cache key."""
        return {each.name: target.options[each.name] for each in self.options if each.name in target.options}

    def ignored(self, target: Target) -> Mapping[str, str]:
        """Those of its options that do nothing beside the target's others, each with the reason."""
        return {}

    def lacking(self, model: Model, signature: Signature, target: Target) -> Mapping[str, str]:
        """Those of its options that do not hold for a model that it did not make, each with the reason."""
        return {}

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines | None:
        """Lines for a reproducer that do what `convert` does, as for `Runtime.script`.

        They read the path `source` and write the path `result`. If that renames, reorders or drops tensors,
        they assign `inputs` and `outputs` anew. If it `calibrates`, `calibration()` gives the samples.
        """
        return None

    def calibrates(self, settings: Mapping[str, str]) -> bool:
        return False

    @abstractmethod
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        """The model in the format `produces`, with the same names for its entry points, inputs and outputs.

        Each calibration sample fits the inputs of at least one entry point.
        """


def _convert_there(
    kind: type[Converter], model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]
) -> Model:
    return kind().convert(model, settings, calibration)
