"""Each native format as a list of operators that can be run and cut out one at a time."""

from opdiff.core.errors import Unsupported
from opdiff.core.model import Format, Model
from opdiff.formats.graphs.base import NativeGraph


def open_graph(model: Model, entry: str | None = None) -> NativeGraph:
    """Raises Unsupported if the model's operators cannot be run one at a time."""
    if model.stateful:
        raise Unsupported("the model keeps state between calls")
    if model.format == Format.ONNX:
        from opdiff.formats.graphs.onnx_graph import OnnxGraph

        return OnnxGraph(model)
    if model.format in (Format.GRAPHDEF, Format.SAVED_MODEL):
        from opdiff.formats.graphs.tf_graph import TensorFlowGraph

        return TensorFlowGraph(model, entry)
    if model.format == Format.TFLITE:
        from opdiff.formats.graphs.tflite_graph import TFLiteGraph

        return TFLiteGraph(model, entry)
    raise Unsupported(f"a {model.format} model cannot be run one operator at a time")
