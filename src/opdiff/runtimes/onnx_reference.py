"""onnx.reference, the evaluator in NumPy that ships with ONNX."""

from collections.abc import Mapping

from opdiff.core.model import Model, Signature
from opdiff.core.plugins import Lines, Option, Runtime, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.onnx import script


class OnnxReference(Runtime):
    packages = ("onnx",)
    extra = "onnxruntime"
    preload = ("onnx", "onnx.reference.ops")
    formats = (Format.ONNX,)
    options = (
        Option("opset", "convert TensorFlow models to this ONNX opset", value="N"),
        Option("fallback", "run the nodes that it cannot on unoptimized ONNX Runtime"),
    )
    declines = (
        r"No registered (implementation|schema) for operator",
        r"No implementation for operator",
        r"from domain '.*' is unknown",
    )

    def script(self, model: Model, target: Target) -> Lines:
        return [
            "from onnx.reference import ReferenceEvaluator",
            script.feeds(model),
            "results = dict(zip(outputs, ReferenceEvaluator(source).run(list(outputs.values()), feeds)))",
        ]

    def load(self, model: Model, target: Target) -> Session:
        return _Session(model, "fallback" in target.options)


class _Session(Session):
    def __init__(self, model: Model, fallback: bool) -> None:
        from opdiff.formats.onnx.graph import OnnxGraph

        self._graph = OnnxGraph(model, fallback=fallback)

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        return self._graph.run(inputs)

    def facts(self, signature: Signature) -> Mapping[str, str]:
        ops = sorted({node.op for node in self._graph.fallen_back()})
        lines = [f"unoptimized ONNX Runtime ran {', '.join(ops)}"] if ops else []
        lines += dict.fromkeys(
            f"onnx.reference ran {node.op}, which it is known to get wrong here, since {reason}"
            for node, reason in self._graph.doubtful().items()
        )
        return {"fallback": "; ".join(lines)} if lines else {}
