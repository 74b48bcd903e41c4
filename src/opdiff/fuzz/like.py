"""Rules made of the operators in users' models. Settings and shapes are taken over, and weights are not."""

import functools
import hashlib
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.case import Program
from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.graph import Graph, Node, fixed_tensors
from opdiff.core.model_format import model_format, open_graph
from opdiff.core.result import Stage
from opdiff.core.tensors import Array, Tensors
from opdiff.diagnose import python_files, request
from opdiff.diagnose.models import format_of
from opdiff.diagnose.shrink import SETTING
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.settings import Settings
from opdiff.engine.worker import announce
from opdiff.fuzz import growth
from opdiff.fuzz.dialect import FRAMEWORKS, LIKE, Dialect, dialect_of
from opdiff.fuzz.draw import Domain, Draw
from opdiff.fuzz.script import Tensor
from opdiff.report.messages import listed

_LARGEST = 1 << 20
# Most cases have their long axes cut to this, since a run would otherwise see few.
_SHORT = 8
_OPERAND = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])_(\d+)\b""")


@dataclass(frozen=True)
class Operand:
    """A `setting` has its values. Otherwise they are drawn from `span`."""

    shape: tuple[int, ...]
    dtype: str
    constant: bool
    setting: tuple[Any, ...] | None = None
    span: tuple[float, float] = field(default=(0, 0), compare=False, repr=False)


@dataclass(frozen=True)
class Template:
    expression: str
    operands: tuple[Operand, ...]
    opset: int


@dataclass
class Likeness:
    """An operator without `templates` is drawn by the framework's own rule of that name."""

    framework: str
    models: tuple[str, ...]
    templates: dict[str, dict[Template, None]] = field(default_factory=dict)
    followers: dict[str, list[str]] = field(default_factory=dict)
    shapes: dict[tuple[int, ...], None] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.framework, self.templates, self.shapes)).encode()).hexdigest()[:6]


def read(models: Sequence[str], settings: Settings) -> Dialect:
    """Raises UsageError."""
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch, Executor(settings) as executor:
        try:
            return executor.call(_read_in, tuple(models), Path(scratch), stage=Stage.BUILD)
        except Failure as failure:
            raise UsageError(f"{LIKE}: {failure.message}") from None


@functools.lru_cache(maxsize=1)
def read_here(models: tuple[str, ...]) -> Dialect:
    """For a worker."""
    with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
        return _read_in(models, Path(scratch))


def _read_in(models: tuple[str, ...], scratch: Path) -> Dialect:
    likeness: Likeness | None = None
    for at, name in enumerate(models):
        (folder := scratch / str(at)).mkdir()
        given = python_files.resolved_here(Path(name), folder / "made")
        if isinstance(given, Path) and model_format(format_of(given)).reference is None:
            raise _foreign(name)
        program = request.build(request.Request(given, example_only=True), None, folder)[0]
        for graph, inputs in _graphs(name, program):
            own = next((each for each in map(dialect_of, FRAMEWORKS) if each.takes(graph.format)), None)
            if own is None:
                raise _foreign(name)
            if (likeness := likeness or Likeness(own.name, models)).framework != own.name:
                raise UsageError(
                    f"{LIKE} takes models of one framework, and {name} is not {likeness.framework}"
                )
            _learn(likeness, own, graph, inputs)
    if likeness is None or not likeness.templates:
        raise UsageError(f"{LIKE}: no operator of {listed(models)} can be drawn")
    return _dialect(likeness)


def _foreign(name: str) -> UsageError:
    return UsageError(
        f"{LIKE} {name}: no case can be written in its format; give the model that it came from"
    )


def _graphs(name: str, program: Program) -> Iterator[tuple[Graph, Tensors]]:
    for entry, call in {call.entry: call for call in reversed(program.calls)}.items():
        try:
            yield open_graph(program.model.for_call(call.inputs), entry), call.inputs
        except Unsupported as error:
            raise UsageError(f"{LIKE} {name}: its operators cannot be read: {error}") from None


def _learn(likeness: Likeness, dialect: Dialect, graph: Graph, inputs: Tensors) -> None:
    fixed, producers = {*fixed_tensors(graph), *graph.constants}, dict[str, str]()
    for node, values in graph.walk(inputs):
        announce(Stage.BUILD, "reading the model", slow=True)
        varying = [name for name in node.inputs if name and name not in fixed]
        if not varying:
            continue
        if graph.format == dialect.format:
            op, template = node.op.rpartition(".")[2], _template(graph, node, values, fixed)
            own = [template] if template else None
        else:
            op = dialect.rule_for(node.op)
            own = [] if op in dialect.rules else None
            likeness.shapes[values[varying[0]].shape] = None
        if own is None or (op not in likeness.templates and len(likeness.templates) == growth.MOST_RULES):
            likeness.left_out.add(node.op)
            continue
        likeness.templates.setdefault(op, {}).update(dict.fromkeys(own))
        for before in {producers[name] for name in node.inputs if name in producers}:
            likeness.followers[before] = sorted({*likeness.followers.get(before, ()), op})
        producers.update(dict.fromkeys(node.outputs, op))


