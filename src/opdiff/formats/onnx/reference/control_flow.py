"""Operators with subgraphs."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import onnx

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.operation import Operation, in_domain, require


class Body(Protocol):
    graph: onnx.GraphProto

    def run(self, inputs: Sequence[Any], scope: Mapping[str, Any]) -> list[Any]: ...


def _stacked(steps: Sequence[Sequence[Array]], declared: Sequence[onnx.ValueInfoProto]) -> list[Array]:
    """Each scan output of all steps. After no step, only the body's declaration gives their form."""
    if steps:
        return [np.stack(each) for each in zip(*steps, strict=True)]
    return [
        np.zeros(
            (0, *(max(0, size.dim_value) for size in tensor.shape.dim)),
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        for tensor in (each.type.tensor_type for each in declared)
    ]


def if_(op: Operation, condition: Array) -> tuple[Any, ...]:
    return tuple(op["then_branch" if condition.item() else "else_branch"].run([], op.scope))


def loop(
    op: Operation, trips: Array | None = None, condition: Array | None = None, *initial: Any
) -> tuple[Any, ...]:
    body: Body = op["body"]
    counter_shape, condition_shape = (
        (1,) * len(each.type.tensor_type.shape.dim) for each in body.graph.input[:2]
    )
    # With a count alone it is a for loop, whose body's condition the specification ignores.
    counted = condition is None and trips is not None
    going, carried, steps = condition is None or bool(condition.item()), list(initial), []
    for index in itertools.count() if trips is None else range(trips.item()):
        if not (going or counted):
            break
        counters = np.full(counter_shape, index, np.int64), np.full(condition_shape, going)
        again, *results = body.run([*counters, *carried], op.scope)
        going, carried = bool(again.item()), results[: len(initial)]
        steps.append(results[len(initial) :])
    return (*carried, *_stacked(steps, body.graph.output[1 + len(initial) :]))


def _scanned(op: Operation, inputs: Sequence[Array], backwards: Sequence[int] | None) -> list[Array]:
    body: Body = op["body"]
    count = op["num_scan_inputs"]
    held = len(inputs) - count
    states, steps = list(inputs[:held]), []
    axes, backwards = op.get("scan_input_axes") or [0] * count, backwards or [0] * count
    sequences = [
        np.moveaxis(value, axis, 0)[:: -1 if reverse else 1]
        for value, axis, reverse in zip(inputs[held:], axes, backwards, strict=True)
    ]
    require(len({len(each) for each in sequences}) == 1, "the scan inputs differ in length")
    for index in range(len(sequences[0])):
        results = body.run([*states, *(each[index, ...] for each in sequences)], op.scope)
        states = results[:held]
        steps.append(results[held:])
    outputs = _stacked(steps, body.graph.output[held:])
    axes = op.get("scan_output_axes") or [0] * len(outputs)
    backwards = op.get("scan_output_directions") or [0] * len(outputs)
    return states + [
        np.moveaxis(value[:: -1 if reverse else 1], 0, axis)
        for value, axis, reverse in zip(outputs, axes, backwards, strict=True)
    ]


def scan(op: Operation, *inputs: Any) -> tuple[Array, ...]:
    if op.opset > 8:
        return tuple(_scanned(op, inputs, op.get("scan_input_directions")))
    # Opset 8 scans each sample of a batch, and leaves open what follows a shorter sequence.
    lengths, *batches = inputs
    require(lengths is None or (lengths == batches[-1].shape[1]).all(), "no kernel for shorter sequences")
    samples = ([each[index, ...] for each in batches] for index in range(len(batches[0])))
    results = [_scanned(op, sample, op.get("directions")) for sample in samples]
    return tuple(np.stack(each) for each in zip(*results, strict=True))


def sequence_map(op: Operation, *inputs: Any) -> tuple[list[Array], ...]:
    body: Body = op["body"]
    columns = [each if isinstance(each, list) else [each] * len(inputs[0]) for each in inputs]
    results = [body.run(row, op.scope) for row in zip(*columns, strict=True)]
    return tuple([row[at] for row in results] for at in range(len(body.graph.output)))


KERNELS = in_domain("", If=if_, Loop=loop, Scan=scan, SequenceMap=sequence_map)
