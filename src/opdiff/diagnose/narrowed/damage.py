"""Why a narrowed copy loses its answer. The functions here run in a worker."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from opdiff.core.case import Call
from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph, Node, culprit_of
from opdiff.core.model import Model
from opdiff.core.model_format import model_format, open_graph
from opdiff.core.quantization import FLOAT16, FloatEquivalent, Levels
from opdiff.core.result import Culprit, Stage
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float
from opdiff.engine.worker import announce
from opdiff.judge import quantized
from opdiff.judge.estimate import magnitude
from opdiff.judge.loss import FAINT

_log = logging.getLogger(__name__)

# Storing a tensor may cost this share of its variance. 8 bits cost a ten-thousandth, and 4 bits a hundredth.
MOST_LOSS = 0.1
# All but this share of a tensor's elements are its bulk, if it has enough to tell.
OUTLIERS, FEWEST_FOR_BULK = 0.02, 64
MOST_ZERO_WEIGHTS = 0.75
# Converters drop a ReLU6 that the range does the work of.
RELU_CAP = 6.0
MOST_CAUSES = 3
_GUARDING = (Function.ADD, Function.MIN_MAX, Function.CLIP)


@dataclass(frozen=True, slots=True)
class Cause:
    """One that is not `certain` is found in working models too, and only explains a loss."""

    culprit: Culprit
    certain: bool = True


def causes(model: Model, copy: Model | None, half: str | None, call: Call) -> list[Cause]:
    """`copy` is quantized, and `half` is the 16-bit type that a copy or the target computes in."""
    announce(Stage.REFERENCE, "the reference", slow=True)
    found: list[Cause] = []
    try:
        with np.errstate(all="ignore"):
            equivalent = copy and model_format(copy.format).float_equivalent(copy, call.entry)
            if copy and equivalent:
                found += _as_in(
                    copy, call.entry, [*_in_steps(equivalent, call.inputs), *_in_weights(equivalent)]
                )
            stores_halves = equivalent and any(
                each.step is FLOAT16.step for each in equivalent.levels_of.values()
            )
            if half or stores_halves:
                found += _in_halves(
                    open_graph(model.for_call(call.inputs), call.entry),
                    call.inputs,
                    half or "float16",
                    bool(half),
                )
    except Unsupported as error:
        _log.info("no cause is sought, since %s", error)
    return ([each for each in found if each.certain] or found)[:MOST_CAUSES]


def _as_in(copy: Model, entry: str, found: Sequence[Cause]) -> Iterator[Cause]:
    """Under the copy's own operators, in place of which its float equivalent may have others."""
    ops = {node.name: node.op for node in open_graph(copy, entry).nodes} if found else {}
    for each in found:
        op = ops.get(each.culprit.nodes[0], each.culprit.ops[0])
        yield replace(each, culprit=replace(each.culprit, ops=(op,)))


def _cause(node: Node | None, name: str, message: str, certain: bool = True) -> Cause:
    return Cause(culprit_of([node], message) if node else Culprit((name,), ("input",), message), certain)


def _real(levels: Levels, value: Array | float) -> float:
    return float((np.float64(np.max(value)) - levels.zero) * levels.scale)


def _in_steps(equivalent: FloatEquivalent, inputs: Tensors) -> Iterator[Cause]:
    """The first tensor that its range or its steps cannot hold."""
    stored, names = (
        quantized.stored_inputs(equivalent),
        {s.tensor: s.name for s in equivalent.signature.inputs},
    )
    coarse: tuple[Node | None, str, Levels, Array] | None = None
    # By step, a tensor that fills the range. Tensors that are joined or padded share theirs.
    filling: dict[float, str] = {}
    for node, name, value in quantized.unrounded(equivalent, inputs):
        levels = equivalent.levels_of.get(name)
        if levels is None or levels.weights or levels.fixed_range or value.size < 2:
            continue
        value = value[np.isfinite(value)].astype(np.float64)
        step = float(np.max(quantized.step_of(levels, value))) if value.size else 0.0
        if name not in stored and np.all(levels.low == levels.zero):
            capped = abs(_real(levels, levels.high) - RELU_CAP) < RELU_CAP / 100
            value = np.clip(value, levels.low, levels.high if capped else np.inf)
        if not step or not (variance := float(value.var())):
            continue
        source = names.get(name) or (node and name in stored and names.get(node.inputs[0]))
        label, place = (f"the input {source}", None) if source else ("its result", node)
        furthest = value[np.abs(value - levels.zero).argmax()]
        if node and abs(furthest - levels.zero) > np.max(levels.high - levels.low) / 4:
            filling.setdefault(
                step * levels.scale, f"{_real(levels, furthest):.3g} in {node.name} ({node.op})"
            )
        if coarse:
            continue
        if (
            np.square(np.clip(value, levels.low - step, levels.high + step) - value).mean()
            > MOST_LOSS * variance
        ):
            yield _cause(place, source or name, f"{label} {_span(levels, value)}, outside {_range(levels)}")
            return
        if not _is_held(value - levels.zero, step, variance):
            probabilities = step * levels.scale < FAINT and _real(levels, float(np.median(value))) < FAINT
            if probabilities and value.min() >= levels.zero and not source:
                yield _cause(node, name, "most of its values are probabilities below one step", certain=False)
            else:
                coarse = place, source or name, levels, value
    if coarse:
        yield _too_coarse(*coarse, filling)


