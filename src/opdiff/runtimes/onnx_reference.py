"""onnx.reference, the evaluator in NumPy that ships with ONNX. With `fallback` it is the reference."""

from collections.abc import Mapping

from opdiff.core.graph import needed_for
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.model_format import open_graph
from opdiff.core.plugins import PYTHON, STAND_IN, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.onnx import script
from opdiff.runtimes.portable import PortableRuntime


class OnnxReference(PortableRuntime):
    packages = ("onnx",)
    extra = "onnxruntime"
    preload = (
        "onnx",
        "onnx.reference.ops",
        "opdiff.formats.onnx.graph",
    )
    formats = (Format.ONNX, Format.ORT)
    options = (
        Option("opset", "convert TensorFlow models to this ONNX opset", value="N"),
        Option("fallback", "use opdiff's kernels where it is wrong or slow, and ONNX Runtime for the rest"),
        PYTHON,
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

    def open(self, model: Model, target: Target) -> Session:
        return _Session(model, "fallback" in target.options)


class _Session(Session):
    def __init__(self, model: Model, fallback: bool) -> None:
        from opdiff.formats.onnx.graph import OnnxGraph

        self._graph = open_graph(model) if fallback else OnnxGraph(model, fallback=False)

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        return self._graph.run(inputs)

    def facts(self, signature: Signature) -> Mapping[str, str]:
        graph = self._graph
        ran = {node: ops for node in graph.nodes if (ops := graph.stood_in(node))}

        def behind(*specs: TensorSpec) -> str:
            nodes = needed_for((spec.tensor for spec in specs), graph.nodes)
            return ", ".join(sorted({op for node in nodes for op in ran.get(node, ())}))

        if not (ops := behind(*signature.outputs)):
            return {}
        return {
            "fallback": f"unoptimized ONNX Runtime ran {ops}",
            STAND_IN: "onnxruntime",
            **{f"{STAND_IN} for {spec.name}": own for spec in signature.outputs if (own := behind(spec))},
        }
