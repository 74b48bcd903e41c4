"""A TFLite model as operators. A node goes by the name of its first output.

A node's attributes are its builtin options in snake case.
"""

import copy
import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Constants, Graph, Node, Quantization, needed_for, read_from_outside
from opdiff.core.model import MAIN, Model
from opdiff.core.semantics import Quantized
from opdiff.core.tensors import Array, Tensors, as_array, as_dtype, dtype_name
from opdiff.formats.names import Format
from opdiff.formats.tflite import scales, tflite_model
from opdiff.formats.tflite.semantics import semantics
from opdiff.frameworks import lazy, threads

litert = lazy("ai_edge_litert.interpreter")
schema = lazy("ai_edge_litert.schema_py_generated")
_log = logging.getLogger(__name__)

# Each holds a copy of its node's weights and tensors.
KEPT_INTERPRETERS = 8


class TFLiteGraph(Graph):
    def __init__(self, model: Model, entry: str | None, *, reference: bool = True) -> None:
        """Without `reference`, nodes run on the optimized kernels, which are many times faster."""
        self._reference = reference
        self.format = Format.TFLITE
        self.signature = model.signature(entry)
        root, self._model = schema.Model.GetRootAs(model.read(), 0), tflite_model.parse(model)
        self._ops = tflite_model.operator_names(root)
        subgraph = self._model.subgraphs[tflite_model.subgraph_index(root, self.signature)]
        names = tflite_model.tensor_names(subgraph)
        self._tensors = dict(zip(names, subgraph.tensors, strict=True))
        self._subgraph, self._names = subgraph, names
        self._operators = {self._node(operator): operator for operator in subgraph.operators or ()}
        given = {names[index] for index in tflite_model.listed(subgraph.inputs)}
        given.update(name for node in self._operators for name in node.outputs)
        self.constants = Constants(
            {name: each for name, each in self._tensors.items() if name not in given}, self._decode
        )
        self.nodes = needed_for((spec.tensor for spec in self.signature.outputs), list(self._operators))
        for name in (name for node in self.nodes for name in node.outputs if name):
            if self._tensors[name].type in (schema.TensorType.RESOURCE, schema.TensorType.VARIANT):
                raise Unsupported(f"the graph holds a variable, a table or a tensor list ({name})")
        self._read_as: dict[str, Any] = {}
        self._interpreters: dict[Node, tuple[Any, Tensors]] = {}

    def quantization(self, name: str) -> Quantization | None:
        tensor = self._tensors.get(name)
        found = tensor and scales.parameters(self._model, self._subgraph, tensor)
        return found and Quantization(found[0].astype(np.float64), found[1].astype(np.int64))

    def read_as(self, name: str, other: Graph, other_name: str) -> None:
        if isinstance(other, TFLiteGraph):
            self._read_as[name] = other._tensors[other_name].quantization

    def _node(self, operator: Any) -> Node:
        op = self._ops[operator.opcodeIndex]
        inputs, outputs = (
            tuple("" if index < 0 else self._names[index] for index in tflite_model.listed(side))
            for side in (operator.inputs, operator.outputs)
        )
        attributes = {
            re.sub("([A-Z])", r"_\1", key).lower(): value.tolist() if isinstance(value, np.ndarray) else value
            for options in (operator.builtinOptions, operator.builtinOptions2)
            for key, value in (vars(options) if options else {}).items()
        }
        code = self._model.operatorCodes[operator.opcodeIndex]
        # A custom operator may call itself anything.
        custom = max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM
        quantized = (
            [bool(name) and scales.is_quantized(self._tensors[name]) for name in side]
            for side in (inputs, outputs)
        )
        meaning = semantics("CUSTOM" if custom else op, attributes, *quantized)
        if not meaning.quantized and self._quantizes_within(operator):
            meaning = replace(meaning, quantized=Quantized.OPERANDS | Quantized.ON_ARRIVAL)
        return Node(next(filter(None, outputs), op), op, inputs, outputs, attributes, meaning)

    def _quantizes_within(self, operator: Any) -> bool:
        called = tflite_model.called_subgraphs(operator)
        reached = {each for first in called for each in tflite_model.reached_subgraphs(self._model, first)}
        return any(
            scales.is_quantized(each) for at in reached for each in self._model.subgraphs[at].tensors or ()
        )

    def _decode(self, tensor: Any) -> Array:
        data, shape = self._model.buffers[tensor.buffer].data, tflite_model.listed(tensor.shape)
        dtype = as_dtype(tflite_model.dtype_of(tensor.type))
        if data is None or not len(data):
            return np.zeros(shape, dtype)
        raw = np.asarray(data, np.uint8)
        if dtype.kind == "O":
            count = int(raw[:4].view("<i4")[0])
            ends = raw[4 : 8 + 4 * count].view("<i4")
            return np.array([raw[ends[i] : ends[i + 1]].tobytes() for i in range(count)], object).reshape(
                shape
            )
        if raw.size != np.prod(shape) * dtype.itemsize:
            # Sparse and packed weights are only ever handed back as they are stored.
            return raw
        return raw.view(dtype).reshape(shape)

    def evaluate(self, node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
        # A float equivalent has such a cast wherever its model quantizes.
        if (
            node.op == "CAST"
            and len({self._tensors[name].type for name in (*node.inputs, *node.outputs)}) == 1
        ):
            return inputs
        values = {
            name: value for name, value in zip(node.inputs, inputs, strict=True) if name and value is not None
        }
        interpreter, built_for = self._interpreters.pop(node, (None, {}))
        if interpreter is None or not all(self._fits(name, values[name], built_for[name]) for name in values):
            part = self._part([node], values, [*filter(None, node.outputs)])
            if self._reference:
                scales.dequantize_blocks(part)
            content = tflite_model.serialize(part)
            reference = self._reference and not _may_abort_reference(node, values)
            interpreter, built_for = _interpreter(content, reference), values
        self._interpreters[node] = interpreter, built_for
        if len(self._interpreters) > KEPT_INTERPRETERS:
            del self._interpreters[next(iter(self._interpreters))]
        fed = [name for name in values if name not in self.constants]
        for detail, name in zip(interpreter.get_input_details(), fed, strict=True):
            interpreter.set_tensor(detail["index"], values[name])
        interpreter.invoke()
        results = (
            as_array(interpreter.get_tensor(each["index"])) for each in interpreter.get_output_details()
        )
        return [next(results) if name else None for name in node.outputs]

    def evaluate_wide(self, node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
        raise Unsupported("LiteRT's kernels have no float64")

    def _fits(self, name: str, value: Array, earlier: Array) -> bool:
        if value is earlier:  # As the weights are from one sample to the next.
            return True
        return value.shape == earlier.shape and (name not in self.constants or np.array_equal(value, earlier))

    def extract(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        *,
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Model:
        return tflite_model.from_bytes(tflite_model.serialize(self._part(nodes, values, outputs, frozen)))

    def _part(
        self, nodes: Sequence[Node], values: Tensors, outputs: Sequence[str], frozen: Collection[str] = ()
    ) -> Any:
        part = _Part(self._model)
        subgraph = part.model.subgraphs[0]
        outside = read_from_outside(nodes)
        fed = [name for name in outside if name not in self.constants and name not in frozen]
        replaced = {name: values[name] for name in outside if name not in fed and name in values}
        indices: dict[str, int] = {}

        def place(index: int) -> int:
            name = self._names[index]
            if index >= 0 and name not in indices:
                indices[name] = len(subgraph.tensors)
                tensor = part.tensor(self._tensors[name], replaced.get(name))
                tensor.name = name.encode()
                if name in fed:
                    tensor.quantization = self._read_as.get(name, tensor.quantization)
                if (
                    name in values
                    and tensor.sparsity is None
                    and dtype_name(values[name].dtype) == tflite_model.dtype_of(tensor.type)
                ):
                    tensor.shape, tensor.shapeSignature = list(values[name].shape), None
                subgraph.tensors.append(tensor)
                if scales.in_blocks(tensor):
                    tensor.quantization = copy.deepcopy(tensor.quantization)
                    details = tensor.quantization.details
                    details.scales, details.zeroPoints = place(details.scales), place(details.zeroPoints)
            return indices[name] if index >= 0 else -1

        for node in nodes:
            operator = part.operator(self._operators[node])
            for side in ("inputs", "outputs", "intermediates"):
                setattr(
                    operator, side, [place(index) for index in tflite_model.listed(getattr(operator, side))]
                )
            subgraph.operators.append(operator)
        subgraph.inputs = [indices[name] for name in fed]
        subgraph.outputs = [indices[name] for name in outputs]
        inputs, results = (
            [schema.TensorMapT(name.encode(), indices[name]) for name in side] for side in (fed, outputs)
        )
        part.model.signatureDefs = [
            schema.SignatureDefT(inputs=inputs, outputs=results, signatureKey=MAIN.encode())
        ]
        return part.model


class _Part:
    """A new model that takes copies of another's tensors and operators, with all that they refer to."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._codes: dict[int, int] = {}
        self.model = schema.ModelT(
            version=source.version,
            operatorCodes=[],
            subgraphs=[schema.SubGraphT(tensors=[], operators=[], name=MAIN.encode())],
            buffers=[schema.BufferT()],
        )

    def tensor(self, source: Any, value: Array | None = None) -> Any:
        tensor = copy.copy(source)
        data = self._source.buffers[source.buffer].data if value is None else _encode(value)
        tensor.buffer = 0
        if data is not None and len(data):
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.asarray(data, np.uint8)))
        return tensor

    def operator(self, source: Any) -> Any:
        operator = copy.copy(source)
        if source.opcodeIndex not in self._codes:
            self._codes[source.opcodeIndex] = len(self.model.operatorCodes)
            self.model.operatorCodes.append(self._source.operatorCodes[source.opcodeIndex])
        operator.opcodeIndex, operator.debugMetadataIndex = self._codes[source.opcodeIndex], -1
        operator.builtinOptions = self._options(source.builtinOptions)
        operator.builtinOptions2 = self._options(source.builtinOptions2)
        return operator

    def _options(self, source: Any) -> Any:
        options = copy.copy(source)
        for key, value in (vars(source) if source else {}).items():
            if key.endswith("SubgraphIndex"):
                setattr(options, key, self._subgraph(value))
            elif key.endswith("SubgraphIndices"):
                setattr(options, key, [self._subgraph(index) for index in value])
        return options

    def _subgraph(self, index: int) -> int:
        subgraph = copy.copy(self._source.subgraphs[index])
        subgraph.tensors = [self.tensor(each) for each in subgraph.tensors or ()]
        subgraph.operators = [self.operator(each) for each in subgraph.operators or ()]
        self.model.subgraphs.append(subgraph)
        return len(self.model.subgraphs) - 1


def _may_abort_reference(node: Node, values: Tensors) -> bool:
    """The 8-bit reference softmax aborts once its exponentials, each at most 1, add up to 512."""
    if node.op != "SOFTMAX":
        return False
    logits = values[node.inputs[0]]
    return logits.dtype.itemsize == 1 and logits.shape[-1] >= 512


def _interpreter(content: bytes, reference: bool) -> Any:
    def on(kernels: Any) -> Any:
        return litert.Interpreter(
            model_content=content, experimental_op_resolver_type=kernels, num_threads=threads()
        )

    interpreter = None
    try:
        interpreter = on(litert.OpResolverType.BUILTIN_REF) if reference else None
    except ValueError as error:
        # Some operators have one kernel only, which is not registered among the reference ones.
        _log.debug("no reference kernel: %s", error)
    interpreter = interpreter or on(litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    interpreter.allocate_tensors()
    return interpreter


def _encode(value: Array) -> Array:
    if value.dtype.kind != "O":
        return np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    ends = np.cumsum([4 * (value.size + 2), *map(len, value.flat)])
    return np.frombuffer(np.array([value.size, *ends], "<i4").tobytes() + b"".join(value.flat), np.uint8)
