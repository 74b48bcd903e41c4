"""TensorFlow's converter to TFLite."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from opdiff.converters.diagnostics import mlir_diagnostic
from opdiff.core.errors import ToolError
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef, saved_model, script
from opdiff.formats.tflite import tflite_model
from opdiff.formats.tflite.usage import Usage, precisions
from opdiff.frameworks import lazy

tf = lazy("tensorflow")
lite = lazy("tensorflow.lite.python.lite")

CALIBRATED_MODES = ("int8", "int16x8")
# What each mode leaves in a model, as `precisions` names it.
MARKS = {"float16": "float16 weights", "dynamic-range": "int8 weights", "int8": "int8", "int16x8": "int16x8"}
# The converter's attribute for each option that only switches something on.
SWITCHES = {
    "custom-ops": "allow_custom_ops",
    "dynamic-update-slice": "_experimental_enable_dynamic_update_slice",
    "low-bit-qat": "_experimental_low_bit_qat",
    "unfold-batchmatmul": "unfold_batchmatmul",
}


class TFLiteConverter(Converter):
    packages = ("tensorflow", "ai-edge-litert")
    own_packages = ("tensorflow",)
    extra = "tensorflow,litert"
    preload = ("tensorflow", "ai_edge_litert.schema_py_generated")
    cost = 0.04
    sources = (Format.GRAPHDEF, Format.SAVED_MODEL)
    produces = Format.TFLITE
    several_entries = True
    keeps_state = True
    packs = True
    largest_pack = 64
    declines = (
        r"is neither a custom op nor a flex op|ERROR_NEEDS_(FLEX|CUSTOM)_OPS",
        r"failed to legalize operation|Failed to functionalize Control Flow V1|Found Control Flow V1",
        r"is not part of the vhlo support yet",
        r"(?i)\bnot (yet |currently )?supported|\bunsupported\b|does(n't| not) support",
    )

    def settings(self, target: Target) -> Mapping[str, str]:
        chosen = {name: "" for name in ("flex", *SWITCHES) if name in target.options}
        if target.quantized_mode:
            chosen["mode"] = target.quantized_mode
        if target.quantized_mode in CALIBRATED_MODES and "io" in target.options:
            chosen["io"] = target.options["io"]
        return chosen

    def ignored(self, target: Target) -> Mapping[str, str]:
        unused = "io" in target.options and "io" not in self.settings(target)
        return {"io": f"it needs {' or '.join(CALIBRATED_MODES)}"} if unused else {}

    def lacking(self, model: Model, signature: Signature, target: Target) -> Mapping[str, str]:
        ready = "the model is TFLite already"
        lacking = {name: ready for name in ("flex", *SWITCHES) if name in target.options}
        mode, io = target.quantized_mode, target.options.get("io")
        if not (mode or io):
            return lacking
        usage = Usage(model)
        kinds = precisions(usage.with_nested(usage.reaching(signature)))
        # The converter, too, leaves a model as it is if that computes with plain integers only.
        if mode and kinds and MARKS[mode] not in kinds:
            lacking[mode] = f"{ready}, and computes in {', '.join(kinds)}"
        if io and kinds and io not in {how.dtype for how in usage.quantized_interface(signature).values()}:
            lacking["io"] = f"{ready}, and has no input or output quantized to {io}"
        return lacking

    def calibrates(self, settings: Mapping[str, str]) -> bool:
        return settings.get("mode") in CALIBRATED_MODES

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        samples = "[{inputs[name]: x for name, x in sample.items()} for sample in calibration()]"
        return [
            *script.as_saved_model(model),
            "converter = tf.lite.TFLiteConverter.from_saved_model(source, [entry])",
            *(f"converter.{name} = {_spelled(value)}" for name, value in _attributes(settings).items()),
            f"converter.representative_dataset = lambda: {samples}" if self.calibrates(settings) else "",
            """
            Path(result).write_bytes(converter.convert())
            # Its tensors have other names than the signature's keys.
            from ai_edge_litert.schema_py_generated import ModelT
            model = ModelT.InitFromPackedBuf(Path(result).read_bytes(), 0)
            signature, tensors = model.signatureDefs[0], model.subgraphs[0].tensors
            def renamed(keys, ports):
                names = {port.name.decode(): tensors[port.tensorIndex].name.decode() for port in ports or ()}
                return {name: names[key] for name, key in keys.items() if key in names}
            inputs, outputs = renamed(inputs, signature.inputs), renamed(outputs, signature.outputs)
            """,
        ]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        from tensorflow.lite.python.convert_phase import ConverterError

        dtypes = {spec.dtype for spec in model.signature().inputs}
        if model.format == Format.GRAPHDEF and "bfloat16" in dtypes:
            # Only the way in for graphs lacks this type.
            model = saved_model.from_graphdef(model)
        convert = _convert_graph if model.format == Format.GRAPHDEF else _convert_saved_model
        try:
            converted = tflite_model.from_bytes(bytes(convert(model, settings, calibration)))
        except ConverterError as error:
            raise ToolError(mlir_diagnostic(str(error)), str(error)) from error
        signatures = tuple(_carried_over(signature, converted) for signature in model.signatures)
        # A fused LSTM keeps its state in the flatbuffer, though the source starts afresh on each call.
        return replace(converted, signatures=signatures, stateful=model.stateful, notes=model.notes)


def _convert_graph(model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Any:
    """The step that `from_concrete_functions` ends with. A SavedModel in between would double the cost."""
    from tensorflow.core.framework.graph_debug_info_pb2 import GraphDebugInfo

    graph_def, signature = graphdef.parse(model), model.signature()
    dtypes = {node.name: node.attr["dtype"].type for node in graph_def.node if node.op == "Placeholder"}
    inputs = [
        tf.TensorSpec(graphdef.tensor_shape(spec), dtypes[graphdef.node_name(spec.tensor)], spec.tensor)
        for spec in signature.inputs
    ]
    outputs = [SimpleNamespace(name=spec.tensor) for spec in signature.outputs]
    converter = lite.TFLiteFrozenGraphConverterV2([], SimpleNamespace(graph_debug_info=GraphDebugInfo()))
    samples = [list(sample.values()) for sample in _fitting(signature, calibration)]
    _configure(converter, settings, samples)
    return lite.TFLiteConverterBaseV2.convert(converter, graph_def, inputs, outputs)


def _convert_saved_model(model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Any:
    keys = [signature.symbol for signature in model.signatures]
    samples = [(each.symbol, sample) for each in model.signatures for sample in _fitting(each, calibration)]
    with saved_model.folder(model) as path:
        # `from_saved_model` loads the model once more, and keeps only one signature of a Keras export.
        converter = lite.TFLiteSavedModelConverterV2(str(path), {"serve"}, keys)
        if not converter.saved_model_dir:
            converter = tf.lite.TFLiteConverter.from_saved_model(str(path), signature_keys=keys)
        _configure(converter, settings, samples)
        return converter.convert()


def _fitting(signature: Signature, calibration: Sequence[Tensors]) -> Iterator[dict[str, Any]]:
    first: list[int] | None = None
    for sample in calibration:
        if all(spec.name in sample and _fits(sample[spec.name], spec) for spec in signature.inputs):
            arrays = {spec.name: np.array(sample[spec.name], order="C") for spec in signature.inputs}
            ranks = [array.ndim for array in arrays.values()]
            # The calibrator keeps the ranks of its first sample.
            first = first or ranks
            if ranks == first:
                yield arrays


def _fits(array: Any, spec: TensorSpec) -> bool:
    same_type = array.dtype == tf.as_dtype(spec.dtype).as_numpy_dtype
    return bool(same_type and graphdef.tensor_shape(spec).is_compatible_with(array.shape))


class _InTensorFlow(str):
    """The dotted name of something in `tf`, which a script can spell."""


def _attributes(settings: Mapping[str, str]) -> dict[str, Any]:
    """What these settings set on the converter, by dotted name."""
    mode = settings.get("mode")
    # With the plain builtins allowed, an operator that cannot be quantized stays in float.
    allowed = ["TFLITE_BUILTINS"]
    if mode == "int16x8":
        allowed.append("EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8")
    if "flex" in settings:
        allowed.append("SELECT_TF_OPS")
    attributes: dict[str, Any] = {
        "target_spec.supported_ops": [_InTensorFlow(f"lite.OpsSet.{name}") for name in allowed],
        "exclude_conversion_metadata": True,
        **{name: True for option, name in SWITCHES.items() if option in settings},
    }
    if mode:
        attributes["optimizations"] = [_InTensorFlow("lite.Optimize.DEFAULT")]
    if mode == "float16":
        attributes["target_spec.supported_types"] = [_InTensorFlow("float16")]
    if "io" in settings:
        dtype = _InTensorFlow(np.dtype(settings["io"]).name)
        attributes |= {"inference_input_type": dtype, "inference_output_type": dtype}
    return attributes


def _resolved(value: Any) -> Any:
    if isinstance(value, list):
        return [_resolved(each) for each in value]
    return attrgetter(value)(tf) if isinstance(value, _InTensorFlow) else value


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    return f"tf.{value}" if isinstance(value, _InTensorFlow) else repr(value)


def _configure(converter: Any, settings: Mapping[str, str], samples: Sequence[Any]) -> None:
    for dotted, value in _attributes(settings).items():
        owner, _, name = dotted.rpartition(".")
        setattr(getattr(converter, owner) if owner else converter, name, _resolved(value))
    if settings.get("mode") in CALIBRATED_MODES:
        converter.representative_dataset = lambda: iter(samples)


def _carried_over(signature: Signature, converted: Model) -> Signature:
    """The source's signature with the tensors of the converted model, less any that it dropped."""
    if signature.symbol:
        new = next(each for each in converted.signatures if each.symbol == signature.symbol)
    else:
        new = converted.signature()

    def matched(specs: Sequence[TensorSpec], found: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        if signature.symbol:
            tensors = {each.name: each.tensor for each in found}
        elif len(specs) == len(found):
            tensors = {spec.name: each.tensor for spec, each in zip(specs, found, strict=True)}
        else:
            kept = {each.tensor for each in found}
            tensors = {spec.name: name for spec in specs if (name := graphdef.node_name(spec.tensor)) in kept}
        return tuple(replace(spec, tensor=tensors[spec.name]) for spec in specs if spec.name in tensors)

    inputs, outputs = matched(signature.inputs, new.inputs), matched(signature.outputs, new.outputs)
    return Signature(signature.name, inputs, outputs, new.symbol)
