"""What a conditional or a loop runs on given inputs, written out as plain nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdiff.formats.onnx.functions import captured, expanded
from opdiff.formats.onnx.kernels import Body, Context
from opdiff.formats.onnx.reference import control_flow
from opdiff.formats.onnx.reference.operation import Operation

# Each costs as much as a node of the graph itself.
MOST_NODES = 1024


@dataclass(slots=True)
class Written:
    """`conditions` and `carried` are those of `Unrolled`."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    carried: list[str] = field(default_factory=list)

    def add(self, op: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, name: str, value: Any) -> str:
        return self.add("Constant", [], name, value=numpy_helper.from_array(np.asarray(value)))

    def call(self, graph: onnx.GraphProto, inputs: Sequence[str], prefix: str) -> list[str]:
        """Expands a subgraph as a function that also takes the outer tensors that it reads."""
        outer = captured(helper.make_node("", [], [], body=graph))
        own = [each.name for each in graph.input[: len(inputs)]]
        constants = [helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer]
        function = onnx.FunctionProto(
            input=[*own, *outer], output=[each.name for each in graph.output], node=[*constants, *graph.node]
        )
        outputs = [f"{prefix}/{at}" for at in range(len(graph.output))]
        self.nodes += expanded(helper.make_node("body", [*inputs, *outer], outputs, prefix), function)
        return outputs

    def stacked(self, steps: Sequence[str], axis: int, opset: int) -> str:
        if opset < 13:
            slices = [self.add("Unsqueeze", [each], f"{each} slice", axes=[axis]) for each in steps]
        else:
            axes = self.constant(f"{steps[0]} axes", np.array([axis], np.int64))
            slices = [self.add("Unsqueeze", [each, axes], f"{each} slice") for each in steps]
        return self.add("Concat", slices, f"{steps[0]} stacked", axis=axis)


class _Counting(Body):
    runs = 0

    def run(self, inputs: Sequence[Any], scope: Mapping[str, Any]) -> list[Any]:
        self.runs += 1
        return super().run(inputs, scope)


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def course(node: onnx.NodeProto, inputs: Sequence[Any], context: Context) -> int | None:
    """An If's condition, or a loop's number of steps. None if it is not to be written out."""
    attributes, opset, count = _attributes(node), context.opsets[""], len(node.input)
    if node.op_type == "If":
        return int(inputs[0].item())
    if node.op_type == "Loop":
        body, scope = _Counting(attributes["body"], context), zip(captured(node), inputs[count:], strict=True)
        control_flow.loop(Operation({"body": body}, opset, len(node.output), dict(scope)), *inputs[:count])
        steps = body.runs
    elif opset > 8:
        steps = inputs[count - 1].shape[attributes.get("scan_input_axes", [0])[-1]]
    else:
        return None
    return steps if 0 < steps * len(attributes["body"].node) <= MOST_NODES else None


def written_out(node: onnx.NodeProto, taken: int, opset: int) -> Written:
    """`taken` is its `course`."""
    written, attributes = Written(), _attributes(node)
    prefix = f"{next(filter(None, node.output))}/{node.op_type}"
    if node.op_type == "If":
        written.conditions.append(node.input[0])
        results = written.call(attributes["then_branch" if taken else "else_branch"], [], prefix)
        # A branch runs once, so its nodes can keep their names.
        own = {each.name for side in ("then", "else") for each in attributes[f"{side}_branch"].node}
        for each in written.nodes:
            each.name = name if (name := each.name.removeprefix(f"{prefix}/")) in own else each.name
    else:
        results = (_loop if node.op_type == "Loop" else _scan)(written, node, taken, prefix, opset)
    for result, name in zip(results, node.output, strict=False):
        if name:
            written.add("Identity", [result], name)
    return written


def _loop(written: Written, node: onnx.NodeProto, count: int, prefix: str, opset: int) -> list[str]:
    body, states, steps = _attributes(node)["body"], list(node.input[2:]), []
    trips, condition = (*node.input, "", "")[:2]
    written.conditions += filter(None, (trips, condition))
    counter_shape, condition_shape = ((1,) * len(each.type.tensor_type.shape.dim) for each in body.input[:2])
    going = written.constant(f"{prefix} going", np.full(condition_shape, True))
    for index in range(count):
        written.carried += states if index else []
        counter = written.constant(f"{prefix} counter {index}", np.full(counter_shape, index, np.int64))
        going, *results = written.call(body, [counter, going, *states], f"{prefix} {index}")
        written.conditions += [going] if condition or not trips else []
        states, scanned = results[: len(states)], results[len(states) :]
        steps.append(scanned)
    return states + [written.stacked(each, 0, opset) for each in zip(*steps, strict=True)]


def _scan(written: Written, node: onnx.NodeProto, count: int, prefix: str, opset: int) -> list[str]:
    attributes = _attributes(node)
    held = len(node.input) - attributes["num_scan_inputs"]
    states, steps = list(node.input[:held]), []

    def setting(name: str, at: int) -> int:
        return int(attributes[name][at]) if attributes.get(name) else 0

    for index in range(count):
        written.carried += states if index else []
        slices = []
        for at, name in enumerate(node.input[held:]):
            place = count - 1 - index if setting("scan_input_directions", at) else index
            own, axis = f"{prefix} {index} input {at}", setting("scan_input_axes", at)
            indices = written.constant(f"{own} place", np.int64(place))
            slices.append(written.add("Gather", [name, indices], own, axis=axis))
        results = written.call(attributes["body"], [*states, *slices], f"{prefix} {index}")
        states, scanned = results[:held], results[held:]
        steps.append(scanned)
    return states + [
        written.stacked(
            each[:: -1 if setting("scan_output_directions", at) else 1],
            setting("scan_output_axes", at),
            opset,
        )
        for at, each in enumerate(zip(*steps, strict=True))
    ]
