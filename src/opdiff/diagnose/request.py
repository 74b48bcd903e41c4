"""What a user asked to check, and the program that follows from it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes

from opdiff.core.case import Call, Program
from opdiff.core.errors import Unsupported, UsageError, unknown
from opdiff.core.graph import Graph, Node, Slots, Watch
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.core.model_format import ON_LOADING, model_format, reference_of
from opdiff.core.result import Stage
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors, as_dtype, is_inexact, is_integer
from opdiff.diagnose import entries, examples, models
from opdiff.diagnose.generation import dimensions
from opdiff.diagnose.generation.attempts import Reference
from opdiff.diagnose.generation.calls import CALLS_WITH_STATE, declared_ranges, generate
from opdiff.diagnose.generation.recipe import Range
from opdiff.diagnose.generation.variations import Variation
from opdiff.diagnose.pairing import aligned
from opdiff.diagnose.trace import graph_of
from opdiff.engine import side_effects, steps
from opdiff.engine.worker import announce
from opdiff.formats import tensor_files


@dataclass(frozen=True)
class Request:
    """`inputs`, `expected` and `calibration` name files, or are sets of tensors from Python."""

    model: Path | Model
    against: Path | Model | None = None
    entry: str | None = None
    inputs: Sequence[Any] = ()
    expected: Sequence[Any] = ()
    calibration: Sequence[Any] = ()
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    ranges: Mapping[str, Range] = field(default_factory=dict)
    per_op: bool = False
    min_sqnr: float | None = None
    reproducer: Path | None = None
    example_only: bool = False

    def __post_init__(self) -> None:
        if self.inputs and self.dims:
            raise UsageError("--dim is for generated inputs, so it does not go with --inputs")
        for name, sizes in self.dims.items():
            if not sizes or any(size < 0 for size in sizes):
                raise UsageError(f"--dim {name}: sizes must be whole numbers of 0 or more")
        for name, (low, high) in self.ranges.items():
            if not -math.inf < low <= high < math.inf:
                raise UsageError(f"--range {name}: LOW and HIGH must be finite, and LOW at most HIGH")


@dataclass(frozen=True, slots=True)
class Caveats:
    """`doubt` and `advice` are those of `Generated`. `against` is `lacking` these entry points.

    `variations` says, by the number of a call, how it differs from the example.
    """

    doubt: str = ""
    advice: str = ""
    lacking: tuple[str, ...] = ()
    variations: Mapping[int, str] = field(default_factory=dict)

    @property
    def what_is_lacking(self) -> str:
        return f"--against lacks the entry point {', '.join(map(repr, self.lacking))}; --entry takes just one"


def build(
    request: Request, reference: Target | None, scratch: Path, memory: int | None = None
) -> tuple[Program, Caveats]:
    """Runs in a worker."""
    model = models.read(request.model, scratch / "model", memory)
    effects = side_effects.side_effects(model)
    signatures = _chosen(model, request, effects)
    model = side_effects.without(model, effects) if effects else model
    if not request.expected:
        signatures, model = entries.for_the_reference(model, signatures)
    model = entries.without_unused_foreign(model, signatures)
    against, lacking, stateful = None, list[Signature](), model.stateful
    if request.against is not None:
        converted = models.read(request.against, scratch / "against", memory)
        against, stateful = (
            _paired(converted, replace(model, signatures=signatures)),
            stateful or converted.stateful,
        )
        present = {each.name for each in against.signatures}
        lacking = [each for each in signatures if each.name not in present]
        signatures = tuple(each for each in signatures if each.name in present)
    model = replace(model, signatures=signatures)
    if model.examples:
        return _with_examples(model, against, request, reference or reference_of(model.format))
    program, caveats = _with_calls(model, against, request, reference, stateful)
    return program, replace(caveats, lacking=tuple(each.symbol or each.name for each in lacking))


def _with_calls(
    model: Model, against: Model | None, request: Request, reference: Target | None, stateful: bool
) -> tuple[Program, Caveats]:
    """`stateful` says that either model is."""
    signatures = model.signatures
    _check_ranges(request.ranges, [spec for each in signatures for spec in each.inputs])
    first = signatures[0]
    program = Program(model, (), (against,) if against else (), dict(request.ranges))
    if request.calibration:
        program = replace(
            program, calibration=tuple(_sets(request.calibration, first.inputs, "input", stacked=True))
        )
    if request.expected and first.inputs and not request.inputs:
        raise UsageError("--expected needs the --inputs that those outputs belong to")
    if request.inputs or request.expected:
        calls = _given_calls(request, first)
    elif program.calibration and not request.dims:
        calls = (Call(program.calibration[0], first.name),)
    else:
        return _with_generated_calls(program, request, reference or reference_of(model.format), stateful)
    if stateful and len(calls) == 1 and not request.expected:
        calls *= CALLS_WITH_STATE
    return replace(program, calls=calls), Caveats()


def _with_examples(
    model: Model, against: Model | None, request: Request, reference: Target
) -> tuple[Program, Caveats]:
    model = examples.like(model, against) if against else examples.with_dynamic(model, request.dims)
    own, variations, notes = model.signature(), list[Variation](), list[str]()
    _check_ranges(request.ranges, own.inputs)
    sets = (
        _sets(request.inputs, examples.given_inputs(own), "input")
        if request.inputs
        else examples.own_calls(model)
    )
    calls = _with_expected(
        request, sets, replace(own, outputs=tuple(e for e in own.outputs if not e.updates))
    )
    if not (request.inputs or request.expected or request.example_only):
        quantized = (model_format(each.format).is_quantized(each) for each in (model, against) if each)
        calibrated = bool(request.calibration) or any(quantized)
        variations, notes = examples.varied(model, reference, request.dims, request.ranges, calibrated)
    hows = {len(calls) + at: each.how for at, each in enumerate(variations)}
    calls += tuple(Call(each.inputs, own.name) for each in variations)
    if any(spec.is_state for spec in own.inputs) and not request.expected:
        calls += calls[:1] * (CALLS_WITH_STATE - len(calls))
    calls = examples.with_state(model, calls, reference)
    notes += [f"besides the example, it was called with {'; '.join(hows.values())}"] if hows else []
    model = replace(examples.for_calls(model, calls), notes=(*model.notes, *notes))
    # A file need not give back what the model writes to, and nor does a user.
    shown = {
        spec.name
        for spec in (against or model).signature().outputs
        if not (spec.updates and request.expected)
    }
    own = model.signature()
    model = replace(
        model, signatures=(replace(own, outputs=tuple(e for e in own.outputs if e.name in shown)),)
    )
    given = [spec for spec in own.inputs if not spec.is_state]
    samples = _sets(request.calibration, given, "input", stacked=True) if request.calibration else []
    state = {spec.name: calls[0].inputs[spec.name] for spec in own.inputs if spec.is_state}
    calibration = tuple({**each, **state} for each in samples)
    return Program(model, calls, (against,) if against else (), calibration=calibration), Caveats(
        variations=hows
    )


def _chosen(model: Model, request: Request, effects: Mapping[str, str]) -> tuple[Signature, ...]:
    """Raises UsageError rather than give one with a side effect, or none."""
    if request.entry is not None:
        named = {name: each for each in model.signatures for name in (each.name, each.symbol) if name}
        if request.entry not in named:
            raise unknown("entry point", request.entry, named)
        wanted: tuple[Signature, ...] = (named[request.entry],)
    elif request.inputs or request.calibration:
        fitting = (each for each in model.signatures if each.name == MAIN or each.name not in effects)
        wanted = (next(fitting, model.signature()),)
    else:
        wanted = model_format(model.format).distinct_signatures(model)
    harmless = tuple(each for each in wanted if each.name not in effects)
    if ON_LOADING in effects or not harmless:
        entry = ON_LOADING if ON_LOADING in effects else wanted[0].name
        raise UsageError(side_effects.refusal(effects, entry))
    return harmless


def _paired(converted: Model, wanted: Model) -> Model:
    """The converted model with its counterparts of these entry points, and no other."""
    effects, against = side_effects.side_effects(converted), aligned(converted, wanted)
    if called := side_effects.side_effects(against) if effects else {}:
        raise UsageError(f"--against: {side_effects.refusal(called, min(called))}")
    converted = side_effects.without(converted, effects) if effects else converted
    return aligned(entries.without_unused_foreign(converted, against.signatures), wanted)


def _sets(
    given: Sequence[Any], specs: Sequence[TensorSpec], role: str, *, stacked: bool = False
) -> list[Tensors]:
    if all(isinstance(each, str) for each in given):
        return tensor_files.read_sets(given, specs, role, stacked=stacked)
    return [one for each in given for one in tensor_files.fitted(each, specs, role, stacked=stacked)]


def _given_calls(request: Request, signature: Signature) -> tuple[Call, ...]:
    inputs = _sets(request.inputs, signature.inputs, "input") if request.inputs else [{}]
    return _with_expected(request, inputs, signature)


def _with_expected(request: Request, inputs: Sequence[Tensors], signature: Signature) -> tuple[Call, ...]:
    if not request.expected:
        return tuple(Call(each, signature.name) for each in inputs)
    expected = _sets(request.expected, signature.outputs, "output")
    if len(expected) != len(inputs):
        raise UsageError(f"--inputs has {len(inputs)} sets of tensors, but --expected has {len(expected)}")
    return tuple(Call(each, signature.name, outputs) for each, outputs in zip(inputs, expected, strict=True))


def _check_ranges(ranges: Mapping[str, Range], specs: Sequence[TensorSpec]) -> None:
    by_name = {spec.name: spec for spec in specs}
    for name, (low, high) in ranges.items():
        if name not in by_name:
            raise unknown("input", name, by_name)
        dtype = as_dtype(by_name[name].dtype)
        if is_inexact(dtype):
            fits = max(-low, high) <= float(ml_dtypes.finfo(dtype).max)
        else:
            least, most = (
                (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max) if is_integer(dtype) else (0, 1)
            )
            fits = dtype.kind != "O" and least <= math.ceil(low) <= math.floor(high) <= most
        if not fits:
            raise UsageError(
                f"--range {name}={low:g},{high:g} does not fit the input's dtype, {by_name[name].dtype}"
            )


def _with_generated_calls(
    program: Program, request: Request, reference: Target, stateful: bool
) -> tuple[Program, Caveats]:
    model = program.model
    sizes = dimensions.combinations(dimensions.resolve(request.dims, model.signatures))
    made = []
    for signature in model.signatures:
        graph = _graph(model, signature)
        own = graph if reference == reference_of(model.format) else None
        run = partial(_run, replace(model, signatures=(signature,)), own, reference)
        declared = declared_ranges([model, *program.against], signature.name)
        tries = Reference(_narrowed(signature, program.against), graph, run, declared)
        converted = partial(_graph, program.against[0], signature) if program.against else lambda: None
        made.append(generate(tries, sizes, request.ranges, converted, stateful))
    # In turns, so that each entry point sees the state that the others leave.
    turns = itertools.zip_longest(*(each.calls for each in made)) if stateful else (e.calls for e in made)
    program = replace(
        program,
        model=replace(model, notes=(*model.notes, *(note for each in made for note in each.notes))),
        calls=tuple(call for turn in turns for call in turn if call),
        ranges={name: bounds for each in made for name, bounds in each.ranges.items()},
    )
    doubts = [each.doubt for each in made]
    # An entry point may be there to change the state, or to read it.
    doubt = "" if model.stateful and not all(doubts) else next(filter(None, doubts), "")
    return program, Caveats(doubt, next((each.advice for each in made if each.advice), ""))


def _run(
    model: Model, graph: Graph | None, reference: Target, inputs: Tensors, watch: Watch | None
) -> Tensors:
    def announcing(node: Node, operands: Slots) -> None:
        announce(Stage.REFERENCE, "the reference")
        if watch:
            watch(node, operands)

    if graph:
        return graph.run(inputs, announcing)
    return steps.run_here(model, reference, [Call(inputs, model.signature().name)])[0]


def _graph(model: Model, signature: Signature) -> Graph | None:
    """None also for a model that is broken, which the reference will then say."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    try:
        return graph_of(model, signature.name)
    except (Unsupported, ValueError):
        return None


def _narrowed(signature: Signature, against: Sequence[Model]) -> Signature:
    """A converter may have fixed sizes that the model leaves open."""
    theirs = {spec.name: spec.shape for each in against for spec in each.signature(signature.name).inputs}
    inputs = []
    for spec in signature.inputs:
        other = theirs.get(spec.name)
        if spec.shape is not None and other is not None:
            other = tuple(b if isinstance(b, int) else a for a, b in zip(spec.shape, other, strict=True))
        inputs.append(replace(spec, shape=spec.shape if other is None else other))
    return replace(signature, inputs=tuple(inputs))
