"""TensorFlow's lowering to StableHLO."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opdiff.converters.diagnostics import mlir_diagnostic
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model, Shape, Signature
from opdiff.core.plugins import IN_PACK, Converter
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef, saved_model
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

PIPELINE = "tf-lower-to-mlprogram-and-hlo"
# The pipeline's run-time checks that dynamic shapes broadcast, which IREE cannot compile.
DROP_CHECKS = "func.func(remove-shape-constraints),canonicalize,cse,canonicalize"
LEFT_OVER = re.compile(r'= "?(tf(?:_executor)?\.\w+)|^\s*"(tf\.\w+)"', re.MULTILINE)


class StableHlo(Converter):
    """Uses the pipeline of IREE's own importer, which keeps variables and dynamic shapes.

    For what that cannot lower, it falls back on XLA's bridge, which needs static shapes and no state.
    """

    packages = ("tensorflow",)
    extra = "tensorflow"
    preload = ("tensorflow",)
    sources = (Format.GRAPHDEF, Format.SAVED_MODEL)
    produces = Format.STABLEHLO
    several_entries = True
    keeps_state = True
    declines = (
        r"failed to legalize|cannot be legalized|illegal operations still remain|not legalizable",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b",
    )

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        for signature in model.signatures:
            if any(spec.dtype == "string" for spec in (*signature.inputs, *signature.outputs)):
                raise Unsupported("StableHLO has no strings")
        try:
            return _by_pipeline(model)
        except (ToolError, Unsupported) as error:
            inputs = model.signature().inputs
            static = all(spec.is_static for spec in inputs)
            if IN_PACK in settings or model.stateful or len(model.signatures) > 1 or not static:
                raise
            try:
                return _by_xla(model)
            except (tf.errors.OpError, ValueError):
                raise error from None


def _by_pipeline(model: Model) -> Model:
    try:
        text, signatures = _import_graph(model) if model.format == Format.GRAPHDEF else _import_saved(model)
        text = tf.mlir.experimental.run_pass_pipeline(text, PIPELINE)
    except tf.errors.OpError as error:
        raise ToolError(mlir_diagnostic(error.message), error.message) from error
    if left := sorted({first or second for first, second in LEFT_OVER.findall(text)}):
        raise Unsupported(f"TensorFlow cannot lower {', '.join(left)} to StableHLO")
    notes = model.notes
    if "shape.cstr_" in text:
        text = tf.mlir.experimental.run_pass_pipeline(text, DROP_CHECKS)
        notes += ("run-time checks of dynamic shapes were removed from the StableHLO",)
    return replace(model, format=Format.STABLEHLO, content=text.encode(), signatures=signatures, notes=notes)


def _import_graph(model: Model) -> tuple[str, tuple[Signature, ...]]:
    from tensorflow.core.framework.types_pb2 import DataType
    from tensorflow.python.pywrap_mlir import import_graphdef

    signature = model.signature()
    text = import_graphdef(
        graphdef.parse(model),
        "",
        False,
        input_names=[graphdef.node_name(spec.tensor) for spec in signature.inputs],
        input_data_types=[
            DataType.Name(tf.as_dtype(spec.dtype).as_datatype_enum) for spec in signature.inputs
        ],
        input_data_shapes=[_shape_flag(spec.shape) for spec in signature.inputs],
        output_names=[spec.tensor for spec in signature.outputs],
    )
    return text, (replace(signature, symbol="main"),)


def _shape_flag(shape: Shape) -> str:
    return "*" if shape is None else ",".join(str(size) if isinstance(size, int) else "?" for size in shape)


def _import_saved(model: Model) -> tuple[str, tuple[Signature, ...]]:
    keys = ",".join(signature.symbol for signature in model.signatures)
    with saved_model.folder(model) as path:
        text = tf.mlir.experimental.convert_saved_model_v1(
            str(path), keys, "serve", lift_variables=True, include_variables_in_initializers=False
        )
    return text, tuple(_in_function_order(signature, text) for signature in model.signatures)


def _in_function_order(signature: Signature, text: str) -> Signature:
    header = re.search(rf'func\.func @"?{re.escape(signature.symbol)}"?\((.*)', text)
    if header is None:
        raise ToolError(f"TensorFlow's importer dropped the signature {signature.symbol}")
    arguments, _, results = header[1].partition(") -> ")
    path = re.compile(r'tf_saved_model\.index_path = \["([^"]*)"\]')
    inputs = {spec.name: spec for spec in signature.inputs}
    outputs = {spec.name: spec for spec in signature.outputs}
    return replace(
        signature,
        inputs=tuple(inputs[name] for name in path.findall(arguments)),
        outputs=tuple(outputs[name] for name in path.findall(results)),
    )


def _by_xla(model: Model) -> Model:
    graph = model if model.format == Format.GRAPHDEF else saved_model.frozen(model)
    signature = graph.signature()
    function = graphdef.as_xla_function(graph)
    text = function.experimental_get_compiler_ir(*_specs(signature))(stage="stablehlo")
    # Names hold a counter and random ids, and equal models must give equal bytes.
    text = re.sub(r"module @\S+", "module", re.sub(r"_[0-9a-f]{32}", "", text), count=1)
    notes = (*model.notes, "lowered to StableHLO by XLA's bridge")
    signatures = (replace(signature, symbol="main"),)
    return replace(model, format=Format.STABLEHLO, content=text.encode(), signatures=signatures, notes=notes)


def _specs(signature: Signature) -> list[object]:
    return [tf.TensorSpec(graphdef.tensor_shape(spec), spec.dtype) for spec in signature.inputs]
