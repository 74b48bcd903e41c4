"""The reference's run in float64, which shows how much each side has lost to rounding."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.graph import Graph, Node, Slots
from opdiff.core.tensors import Array, DType, Tensors
from opdiff.judge.distance import gap
from opdiff.judge.operators import RULES, Kind
from opdiff.judge.precision import arithmetic_of, rounds
from opdiff.judge.rounding import generic_error

_log = logging.getLogger(__name__)

_SMOOTH = (Kind.MOVE, Kind.ELEMENTWISE, Kind.SUM, Kind.FUSED)


@dataclass(frozen=True, slots=True)
class WideRun:
    """`outputs` are in float64. The `narrow` operators round, and could only run in their own types."""

    outputs: Tensors
    narrow: tuple[str, ...]


def run_wide(graph: Graph, inputs: Tensors) -> WideRun | None:
    """None if nothing ran wider. Tensors gain digits but no range: an overflow is part of the answer."""
    dtypes = {name: value.dtype for _, held in graph.walk(inputs) for name, value in held.items()}
    narrow: dict[str, None] = {}
    widened = False

    def evaluate(node: Node, operands: Slots) -> Slots:
        nonlocal widened
        rule = RULES[node.semantics.function]
        own = [dtypes[name] for name in (*node.inputs, *node.outputs) if name in dtypes]
        bitwise = rule.kind is Kind.FUSED and not rule.inexact
        if rule.kind in _SMOOTH and not bitwise and any(map(_can_widen, own)):
            try:
                results = graph.evaluate_wide(node, [_wide(each) for each in operands])
                widened |= rule.inexact
                return [
                    _in_range(each, dtypes.get(name))
                    for name, each in zip(node.outputs, results, strict=False)
                ]
            except Exception as error:  # Each framework has its own exceptions, and no common base.
                _log.debug("%s (%s) does not run in float64: %s", node.name, node, error)
                narrow.update(dict.fromkeys([str(node)] if rule.inexact else []))
        pairs = zip(node.inputs, operands, strict=True)
        return graph.evaluate(node, [_rounded(each, dtypes.get(name)) for name, each in pairs])

    wanted = {spec.tensor for spec in graph.signature.outputs}
    with np.errstate(all="ignore"):
        found = {
            name: held[name]
            for node, held in graph.walk(inputs, evaluate)
            for name in wanted & {*node.outputs}
        }
    outputs = {spec.name: found[spec.tensor] for spec in graph.signature.outputs if spec.tensor in found}
    return WideRun(outputs, tuple(narrow)) if widened else None


def _can_widen(dtype: DType) -> bool:
    return rounds(dtype) and dtype not in (np.float64, np.complex128)


def _wide(value: Array | None) -> Array | None:
    if value is None or not _can_widen(value.dtype):
        return value
    return value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)


def _rounded(value: Array | None, dtype: DType | None) -> Array | None:
    return value if value is None or dtype is None else value.astype(dtype, copy=False)


def _in_range(value: Array | None, dtype: DType | None) -> Array | None:
    if value is None or dtype is None or not _can_widen(dtype):
        return _rounded(value, dtype)
    stored = value.astype(dtype).astype(value.dtype)
    return np.where(np.isfinite(stored) & (stored != 0), value, stored)


def largest_error(value: Array, wide: Array) -> float:
    return float(gap(value.astype(wide.dtype), wide).max(initial=0))


def centred_on(wide: Array, expectation: Expectation) -> Expectation | None:
    """The same budget around the run in float64. None if the two cannot be compared."""
    value, allowed = expectation.value, expectation.allowed
    if allowed is None or not _can_widen(value.dtype) or wide.shape != value.shape:
        return None
    with np.errstate(all="ignore"):
        centre = wide.astype(value.dtype)
        # Where the reference's kernel overflowed within, no budget was derived.
        lost = np.isfinite(centre) & ~np.isfinite(value)
        least = generic_error(centre, arithmetic_of(value.dtype)).astype(allowed.dtype)
    return replace(expectation, value=centre, allowed=np.where(lost, least, allowed))
