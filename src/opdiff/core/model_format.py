"""What opdiff asks of a model format. Each method's default is the fallback for one that cannot do it.

The parent process imports a format's module to read its attributes and to call `recognizes` and
`from_object`, so the module imports its framework inside methods. All other methods run in workers.
"""

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from opdiff.core import entry_points
from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.graph import Graph
from opdiff.core.model import Model, Signature, Steps, TensorSpec
from opdiff.core.plugins import Tool
from opdiff.core.quantization import FloatEquivalent
from opdiff.core.semantics import Function
from opdiff.core.target import Target
from opdiff.core.tensors import Array

# Among side effects, in place of an entry point's name.
ON_LOADING = ""


@dataclass(frozen=True)
class Datum:
    """Something that a file holds. `digest` is that of a numeric tensor's elements."""

    kind: str
    digest: bytes = b""


def digest(value: Array | bytes) -> bytes:
    return hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).digest()


@dataclass(frozen=True)
class PackTraits:
    """Models of one `kind` can be merged. `constants` are digests of a model's floating-point constants."""

    kind: object
    constants: frozenset[bytes]


@dataclass(frozen=True, slots=True)
class NarrowTensors:
    """The weights, inputs and results of casts that have a 16-bit float type, by their names in the graph."""

    dtype: str
    names: frozenset[str]


@dataclass(frozen=True)
class Arguments:
    """The example inputs that came with an object, as their user gave them, and none or more calls of it.

    `dynamic_shapes` are in the framework's own form.
    """

    calls: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None


class ModelFormat(Tool):
    # What people call the framework, and the end of a model file's name.
    title: ClassVar[str] = ""
    suffix: ClassVar[str] = ""
    # What `opdiff check` reads as this format, in words, such as "an .onnx file".
    reads: ClassVar[str] = ""
    # Whether a model on disk is a folder. Its bytes are then a zip of that.
    is_folder: ClassVar[bool] = False
    # Gives the right answers. Without one, they must be stored, or come from `--reference`.
    reference: ClassVar[Target | None] = None
    # The reference without any stand-in, for the cases that it must reject.
    strict_reference: ClassVar[Target | None] = None
    # Who can tell whether a converted model in this format is right, most trusted first.
    cross_checks: ClassVar[tuple[Target, ...]] = ()
    # The reference with the optimizer that converters from this format run too, so that they err alike.
    optimizing_reference: ClassVar[Target | None] = None
    # Gives the right answers of single operators when the reference itself is the target.
    second_reference: ClassVar[Target | None] = None
    # The name of the decorator that makes its suites, by which a folder's suite files are found.
    suite_decorator: ClassVar[str] = ""
    # The distributions besides its `packages` that suites build with.
    companions: ClassVar[tuple[str, ...]] = ()
    # Parts of the names of operators that write where an index says. A pack would absorb a stray write.
    writing_by_index: ClassVar[tuple[str, ...]] = ()
    # Whether a case may take seconds to build and is never packed.
    slow_cases: ClassVar[bool] = False
    # Whether its runtimes take and give floats for quantized inputs and outputs, where a spec asks for that.
    scales_edges: ClassVar[bool] = False
    # Whether converters into it put the channels of images last.
    channels_last: ClassVar[bool] = False
    # Whether its graph is what one call runs, on the first of the model's `examples`.
    is_traced: ClassVar[bool] = False
    # Whether a model is a Python object, which runs code when it loads. It is never stored, nor read from a
    # file. It is its own definition, takes any size that it runs on, and its tensors go by position.
    is_live: ClassVar[bool] = False

    # Reading and writing.

    def recognizes(self, path: Path) -> bool:
        return bool(self.reads) and path.suffix.lower() == self.suffix

    def read(self, path: Path, scratch: Path) -> Model:
        """Raises UsageError for a bad file. It may write to the new path `scratch`."""
        raise NotImplementedError

    def from_object(self, given: Any, example: Arguments, scratch: Path) -> Model | Path | None:
        """None for an object of another framework."""
        return None

    def completed(self, model: Model) -> Model:
        """What `from_object` gave, with all that only running it tells."""
        return model

    def external_bytes(self, model: Model) -> int:
        """How much of a model that was read lies in other files than its own."""
        return 0

    def self_contained(self, model: Model) -> Model:
        """The model without references to other files."""
        return model

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        """Writes it for people to open. Returns it as written, with the names that its file has."""
        path = folder / f"{stem}{model.suffix}"
        path.write_bytes(model.read())
        return as_written(model, path, [spec.tensor for spec in _specs(model)])

    def stored_data(self, path: Path) -> Iterator[Datum]:
        """All that a written model holds besides names, numeric scalars, shapes and indices."""
        raise Unsupported("its contents cannot be listed")

    # Entry points.

    def distinct_signatures(self, model: Model) -> tuple[Signature, ...]:
        """Without those that are another under a second name."""
        return model.signatures

    def with_only(self, model: Model, signatures: Sequence[Signature]) -> Model:
        return replace(model, signatures=tuple(signatures))

    def side_effects(self, model: Model) -> Mapping[str, str]:
        """By entry point, or `ON_LOADING`, how it would touch files or the network, or run code.

        It reads the content and runs nothing. `Model.ops` is no guide, since a bundle only claims those.
        """
        return {}

    def foreign_operators(self, model: Model) -> Mapping[str, str]:
        """For each entry point that has one, an operator that only a runtime with an extension can load."""
        return {}

    def custom_operator(self, message: str) -> str | None:
        """The operator, if this is the reference's complaint that it has never heard of one."""
        return None

    # Operators, for the budget, for generated inputs and for culprits.

    def graph(self, model: Model, entry: str | None) -> Graph:
        """Raises Unsupported if the model's operators cannot be run one at a time."""
        raise Unsupported(f"a {model.format} model cannot be run one operator at a time")

    def with_channels_last(self, model: Model) -> Model:
        """One that computes the same, and whose graph also has each image with its channels last."""
        return model

    def functions(self, model: Model) -> frozenset[Function]:
        """What its operators compute, nested ones too, for a model that may have no graph."""
        return frozenset({Function.UNKNOWN})

    # Quantization.

    def quantized_operators(self, model: Model, entry: str) -> int:
        """How many of the operators that reach the outputs are quantized, or have narrowed weights."""
        return 0

    def is_quantized(self, model: Model) -> bool:
        """Whether it stores weights or activations in fewer bits than it computes with in float."""
        return bool(self.quantized_operators(model, model.signature().name))

    def edge_steps(self, model: Model, entry: str) -> Mapping[str, Steps]:
        """By `TensorSpec.tensor`, the inputs and outputs that are quantized, and inputs that are at once."""
        return {}

    def narrow_tensors(self, model: Model) -> NarrowTensors | None:
        """Where 16-bit floats enter the model, if it reads weights of such a type."""
        return None

    def as_stored(self, model: Model) -> Model:
        """The model with its file's dtypes, where its signature shows floats for quantized integers."""
        return model

    def float_equivalent(self, model: Model, entry: str) -> FloatEquivalent:
        """Raises Unsupported if there is none, and the coarse rule then applies."""
        raise Unsupported(f"a {model.format} model has no float equivalent")

    # Packs.

    def pack_traits(self, model: Model) -> PackTraits | None:
        """None for a model that must stay alone."""
        return None

    def merge(self, models: Sequence[Model], prefixes: Sequence[str]) -> bytes:
        """One model that holds these side by side, each with its prefix on every name."""
        raise NotImplementedError

    # Suites.

    def settings_files(self) -> Sequence[Path]:
        """Those that the framework has read when it was imported, which was before any suite's turn."""
        return ()

    def warm_up(self) -> None:
        """Has the framework do the reading that it does on first use, which would pass for a suite's."""

    def builder(self, case_id: str, params: Mapping[str, Any], seed: int) -> AbstractContextManager[Any]:
        """Gives the `case` argument of a suite's function, a `Builder`, while that function runs."""
        raise NotImplementedError


