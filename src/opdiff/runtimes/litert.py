"""LiteRT's interpreter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.model import Model, Signature
from opdiff.core.plugins import PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_array, as_dtype
from opdiff.formats.names import Format
from opdiff.formats.tflite import scales, tflite_model
from opdiff.formats.tflite.usage import CONVERSIONS, Operator, Usage, precisions
from opdiff.frameworks import lazy, threads
from opdiff.runtimes import float_interface
from opdiff.runtimes.float_interface import FloatInterface
from opdiff.runtimes.portable import PortableRuntime

interpreters = lazy("ai_edge_litert.interpreter")

RESOLVERS = {"reference": "BUILTIN_REF", "no-delegate": "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}
CONVERSION_OPTIONS = tuple(
    replace(option, converts_to=Format.TFLITE)
    for option in (
        Option("float16", "store weights as float16", group="quantization"),
        Option("dynamic-range", "store weights as int8", group="quantization"),
        Option("int8", "quantize weights and activations to int8", group="quantization"),
        Option("int16x8", "quantize activations to int16 and weights to int8", group="quantization"),
        Option("io", "with int8 or int16x8, the type of the model's inputs and outputs", "int8|uint8|int16"),
        Option("flex", "let the converter keep TensorFlow operators that have no builtin"),
        Option("custom-ops", "let the converter emit unknown operators as custom ones"),
        Option("dynamic-update-slice", "let the converter emit DYNAMIC_UPDATE_SLICE"),
        Option("low-bit-qat", "let the converter turn narrow fake quantization into 4-bit weights"),
        Option("unfold-batchmatmul", "let the converter split a batch matmul into fully connected layers"),
    )
)


class LiteRT(PortableRuntime):
    packages = ("ai-edge-litert",)
    extra = "litert"
    preload = ("ai_edge_litert.interpreter", "ai_edge_litert.schema_py_generated")
    default_rank = 1
    cost = 0.002
    formats = (Format.TFLITE,)
    several_entries = True
    keeps_state = True
    options = (
        Option("no-delegate", "run the optimized kernels without XNNPACK", group="kernels"),
        Option("reference", "run the reference kernels", group="kernels"),
        *CONVERSION_OPTIONS,
        PYTHON,
    )
    declines = (
        r"Encountered unresolved custom op",
        r"Didn't find op for builtin opcode",
        r"(?i)\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|does(n't| not) support",
        r"(?i)\bonly supports?\b|\bonly\b[^.\n]*\b(is|are) (currently )?supported|\bsupports? only\b",
    )

    def open(self, model: Model, target: Target) -> Session:
        session = _Session(model, target)
        return FloatInterface(session, model, session.usage)

    def script(self, model: Model, target: Target) -> Lines:
        lines = f"""
            from ai_edge_litert.interpreter import Interpreter, OpResolverType
            kernels = OpResolverType.{_resolver(target)}
            interpreter = Interpreter(source, num_threads={threads()}, experimental_op_resolver_type=kernels)
            ports = interpreter.get_input_details() + interpreter.get_output_details()
            ports = {{each["name"]: each for each in ports}}
            for name, tensor in inputs.items():
                if tuple(ports[tensor]["shape"]) != arrays[name].shape:
                    interpreter.resize_tensor_input(ports[tensor]["index"], arrays[name].shape)
            interpreter.allocate_tensors()
            for name, tensor in inputs.items():
                interpreter.set_tensor(ports[tensor]["index"], arrays[name])
            interpreter.invoke()
            ports = {{each["name"]: each for each in interpreter.get_output_details()}}
            def read(port):
                if 0 in port["shape"]:
                    return np.empty(port["shape"], port["dtype"])
                return interpreter.get_tensor(port["index"])
            results = {{name: read(ports[tensor]) for name, tensor in outputs.items()}}
        """
        return float_interface.around([lines], model, target)

    def unoptimized(self, target: Target) -> Target | None:
        return None if RESOLVERS.keys() & target.options.keys() else target.with_option("no-delegate")


def _resolver(target: Target) -> str:
    return next((RESOLVERS[name] for name in RESOLVERS if name in target.options), "BUILTIN")


class _Session(Session):
    """Uses the interpreter's native wrapper, since only that reaches every subgraph by tensor index."""

    def __init__(self, model: Model, target: Target) -> None:
        self.model = model
        self.target = target
        self.usage = Usage(model)
        self.content, self.dequantized = model.read(), False
        if "reference" in target.options and self.usage.has_blocks():
            parsed = tflite_model.parse(model)
            self.dequantized = scales.dequantize_blocks(parsed)
            self.content = tflite_model.serialize(parsed)
        self.interpreter = self._started()
        self.delegated: set[int] | None = None
        # A dynamic dimension starts as 1, a size for which the model need not be valid.
        if all(spec.is_static for signature in model.signatures for spec in signature.inputs):
            self.interpreter.allocate_tensors()

    def _started(self) -> Any:
        return interpreters.Interpreter(
            model_content=self.content,
            num_threads=threads(),
            experimental_op_resolver_type=interpreters.OpResolverType[_resolver(self.target)],
        )

    @property
    def native(self) -> Any:
        # The interpreter takes a lasting reference to this for a view of its memory, and refuses to run.
        return self.interpreter._interpreter

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        signature = self.model.signature(entry)
        subgraph = self.usage.subgraph(signature)
        if not self.model.stateful and subgraph != 0 and any("SEQUENCE" in op for op in self.model.ops):
            # Only the first subgraph's variable tensors can be reset.
            self.interpreter = self._started()
        indices = self.usage.tensor_indices(subgraph)
        fed = {indices[spec.tensor]: inputs[spec.name] for spec in signature.inputs}
        for index, array in fed.items():
            if tuple(self.native.TensorSize(index, subgraph)) != array.shape:
                self.native.ResizeInputTensor(index, np.array(array.shape, np.int32), False, subgraph)
        self.native.AllocateTensors(subgraph)
        if not self.model.stateful and subgraph == 0:
            # As LiteRT's guide tells the users of a fused RNN to.
            self.interpreter.reset_all_variables()
        for index, array in fed.items():
            self.native.SetTensor(index, np.array(array, order="C"), subgraph)
        self.native.Invoke(subgraph)
        return {spec.name: self._output(indices[spec.tensor], subgraph) for spec in signature.outputs}

    def _output(self, index: int, subgraph: int) -> Array:
        shape = tuple(self.native.TensorSize(index, subgraph))
        if 0 in shape:  # It has no memory, which the wrapper takes for an error.
            return np.empty(shape, as_dtype(self.native.TensorType(index, subgraph)))
        value = self.native.GetTensor(index, subgraph)
        return np.array(value, object) if isinstance(value, bytes) else as_array(value)

    def facts(self, signature: Signature) -> Mapping[str, str]:
        outermost = self.usage.reaching(signature)
        operators = list(self.usage.with_nested(outermost))
        facts = {"builtins": _listed(operators), "delegate": self._delegate(signature, outermost)}
        if "reference" in self.target.options:
            facts["kernels"] = "reference"
        if self.dequantized:
            facts["fallback"] = "blockwise weights were dequantized, since no reference kernel takes them"
        computing = [each for each in operators if each.name not in CONVERSIONS]
        if precision := ", ".join(precisions(operators)):
            facts["precision"] = precision
        if self.target.quantized_mode or any(each.quantized for each in operators):
            in_float = [each for each in computing if each.floats and not each.quantized]
            facts["float_ops"] = _listed(in_float)
        return facts

    def _delegate(self, signature: Signature, operators: list[Operator]) -> str:
        if RESOLVERS.keys() & self.target.options.keys():
            return "none"
        if self.usage.subgraph(signature) != 0:
            # The interpreter lists the nodes of its first subgraph only.
            return "XNNPACK where it applies"
        if self.delegated is None:
            nodes = [
                each for each in range(self.native.NumNodes()) if self.native.NodeName(each) == "DELEGATE"
            ]
            self.delegated = {int(index) for node in nodes for index in self.native.NodeOutputs(node)}
        return "XNNPACK" if any(self.delegated.intersection(each.outputs) for each in operators) else "none"


def _listed(operators: list[Operator]) -> str:
    return ", ".join(sorted({operator.name for operator in operators}))
