"""Runs one ONNX node: on our own kernel, as its function's body, on onnx.reference, or on the stand-in."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import onnx
import onnx.reference.ops  # The evaluator would import it on first use, in each worker.
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpFunction

from opdiff.formats.onnx import functions
from opdiff.formats.onnx.reference.operation import Operation
from opdiff.formats.onnx.reference.table import KERNELS
from opdiff.formats.onnx.stand_in import StandIn
from opdiff.formats.onnx.values import value_info

_log = logging.getLogger(__name__)

# In bytes. Nodes up to this size share their evaluators, which take longer to make than to run.
_SMALL_NODE = 1024


@dataclass(frozen=True, slots=True)
class Context:
    """Without `fallback`, onnx.reference runs everything."""

    opsets: Mapping[str, int]
    functions: Sequence[onnx.FunctionProto]
    fallback: bool


@lru_cache(maxsize=1024)
def _shared_evaluator(graph: bytes, opsets: tuple[tuple[str, int], ...]) -> Any:
    return ReferenceEvaluator(onnx.GraphProto.FromString(graph), dict(opsets))


class Body:
    """A subgraph, or a function's nodes."""

    def __init__(self, graph: onnx.GraphProto, context: Context) -> None:
        self.graph = graph
        self._constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.kernels = [Kernel(node, context) for node in graph.node]

    def run(self, inputs: Sequence[Any], scope: Mapping[str, Any]) -> list[Any]:
        names = [each.name for each in self.graph.input]
        # Old models list initializers among the inputs.
        names = (
            names if len(names) == len(inputs) else [name for name in names if name not in self._constants]
        )
        values = {"": None, **scope, **self._constants, **dict(zip(names, inputs, strict=True))}
        for kernel in self.kernels:
            values.update(kernel.run([values[name] for name in kernel.reads]))
        return [values[each.name] for each in self.graph.output]


class Kernel:
    """It `reads` the node's inputs, and then the outer tensors that its subgraphs read."""

    def __init__(self, node: onnx.NodeProto, context: Context) -> None:
        self._context = context
        self._captured = functions.captured(node)
        self.reads = [*node.input, *self._captured]
        self._graph = onnx.GraphProto(name="node", node=[node])
        self._node = self._graph.node[0]
        self._node.domain = functions.domain_of(node)
        # Inputs go by position, since a caller may give two values for a tensor that is read twice.
        self._node.input[:] = [name and f"operand {index}" for index, name in enumerate(node.input)]
        # Without the names, equal nodes are equal bytes.
        self._names = [name for name in node.output if name]
        self._node.output[:] = [name and f"result {index}" for index, name in enumerate(node.output)]
        self._node.ClearField("name")
        self._outputs = [name for name in self._node.output if name]
        self._function = functions.called_by(node, context.functions)
        self._bodies: dict[object, Body] = {}
        self._stand_in = StandIn(self._node, context.opsets, context.functions)
        self._stood_in = False

    def stood_in(self) -> set[str]:
        """The operators that ONNX Runtime has run so far, here or in a body."""
        inner = (kernel.stood_in() for body in self._bodies.values() for kernel in body.kernels)
        return {self._node.op_type} if self._stood_in else set().union(*inner)

    def run(self, inputs: Sequence[Any]) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            results = self._with_fallback(inputs) if self._context.fallback else self._on_reference(inputs)
        return dict(zip(self._names, results, strict=True))

    def _with_fallback(self, inputs: Sequence[Any]) -> list[Any]:
        try:
            return self.by_specification(inputs)
        except MemoryError:
            raise
        except Exception as refusal:
            _log.debug("the reference cannot run %s: %s", self._node.op_type, refusal)
            try:
                results = self._stand_in.run(self._feed(inputs))
            except Exception as error:  # It is missing, or fails with exceptions that have no common base.
                _log.debug("nothing stands in for %s: %s", self._node.op_type, error)
                raise refusal from None
        self._stood_in = True
        return results

    def by_specification(self, inputs: Sequence[Any]) -> list[Any]:
        if self._function is not None:
            return self._as_function(inputs)
        if compute := KERNELS.get((self._node.domain, self._node.op_type)):
            count, operation = len(self._node.input), self.operation
            if self._captured:
                operation = replace(operation, scope=dict(zip(self._captured, inputs[count:], strict=True)))
            while count and not self._node.input[count - 1]:
                count -= 1
            if (given := compute(operation, *inputs[:count])) is not None:
                return self._used(given if isinstance(given, tuple) else (given,))
        if isinstance(self._evaluator.rt_nodes_[0], OpFunction):
            return self._as_function(inputs)
        return self._on_reference(inputs)

    def _used(self, results: Sequence[Any]) -> list[Any]:
        by_name = dict(zip(self._node.output, results, strict=False))
        return [
            np.asarray(each) if isinstance(each, np.generic) else each
            for each in map(by_name.__getitem__, self._outputs)
        ]

    @cached_property
    def operation(self) -> Operation:
        def decoded(value: Any, name: str) -> Any:
            if isinstance(value, list):
                return [decoded(each, name) for each in value]
            if isinstance(value, onnx.GraphProto):
                return self._bodies.setdefault(name, Body(value, self._context))
            if isinstance(value, onnx.TensorProto):
                return numpy_helper.to_array(value)
            return value.decode() if isinstance(value, bytes) else value

        node = self._node
        attributes = {
            each.name: decoded(onnx.helper.get_attribute_value(each), each.name) for each in node.attribute
        }
        used = max((at + 1 for at, name in enumerate(node.output) if name), default=0)
        return Operation(attributes, self._context.opsets[node.domain], used)

    def _as_function(self, inputs: Sequence[Any]) -> list[Any]:
        """A local function, or the body that defines a standard operator, which may depend on the types."""
        operands = () if self._function else inputs[: len(self._node.input)]
        key = tuple(None if each is None else (each.dtype, each.shape) for each in operands)
        if key not in self._bodies:
            types = [
                onnx.TypeProto() if each is None else value_info("", each, each.shape).type
                for each in operands
            ]
            opsets = self._context.opsets
            function = self._function or functions.standard_function(
                self._node, opsets[self._node.domain], types
            )
            outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs]
            graph = onnx.GraphProto(node=functions.expanded(self._node, function), output=outputs)
            self._bodies[key] = Body(
                graph, replace(self._context, opsets={**opsets, **functions.opsets_of(function)})
            )
        return self._bodies[key].run([], self._feed(inputs))

    def _feed(self, inputs: Sequence[Any]) -> dict[str, Any]:
        names = [*self._node.input, *self._captured]
        return {name: value for name, value in zip(names, inputs, strict=True) if name}

    @cached_property
    def _evaluator(self) -> Any:
        context = self._context
        if context.functions or self._captured or self._graph.ByteSize() > _SMALL_NODE:
            return ReferenceEvaluator(self._graph, dict(context.opsets), list(context.functions))
        return _shared_evaluator(self._graph.SerializeToString(), tuple(context.opsets.items()))

    def _on_reference(self, inputs: Sequence[Any]) -> list[Any]:
        (operator,) = self._evaluator.rt_nodes_
        if operator.need_context():
            results: list[Any] = self._evaluator.run(self._outputs, self._feed(inputs))
        else:
            # The evaluator's bookkeeping takes longer than most operators.
            results = self._used(operator.run(*inputs[: len(self._node.input)]))
        # onnx.reference wraps the result of Optional in a list, but takes optionals unwrapped.
        return results[0] if self._node.op_type == "Optional" else results