_NAME_ONLY = ModelFormat()


def model_format(name: str) -> ModelFormat:
    """A format that is only passed on needs no more than its name."""
    if name not in entry_points.table()[entry_points.FORMATS]:
        return _NAME_ONLY
    found: ModelFormat = entry_points.load(entry_points.FORMATS, name, ModelFormat)
    return found


def all_formats(problems: list[str]) -> Iterator[tuple[str, ModelFormat]]:
    """The built-in ones first. A line goes to `problems` for each that is reached and is broken."""
    return entry_points.loadable(entry_points.FORMATS, ModelFormat, problems)


def reference_of(name: str) -> Target:
    """Raises UsageError if the format has none."""
    if (reference := model_format(name).reference) is None:
        raise UsageError(f"a {name} model has no reference; choose one with --reference")
    return reference


def open_graph(model: Model, entry: str | None = None) -> Graph:
    """Raises Unsupported if the model's operators cannot be run one at a time. A file's graph is shared.

    A model with examples has a graph for each call: see `Model.for_call`.
    """
    if model.stateful:
        raise Unsupported("the model keeps state between calls")
    if not isinstance(model.content, Path):
        return model_format(model.format).graph(model, entry)
    status, signature = model.content.stat(), model.signature(entry)
    alone = Model(model.format, model.content, (signature,), model.ops, examples=model.examples[:1])
    return _graph_in_file(alone, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=2)
def _graph_in_file(model: Model, *version: int) -> Graph:
    return model_format(model.format).graph(model, model.signature().name)


def functions_of(model: Model) -> frozenset[Function]:
    return model_format(model.format).functions(model)


def _specs(model: Model) -> tuple[TensorSpec, ...]:
    return (*model.signature().inputs, *model.signature().outputs)


def as_written(model: Model, path: Path, names: Sequence[str]) -> Model:
    """For `write`: the first entry point, with these names for its inputs and then its outputs."""
    own = model.signature()
    specs = tuple(
        replace(spec, name=name, tensor=name) for spec, name in zip(_specs(model), names, strict=True)
    )
    signature = replace(own, inputs=specs[: len(own.inputs)], outputs=specs[len(own.inputs) :])
    return Model(model.format, path, (signature,))
