"""One ONNX node on onnx.reference, or on ONNX Runtime where that cannot run it."""

import importlib.util
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, as_array, as_sequence, is_nothing, is_sequence
from opdiff.formats.onnx.reference_gaps import MENDED, Use, is_slow, is_wrong
from opdiff.frameworks import lazy, threads

ort = lazy("onnxruntime")
_log = logging.getLogger(__name__)

# ONNX Runtime refuses opsets that are newer than itself, even for an operator that did not change.
SETTLED_OPSET = 21
SETTLED_IR_VERSION = 10


def to_native(value: Array | None, sequence: bool = False) -> Any:
    """The value as onnx and ONNX Runtime hold it: lists, None and `str`."""
    if value is None or value.dtype.kind != "O":
        return value
    if is_nothing(value):
        return None
    if sequence or is_sequence(value):
        return [to_native(item) for item in value]
    texts = [item.decode() if isinstance(item, bytes) else item for item in value.flat]
    return np.array(texts, object).reshape(value.shape)


def from_native(value: Any) -> Array:
    if isinstance(value, list):
        return as_sequence([from_native(item) for item in value])
    if isinstance(value, dict):
        raise Unsupported("opdiff does not compare ONNX maps")
    return as_array(value)


def element_type(value: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(value.dtype))


def value_info(name: str, native: Any, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    if isinstance(native, list):
        kind = element_type(native[0]) if native else onnx.TensorProto.FLOAT
        return onnx.helper.make_tensor_sequence_value_info(name, kind, None)
    return onnx.helper.make_tensor_value_info(name, element_type(native), shape)


class _NoStandIn(Exception):
    """ONNX Runtime is missing, or cannot run the node either."""


class Kernel:
    """`captured` are the outer tensors that the node's subgraphs read; their values follow its inputs."""

    def __init__(
        self, node: onnx.NodeProto, captured: Sequence[str], model: onnx.ModelProto, fallback: bool
    ) -> None:
        self._model = model
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._opsets.setdefault("", self._opsets.get("ai.onnx", 1))
        self._graph = onnx.GraphProto(name="node")
        self._node = self._graph.node.add()
        self._node.CopyFrom(node)
        if node.domain == "ai.onnx":
            self._node.domain = ""
        # Inputs go by position, since a caller may give two values for a tensor that is read twice.
        self._node.input[:] = [name and f"operand {index}" for index, name in enumerate(node.input)]
        self._names = [*self._node.input, *captured]
        self._outputs = [name for name in node.output if name]
        self._attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        self._fallback = fallback
        self._evaluator: Any = None
        self._sessions: dict[tuple[bytes, ...], Any] = {}
        self.fell_back = False
        # Why ONNX Runtime did not stand in, if onnx.reference has run a use that it is known to get wrong.
        self.doubt = ""

    def run(self, inputs: Sequence[Any]) -> dict[str, Any]:
        results = self._with_fallback(inputs) if self._fallback else self._on_reference(inputs)
        return dict(zip(self._outputs, results, strict=True))

    def _with_fallback(self, inputs: Sequence[Any]) -> list[Any]:
        op, use = (
            "" if self._node.domain else self._node.op_type,
            Use(self._attributes, inputs, self._opsets[""]),
        )
        if self.fell_back or is_slow(op, use) or is_wrong(op, use):
            try:
                return self._on_runtime(inputs)
            except _NoStandIn as error:
                _log.info("%s goes back to onnx.reference: %s", self._node.op_type, error)
                if is_wrong(op, use):
                    self.doubt = str(error)
        try:
            return MENDED[op](self._on_reference, inputs) if op in MENDED else self._on_reference(inputs)
        except Exception as refusal:
            _log.debug("onnx.reference cannot run %s: %s", self._node.op_type, refusal)
            try:
                return self._on_runtime(inputs)
            except _NoStandIn as error:
                _log.debug("nothing stands in for %s: %s", self._node.op_type, error)
            raise

    def _feed(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return {name: value for name, value in zip(self._names, inputs, strict=True) if name}

    def _on_reference(self, inputs: Sequence[Any]) -> list[Any]:
        if self._evaluator is None:
            self._evaluator = ReferenceEvaluator(self._graph, self._opsets, list(self._model.functions))
        (operator,) = self._evaluator.rt_nodes_
        with np.errstate(all="ignore"):
            if operator.need_context():
                results: list[Any] = self._evaluator.run(self._outputs, self._feed(inputs))
            else:
                # The evaluator's bookkeeping takes longer than most operators.
                given = operator.run(*inputs[: len(self._node.input)])
                by_name = dict(zip(self._node.output, given, strict=False))
                results = [by_name[name] for name in self._outputs]
        # onnx.reference wraps the result of Optional in a list, but takes optionals unwrapped.
        return results[0] if self._node.op_type == "Optional" else results

    def _on_runtime(self, values: Sequence[Any]) -> list[Any]:
        if not self._sessions and importlib.util.find_spec("onnxruntime") is None:
            raise _NoStandIn("ONNX Runtime is not installed")
        feed = self._feed(values)
        try:
            inputs = [value_info(name, value, None) for name, value in feed.items()]
            types = tuple(each.SerializeToString() for each in inputs)
            if types not in self._sessions:
                self._sessions[types] = self._session(inputs)
            results: list[Any] = self._sessions[types].run(self._outputs, feed)
        except Exception as error:  # Its exceptions have no common base.
            raise _NoStandIn(f"ONNX Runtime failed: {error}".strip().splitlines()[0]) from error
        self.fell_back = True
        return results

    def _session(self, inputs: Sequence[onnx.ValueInfoProto]) -> Any:
        opsets = dict(self._opsets)
        if opsets[""] > SETTLED_OPSET and not self._node.domain:
            opsets[""] = max(
                SETTLED_OPSET, onnx.defs.get_schema(self._node.op_type, opsets[""]).since_version
            )
        outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs]
        model = onnx.helper.make_model(
            onnx.helper.make_graph([self._node], "node", inputs, outputs),
            opset_imports=[onnx.helper.make_opsetid(*each) for each in opsets.items()],
            functions=self._model.functions,
            ir_version=SETTLED_IR_VERSION,
        )
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads()
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