def _template(graph: Graph, node: Node, values: Tensors, fixed: set[str]) -> Template | None:
    expression = graph.spelled(node)
    arrays = [values[name] for name in node.inputs if name]
    if expression is None or any(each.dtype.kind not in "fiub" or not each.size for each in arrays):
        return None
    first = next(name for name in node.inputs if name and name not in fixed)
    operands = (_operand(values.get(name), name in fixed, name == first) for name in node.inputs)
    return Template(expression, tuple(operands), graph.opset)


def _operand(value: Array | None, constant: bool, is_first: bool) -> Operand:
    if value is None:
        return Operand((), "float32", True, (0,))
    kind = value.dtype.kind
    # A few integers beside the data are a shape or axes, even if they were computed.
    if not is_first and (
        value.size == 1 and constant if kind == "f" else value.size <= SETTING and kind != "b"
    ):
        return Operand(value.shape, value.dtype.name, True, tuple(value.ravel().tolist()))
    low, high = float(value.min()), float(value.max())
    if kind == "f":
        # Only the order of magnitude, so that nothing of the weights is told.
        size = min(float(np.sqrt(3 * np.mean(np.square(np.nan_to_num(value), dtype=np.float64)))), 8)
        high = 2.0 ** round(math.log2(size or 1))
        low = -high if low < 0 else high / 8
    return Operand(value.shape, value.dtype.name, constant, span=(low, high))


def _rule(op: str, templates: Sequence[Template], g: Draw) -> None:
    template = g.one_of([each for each in templates if each.opset == g.theme.opset])
    first = next(each for each in template.operands if not each.constant)
    large = max(math.prod(each.shape) for each in template.operands) > _LARGEST
    most = g.pick(_SHORT, _SHORT, 8 * _SHORT if large else _LARGEST)
    x = g.continued([min(size, most) for size in first.shape], first.dtype, Domain(*first.span))
    # Sizes that agree in the model agree here.
    sizes = defaultdict[int, int](int, zip(first.shape, x.shape, strict=True)) | {1: 1}

    def drawn(operand: Operand) -> Tensor:
        if operand is first:
            return x
        if operand.setting is None:
            shape = [sizes[size] or min(size, most) for size in operand.shape]
            low, high = operand.span
            high = high if operand.dtype.startswith("float") else max(min(high, most - 1), low)
            return g.weight(shape, operand.dtype, Domain(low, high), varies=0 if operand.constant else 1)
        values = operand.setting
        if operand.dtype.startswith("int") and len(values) > 1:
            values = tuple(sizes[each] or min(each, most) if each > _SHORT else each for each in values)
        return g.fixed(np.reshape(values, operand.shape), operand.dtype)

    used = dict.fromkeys(int(found[1]) for found in _OPERAND.finditer(template.expression) if found[1])
    tensors = {at: drawn(template.operands[at]) for at in used}
    text = _OPERAND.sub(
        lambda found: tensors[int(found[1])].name if found[1] else found[0], template.expression
    )
    g.write(op, text, *tensors.values())


_made: dict[tuple[str, ...], Dialect] = {}


def _dialect(likeness: Likeness) -> Dialect:
    if (key := (likeness.digest, *likeness.models)) in _made:
        return _made[key]
    base = dialect_of(likeness.framework)
    made = _made[key] = type(base)()
    rules: Mapping[str, Any] = {
        op: functools.partial(_rule, op, list(own)) if own else base.rules[op]
        for op, own in likeness.templates.items()
    }
    made.rules, made.common, made.followers = rules, list(rules), likeness.followers
    made.opsets = sorted({each.opset for own in likeness.templates.values() for each in own})
    made.shapes, made.dtypes, made.quantizable = list(likeness.shapes), {"float32": 1}, ()
    made.largest, made.batch, made.opening = _LARGEST, 12, (*base.opening, *base.opening_of_models)
    made.like, made.recipe = likeness.digest, (_dialect, (replace(likeness),))
    made.arguments = tuple(word for each in likeness.models for word in (LIKE, each))
    made.notes = (f"Not drawn from the models: {listed(sorted(likeness.left_out), 12)}",) * bool(
        likeness.left_out
    )
    if likeness.shapes:
        made.notes += (
            "The attributes are drawn at random, since these operators are not the framework's own",
        )
    return made