def _is_held(value: Array, step: float, variance: float) -> bool:
    def noise(some: Array) -> float:
        return float(np.square(np.rint(some / step) * step - some).mean())

    if noise(value) > MOST_LOSS * variance:
        return False
    sizes = np.abs(value[value != 0])
    if sizes.size < FEWEST_FOR_BULK:
        return True
    bulk = sizes[sizes <= np.quantile(sizes, 1 - OUTLIERS)]
    return bool(noise(bulk) <= np.square(bulk).mean() / 2)


def _span(levels: Levels, value: Array) -> str:
    return f"runs from {_real(levels, value.min()):.3g} to {_real(levels, value.max()):.3g}"


def _range(levels: Levels) -> str:
    return f"the calibrated range of {_real(levels, levels.low):.3g} to {_real(levels, levels.high):.3g}"


def _too_coarse(
    node: Node | None, name: str, levels: Levels, value: Array, filling: dict[float, str]
) -> Cause:
    step = float(np.max(quantized.step_of(levels, value))) * levels.scale
    label, sizes = "its result" if node else f"the input {name}", np.abs(value - levels.zero) * levels.scale
    if sizes.max() > 16 * step:
        usual = np.quantile(sizes, 1 - OUTLIERS)
        why = f"an outlier of {sizes.max():.3g} set a step of {step:.3g}"
        why += f", but {label} is mostly below {usual:.3g}"
    elif step in filling:
        why = f"an outlier, {filling[step]}, set a step of {step:.3g}, but {label} {_span(levels, value)}"
    else:
        why = f"{label} {_span(levels, value)}, but {_range(levels)} has steps of {step:.3g}"
    return _cause(node, name, why)


def _in_weights(equivalent: FloatEquivalent) -> Iterator[Cause]:
    readers = {name: node for node in equivalent.graph.nodes for name in node.inputs}
    for name, levels in equivalent.levels_of.items():
        if (
            levels.weights
            and levels.step is not FLOAT16.step
            and name in equivalent.weights
            and name in readers
        ):
            weights = equivalent.weights[name]
            if weights.size >= FEWEST_FOR_BULK and MOST_ZERO_WEIGHTS < (zeros := (weights == 0).mean()) < 1:
                message = f"an outlier set the scale of its weights, of which {zeros:.0%} are 0"
                yield _cause(readers[name], name, message, certain=False)


def _in_halves(graph: Graph, inputs: Tensors, dtype: str, computes: bool) -> Iterator[Cause]:
    """On the float model. Unless the copy `computes` in that type, only its constants have it."""
    limits = ml_dtypes.finfo(as_dtype(dtype))
    largest, smallest = float(limits.max), float(limits.smallest_subnormal)
    beyond: set[str] = set()
    for node, values in graph.walk(inputs):
        floats = {name: value for name, value in values.items() if is_float(value.dtype) and value.size}
        constants = [name for name in floats if name in graph.constants]
        for name in constants:
            if message := _vanishing(node, name, floats, smallest):
                yield _cause(node, name, f"{message} is too small for {dtype}, whose least is {smallest:.2g}")
        for name in constants + [each for each in floats if computes and each not in constants]:
            size = magnitude(floats[name])
            if name not in beyond and size.max() > largest:
                # A mask overflows on purpose.
                is_mask = floats[name].max() <= largest and np.unique(floats[name][size > largest]).size == 1
                if beyond.isdisjoint(node.inputs):
                    what = "its result" if name in node.outputs else name
                    message = f"{what} reaches {size.max():.3g}, and {dtype} overflows past {largest:g}"
                    yield _cause(node, name, message, certain=not is_mask)
                beyond.add(name)
            elif name in node.outputs and 0 < size.max() < smallest:
                yield _cause(node, name, f"its result, at most {size.max():.2g}, vanishes in {dtype}")


def _vanishing(node: Node, name: str, floats: Tensors, smallest: float) -> str:
    """Says so if this constant is an epsilon that some element depends on."""
    sizes = magnitude(floats[name])
    if node.semantics.function not in _GUARDING or not 0 < sizes.max() < smallest:
        return ""
    others = (magnitude(floats[each]) for each in node.inputs if each != name and each in floats)
    return f"its epsilon of {sizes.max():.3g}" if any((each < 4 * smallest).any() for each in others) else ""
