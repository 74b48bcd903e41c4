"""TensorFlow's lowering to StableHLO."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from textwrap import dedent, indent

from opdiff.converters.diagnostics import mlir_diagnostic
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.model import Model, Shape, Signature
from opdiff.core.plugins import IN_PACK, Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef, saved_model, script
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

PIPELINE = "tf-lower-to-mlprogram-and-hlo"
# The pipeline's run-time checks that dynamic shapes broadcast, which IREE cannot compile.
DROP_CHECKS = "func.func(remove-shape-constraints),canonicalize,cse,canonicalize"
CHECKS = "shape.cstr_"
# A setting: lower the model frozen and at its first sample's shapes, since XLA reads no other dialect.
PLAIN = "plain"
# Where an argument or a result gives its key in the signature.
INDEX_PATH = re.compile(r'tf_saved_model\.index_path = \["([^"]*)"\]')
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

    def settings(self, target: Target) -> Mapping[str, str]:
        return {PLAIN: ""} if target.runtime == "tensorflow" else {}

    def calibrates(self, settings: Mapping[str, str]) -> bool:
        return PLAIN in settings

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        by_xla = [
            script.LOAD,
            script.FREEZE,
            """
            compiled = tf.function(frozen, jit_compile=True, autograph=False)
            text = compiled.experimental_get_compiler_ir(*specs)(stage="stablehlo")
            """,
        ]
        return [
            "import re",
            *script.as_saved_model(model),
            dedent(f"""
            mlir = tf.mlir.experimental
            try:
                imported = mlir.convert_saved_model_v1(
                    source, entry, "serve", lift_variables=True, include_variables_in_initializers=False
                )
                text = mlir.run_pass_pipeline(imported, {PIPELINE!r})
            except tf.errors.OpError:
                text = None
            if text and not re.search({LEFT_OVER.pattern!r}, text, re.MULTILINE):
                if {CHECKS!r} in text:
                    text = mlir.run_pass_pipeline(text, {DROP_CHECKS!r})
                symbol = '@"?' + re.escape(entry) + r'"?\\('
                text = re.sub(symbol, "@main(", text)
                def in_order(keys, header):
                    names = {{key: name for name, key in keys.items()}}
                    return {{names[key]: key for key in re.findall({INDEX_PATH.pattern!r}, header)}}
                fed, _, given = re.search("func.func " + symbol + "(.*)", imported)[1].partition(") -> ")
                inputs, outputs = in_order(inputs, fed), in_order(outputs, given)
            else:  # XLA's bridge lowers more operators.
            """)
            + "".join(indent(dedent(each).lstrip("\n"), " " * 4) for each in by_xla),
            "Path(result).write_text(text)",
        ]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        for signature in model.signatures:
            if any(spec.dtype == "string" for spec in (*signature.inputs, *signature.outputs)):
                raise Unsupported("StableHLO has no strings")
        if PLAIN in settings:
            model = _frozen_and_static(model, calibration)
        try:
            return _by_pipeline(model, located=IN_PACK in settings)
        except (ToolError, Unsupported) as error:
            inputs = model.signature().inputs
            static = all(spec.is_static for spec in inputs)
            if IN_PACK in settings or model.stateful or len(model.signatures) > 1 or not static:
                raise
            try:
                return _by_xla(model)
            except (tf.errors.OpError, ValueError):
                raise error from None


def _frozen_and_static(model: Model, samples: Sequence[Tensors]) -> Model:
    if model.stateful or len(model.signatures) > 1:
        raise Unsupported("XLA takes StableHLO with one entry point and no state")
    graph = model if model.format == Format.GRAPHDEF else saved_model.frozen(model)
    signature = graph.signature()
    inputs = tuple(replace(spec, shape=samples[0][spec.name].shape) for spec in signature.inputs)
    return replace(graph, signatures=(replace(signature, inputs=inputs),))


def _by_pipeline(model: Model, *, located: bool) -> Model:
    """If `located`, each operation keeps its node's name, which a compiler's errors then give."""
    try:
        is_graph = model.format == Format.GRAPHDEF
        text, signatures = _import_graph(model, located) if is_graph else _import_saved(model)
        text = tf.mlir.experimental.run_pass_pipeline(text, PIPELINE, located)
    except tf.errors.OpError as error:
        raise ToolError(mlir_diagnostic(error.message), error.message) from error
    if left := sorted({first or second for first, second in LEFT_OVER.findall(text)}):
        raise Unsupported(f"TensorFlow cannot lower {', '.join(left)} to StableHLO")
    notes = model.notes
    if CHECKS in text:
        text = tf.mlir.experimental.run_pass_pipeline(text, DROP_CHECKS)
        notes += ("run-time checks of dynamic shapes were removed from the StableHLO",)
    return replace(model, format=Format.STABLEHLO, content=text.encode(), signatures=signatures, notes=notes)


def _import_graph(model: Model, located: bool) -> tuple[str, tuple[Signature, ...]]:
    from tensorflow.core.framework.types_pb2 import DataType
    from tensorflow.python.pywrap_mlir import import_graphdef

    signature = model.signature()
    text = import_graphdef(
        graphdef.parse(model),
        "",
        located,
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
    inputs = {spec.name: spec for spec in signature.inputs}
    outputs = {spec.name: spec for spec in signature.outputs}
    return replace(
        signature,
        inputs=tuple(inputs[name] for name in INDEX_PATH.findall(arguments)),
        outputs=tuple(outputs[name] for name in INDEX_PATH.findall(results)),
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
