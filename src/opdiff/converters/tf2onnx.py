"""tf2onnx."""

import functools
import importlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model, Signature
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.onnx import onnx_model
from opdiff.formats.tensorflow import graphdef, saved_model, script
from opdiff.frameworks import lazy

onnx = lazy("onnx")
tf = lazy("tensorflow")
tf2onnx = lazy("tf2onnx")

DEFAULT_OPSET = "17"


class Tf2Onnx(Converter):
    packages = ("tensorflow", "tf2onnx", "onnx")
    extra = "tensorflow"
    preload = ("tensorflow", "tf2onnx.convert")
    cost = 0.03
    sources = (Format.GRAPHDEF, Format.SAVED_MODEL)
    produces = Format.ONNX
    packs = True
    declines = (
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|does(n't| not) support",
        r"(?i)\bonly supports?\b|\bonly\b[^.\n]*\bsupported|\bsupports? only\b|NotImplementedError",
        r"(?i)\b(must|needs to|has to|should) be (a )?const|opset \S+ (\S+ )?(is )?required|requires? opset",
        r"Unable to convert node \w+ with|\bonly allows\b|requires const|can't be dynamic",
    )

    def settings(self, target: Target) -> Mapping[str, str]:
        return {"opset": target.options.get("opset", DEFAULT_OPSET)}

    def lacking(self, model: Model, signature: Signature, target: Target) -> Mapping[str, str]:
        if "opset" not in target.options:
            return {}
        own = onnx_model.opset_of(onnx.load_from_string(model.read()))
        same = own == int(target.options["opset"])
        return {} if same else {"opset": f"the model is ONNX already, with opset {own}"}

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        from_graph = """
            import tensorflow as tf
            fed, given, tables = list(inputs.values()), list(outputs.values()), None
            graph = tf.compat.v1.GraphDef.FromString(Path(source).read_bytes())
            with tf.Graph().as_default():
                graph = tf2onnx.tf_loader.tf_optimize(fed, given, graph)
        """
        from_signature = """
            fed = dict(zip(function._arg_keywords, function.inputs))
            given = dict(zip(sorted(function.structured_outputs), function.outputs))
            inputs = {name: fed[key].name for name, key in inputs.items()}
            outputs = {name: given[key].name for name, key in outputs.items()}
            fed, given = list(inputs.values()), list(outputs.values())
            graph, tables = tf2onnx.tf_loader.from_trackable(model, function, fed, given, False)
        """
        saved = [*script.as_saved_model(model), script.LOAD, from_signature]
        return [
            "import tf2onnx.convert",
            *([from_graph] if model.format == Format.GRAPHDEF else saved),
            f"""
            with tf.Graph().as_default():
                model, _ = tf2onnx.convert._convert_common(
                    graph, opset={int(settings["opset"])}, input_names=fed, output_names=given,
                    initialized_tables=tables,
                )
            Path(result).write_bytes(model.SerializeToString())
            kept = [each.name for each in model.graph.input]
            inputs = {{name: tensor for name, tensor in inputs.items() if tensor in kept}}
            """,
        ]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        opset = int(settings["opset"])
        if opset not in tf2onnx.constants.OPSET_TO_IR_VERSION:
            newest = max(tf2onnx.constants.OPSET_TO_IR_VERSION)
            raise Unsupported(f"tf2onnx does not support opset {opset}; its newest is {newest}")
        _make_repeatable()
        graph, signature, tables = (_from_graph if model.format == Format.GRAPHDEF else _from_saved)(model)
        inputs, outputs = _tensors(signature)
        with _logged_errors() as errors, tf.Graph().as_default():
            # The last step of its command and of `from_graph_def`, which would refuse a graph without inputs.
            proto, _ = tf2onnx.convert._convert_common(
                graph,
                continue_on_error=True,
                opset=opset,
                input_names=inputs,
                output_names=outputs,
                initialized_tables=tables,
            )
        _raise_first(errors)
        _require_only_onnx(proto)
        converted = onnx_model.from_proto(proto)
        kept = {spec.tensor for spec in converted.signature().inputs}
        signature = replace(signature, inputs=tuple(spec for spec in signature.inputs if spec.tensor in kept))
        return replace(converted, signatures=(signature,), notes=model.notes)


def _tensors(signature: Signature) -> tuple[list[str], list[str]]:
    return [spec.tensor for spec in signature.inputs], [spec.tensor for spec in signature.outputs]


def _from_graph(model: Model) -> tuple[Any, Signature, Any]:
    with tf.Graph().as_default():
        graph = tf2onnx.tf_loader.tf_optimize(*_tensors(model.signature()), graphdef.parse(model))
    return graph, model.signature(), None


def _from_saved(model: Model) -> tuple[Any, Signature, Any]:
    """Frozen as tf2onnx's command does it, which also reads out the lookup tables."""
    own = model.signature()
    with saved_model.folder(model) as path:
        restored = saved_model.load(path)
        function = restored.signatures[own.symbol]
        inputs, outputs = saved_model.tensors_of(function)
        signature = Signature(
            own.name,
            tuple(replace(spec, tensor=inputs[spec.name].name) for spec in own.inputs),
            tuple(replace(spec, tensor=outputs[spec.name].name) for spec in own.outputs),
        )
        graph, tables = tf2onnx.tf_loader.from_trackable(restored, function, *_tensors(signature), False)
    return graph, signature, tables


def _make_repeatable() -> None:
    """Equal models must give equal bytes, but tf2onnx numbers its names through the whole process."""
    importlib.import_module("tf2onnx.convert")  # Which takes a number itself.
    _order_pruned_nodes()
    tf2onnx.utils.INTERNAL_NAME = 1


@functools.cache
def _order_pruned_nodes() -> None:
    """Its pruning returns a set's nodes in the order of their addresses. Any order is right."""
    graph = tf2onnx.graph.Graph
    unordered = graph.extract_sub_graph_nodes

    def by_name(*args: Any, **kwargs: Any) -> list[Any]:
        return sorted(unordered(*args, **kwargs), key=lambda node: node.name)

    graph.extract_sub_graph_nodes = by_name


@contextmanager
def _logged_errors() -> Iterator[list[logging.LogRecord]]:
    """tf2onnx only logs that it could not convert a node, and writes the model anyway."""
    records: list[logging.LogRecord] = []
    handler: Any = logging.Handler(logging.ERROR)
    handler.emit = records.append
    logger = logging.getLogger("tf2onnx.tfonnx")
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)


def _require_only_onnx(proto: Any) -> None:
    for node in onnx_model.all_nodes(proto):
        if node.domain in onnx_model.DEFAULT_DOMAINS and not onnx.defs.has(node.op_type):
            raise Unsupported(f"it left TensorFlow's {node.op_type} unconverted (at {node.name})")


def _raise_first(errors: Sequence[logging.LogRecord]) -> None:
    if not errors:
        return
    message = errors[0].getMessage().partition("\n")[0]
    if errors[0].exc_info and (cause := errors[0].exc_info[1]):
        reason = str(cause).strip().partition("\n")[0]
        message = f"{message.partition(' (fct=')[0]}: {type(cause).__name__}: {reason}"
    raise ToolError(message)
