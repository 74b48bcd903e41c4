"""One node on unoptimized ONNX Runtime, for when nothing else can run it."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from opdiff.core import memo
from opdiff.formats.onnx.values import value_info
from opdiff.frameworks import lazy, threads

ort = lazy("onnxruntime")

# ONNX Runtime refuses opsets that are newer than itself, even for an operator that did not change.
SETTLED_OPSET = 21
SETTLED_IR_VERSION = 10


class StandIn:
    def __init__(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], functions: Sequence[onnx.FunctionProto]
    ) -> None:
        self._node, self._opsets, self._functions = node, opsets, functions
        self._outputs = [name for name in node.output if name]
        self._inputs: list[onnx.ValueInfoProto] | None = None
        self._loaded: Any = None

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        memo.depends_on("onnxruntime")
        # With shapes, since some operators refuse to load without.
        inputs = [value_info(name, value, getattr(value, "shape", None)) for name, value in feed.items()]
        if inputs != self._inputs:
            self._loaded, self._inputs = self._session(inputs), inputs
        return list(self._loaded.run(self._outputs, feed))

    def _session(self, inputs: Sequence[onnx.ValueInfoProto]) -> Any:
        opsets, op = dict(self._opsets), self._node.op_type
        if opsets[""] > SETTLED_OPSET:
            standard = not self._node.domain and onnx.defs.has(op)
            opsets[""] = max(
                SETTLED_OPSET, onnx.defs.get_schema(op, opsets[""]).since_version if standard else 0
            )
        outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs]
        model = onnx.helper.make_model(
            onnx.helper.make_graph([self._node], "node", inputs, outputs),
            opset_imports=[onnx.helper.make_opsetid(*each) for each in opsets.items()],
            functions=self._functions,
            ir_version=SETTLED_IR_VERSION,
        )
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads()
        options.enable_cpu_mem_arena = False
        options.log_severity_level = 4
        return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
