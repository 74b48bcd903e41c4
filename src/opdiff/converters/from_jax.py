"""The three ways out of JAX: to StableHLO, to ONNX and to TensorFlow."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace

from opdiff.converters.by_position import ONNX_NAMES, from_onnx, require_real
from opdiff.converters.diagnostics import briefly
from opdiff.core import foreign
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.tensors import Tensors
from opdiff.formats.jax import script
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

jax, jax2onnx, jax2tf, tf = map(lazy, ("jax", "jax2onnx", "jax.experimental.jax2tf", "tensorflow"))
live = lazy("opdiff.formats.jax.live")


class _FromJax(Converter):
    sources = (Format.JAX,)
    declines = (
        r"Tracer\w+ConversionError|ConcretizationTypeError|NonConcreteBooleanIndexError",
        r"NotImplementedError|InconclusiveDimensionOperation",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bonly supports?\b",
    )


class JaxExport(_FromJax):
    packages = ("jax", "jaxlib")
    extra = "jax"
    preload = ("jax",)
    cost = 0.02
    produces = Format.STABLEHLO

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        export = "jax.export.export(jax.jit(function, keep_unused=True))(*example)"
        return [script.MAKE, f"Path(result).write_text({export}.mlir_module())"]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        with live.Flat(model) as function:
            text = jax.export.export(jax.jit(function, keep_unused=True))(*function.specs()).mlir_module()
        signatures = (replace(model.signature(), symbol="main"),)
        return Model(Format.STABLEHLO, without_locations(text).encode(), signatures, model.ops)


def without_locations(text: str) -> str:
    """They hold the whole stack, and so differ from run to run."""
    from jax._src.interpreters import mlir

    with mlir.make_ir_context():
        return str(mlir.ir.Module.parse(text).operation.get_asm(enable_debug_info=False))


class Jax2Onnx(_FromJax):
    packages = ("jax2onnx", "jax", "onnx")
    extra = "jax"
    preload = ("onnx",)
    cost = 0.1
    produces = Format.ONNX

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        convert = (
            "model = jax2onnx.to_onnx(function, example, enable_double_precision=jax.config.jax_enable_x64)"
        )
        return [script.MAKE, f"import jax2onnx\n{convert}", ONNX_NAMES]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        require_real(model)
        # It replaces functions of jax.numpy for good, which would change the reference in this process.
        converted: Model = foreign.shared("jax2onnx", sys.executable).call(_by_jax2onnx, model, sys.path)
        return converted


@briefly()
def _to_onnx(model: Model) -> Model:
    with live.Flat(model) as function:
        specs = [
            SimpleNamespace(shape=shape, dtype=spec.dtype)
            for shape, spec in zip(function.shapes(), function.specs(), strict=True)
        ]
        proto = jax2onnx.to_onnx(function, specs, enable_double_precision=function.body.x64)
    return from_onnx(replace(model, notes=()), proto)


def _by_jax2onnx(model: Model, path: list[str]) -> Model:
    sys.path[:] = path
    return _to_onnx(model)


class Jax2Tf(_FromJax):
    packages = ("jax", "jaxlib", "tensorflow")
    extra = "jax,tensorflow"
    preload = ("jax", "tensorflow")
    cost = 0.1
    produces = Format.GRAPHDEF

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        lines = """
            import tensorflow as tf
            from jax.experimental import jax2tf
            with tf.Graph().as_default() as graph:
                fed = [tf.compat.v1.placeholder(x.dtype, x.shape) for x in example]
                given = jax2tf.convert(function, with_gradient=False)(*fed)
            inputs = dict(zip(inputs, (each.name for each in fed)))
            outputs = dict(zip(outputs, (each.name for each in given)))
            Path(result).write_bytes(graph.as_graph_def().SerializeToString())
        """
        return [script.MAKE, lines]

    @briefly()
    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        own = model.signature()
        with live.Flat(model) as function, tf.Graph().as_default() as graph:
            shapes = [", ".join(map(str, each)) or None for each in function.shapes()]
            inputs = {
                spec.name: tf.compat.v1.placeholder(spec.dtype, graphdef.tensor_shape(spec), f"input_{at}")
                for at, spec in enumerate(own.inputs)
            }
            results = jax2tf.convert(function, polymorphic_shapes=shapes, with_gradient=False)(
                *inputs.values()
            )
        outputs = {spec.name: each for spec, each in zip(own.outputs, results, strict=True)}
        return replace(graphdef.from_graph(graph.as_graph_def(), inputs, outputs), ops=model.ops)
