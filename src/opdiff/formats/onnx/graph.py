"""An ONNX model as operators. A node without a name goes by its first output."""

import graphlib
import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from opdiff.core.graph import (
    SMALL,
    Constants,
    Graph,
    LeafRows,
    Node,
    Slots,
    Unrolled,
    needed_for,
    read_from_outside,
)
from opdiff.core.model import Model
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, DType, Tensors
from opdiff.formats.fusing import Fusing
from opdiff.formats.names import Format
from opdiff.formats.onnx import external_data, onnx_model, unrolling
from opdiff.formats.onnx.functions import captured, domain_of, inline, opsets_of
from opdiff.formats.onnx.kernels import Context, Kernel
from opdiff.formats.onnx.leaf_rows import leaf_rows
from opdiff.formats.onnx.semantics import Vocabulary
from opdiff.formats.onnx.values import from_native, to_native, value_info

# The attributes that list what an encoder or a vectorizer knows.
KEYS = re.compile(r"(keys|cats|pool)_\w+|classes_strings")
CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32}
# Before this version of the format, every initializer had to be an input too.
FREE_INITIALIZERS_IR_VERSION = 4


class OnnxGraph(Graph):
    """Without `fallback`, every node runs on onnx.reference, and a function's call stays one node."""

    casts_edges = True

    def __init__(self, model: Model, *, fallback: bool = True) -> None:
        self.format = Format.ONNX
        self.signature = model.signature()
        self._model = onnx_model.outline(model)
        if fallback:
            inline(self._model)
        self._context = Context({"": 1, **opsets_of(self._model)}, list(self._model.functions), fallback)
        self.opset = self._context.opsets[""]
        self._kernels: dict[Node, Kernel] = {}
        self._sequences = {spec.tensor for spec in self.signature.inputs if spec.kind == "sequence"}
        graph = self._model.graph
        stored = {each.name: each for each in graph.initializer}
        stored.update({each.values.name: each for each in graph.sparse_initializer})
        self._protos = _nodes_of(self._model, stored)
        self._unrolled: dict[tuple[Node, int], Unrolled] = {}
        for spec in self.signature.inputs:
            stored.pop(spec.tensor, None)
        self.constants = Constants(stored, _decode)
        self.nodes = needed_for((spec.tensor for spec in self.signature.outputs), self._in_order())

    def _in_order(self) -> list[Node]:
        """The standard asks for sorted nodes, but runtimes take any order, and so tools write any."""
        producers = {name: node for node in self._protos for name in node.outputs if name}
        known = {"", *self.constants, *(spec.tensor for spec in self.signature.inputs)}
        read = [name for node in self._protos for name in node.inputs]
        for name in (*read, *(spec.tensor for spec in self.signature.outputs)):
            if name not in known and name not in producers:
                raise ValueError(f"nothing in the model makes the tensor {name!r}")
        for node in self._protos:
            if not known.issuperset(node.inputs):
                before = {
                    each: [producers[name] for name in each.inputs if name in producers]
                    for each in self._protos
                }
                return list(graphlib.TopologicalSorter(before).static_order())
            known.update(node.outputs)
        return list(self._protos)

    def unrolled(self, node: Node, inputs: Slots) -> Unrolled | None:
        if not self._context.fallback:
            return None
        taken = unrolling.course(self._protos[node], self._natives(node, inputs), self._context)
        if taken is not None and (node, taken) not in self._unrolled:
            written = unrolling.written_out(self._protos[node], taken, self.opset)
            part = self._model_of([])
            part.graph.node.extend(written.nodes)
            part.functions.extend(self._model.functions)
            inline(part)
            stored: dict[str, Any] = {}
            protos = _nodes_of(part, stored)
            context = replace(self._context, opsets={**self._context.opsets, **opsets_of(part)})
            self._protos.update(protos)
            self._kernels.update({each: Kernel(proto, context) for each, proto in protos.items()})
            self._unrolled[node, taken] = Unrolled(
                list(protos), Constants(stored, _decode), written.conditions, frozenset(written.carried)
            )
        return None if taken is None else self._unrolled[node, taken]

    def _natives(self, node: Node, inputs: Slots) -> list[Any]:
        return [
            to_native(value, name in self._sequences) for name, value in zip(node.inputs, inputs, strict=True)
        ]

    def stood_in(self, node: Node) -> Collection[str]:
        return self._kernels[node].stood_in() if node in self._kernels else ()

    def _kernel(self, node: Node) -> Kernel:
        if node not in self._kernels:
            self._kernels[node] = Kernel(self._protos[node], self._context)
        return self._kernels[node]

    def spelled(self, node: Node) -> str | None:
        proto = self._protos[node]
        if domain_of(proto) or not onnx.defs.has(proto.op_type) or None in node.attributes.values():
            return None
        outputs = len([name for name in node.outputs if name])
        named = {**node.attributes, **({"outputs": outputs} if outputs > 1 else {})}
        if not all(name.isidentifier() for name in named):
            return None
        operands = (f"_{at}" if name else "None" for at, name in enumerate(node.inputs))
        keywords = (f"{key}={each!r}" for key, each in named.items())
        return f"op.{proto.op_type}({', '.join([*operands, *keywords])})"

    def fingerprint(self, node: Node) -> Hashable:
        proto = self._protos[node]
        if node.semantics.function is Function.CONTROL_FLOW or self._model.functions:
            return None
        attributes = frozenset(each.SerializeToString() for each in proto.attribute)
        version = self._context.opsets.get(proto.domain)
        return proto.domain, version, proto.op_type, attributes, tuple(map(bool, node.outputs))

    def categories(self, node: Node) -> Array | None:
        if node.semantics.function is not Function.CATEGORY and node.op != "TfIdfVectorizer":
            return None
        attributes = self._kernel(node).operation.attributes
        lists = [np.ravel(value) for name, value in attributes.items() if KEYS.fullmatch(name)]
        keys = [key.encode() if isinstance(key, str) else key for each in lists for key in each.tolist()]
        return np.array(keys, object)

    def leaf_rows(self, node: Node, features: int) -> LeafRows | None:
        return leaf_rows(self._kernel(node).operation, features)

    def evaluate(self, node: Node, inputs: Sequence[Array | None]) -> Sequence[Array | None]:
        results = self._kernel(node).run(self._natives(node, inputs))
        self._sequences.update(name for name, result in results.items() if isinstance(result, list))
        return [from_native(results[name]) if name else None for name in node.outputs]

    def cast_edges(self, part: Model, dtypes: Mapping[str, DType]) -> Model:
        return onnx_model.with_casts(part, dtypes)

    def extract(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        *,
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Model:
        part = self._model_of(nodes)
        for name in read_from_outside(nodes):
            if name in self.constants or name in frozen:
                value = values[name] if name in values else self.constants[name]
                part.graph.initializer.append(numpy_helper.from_array(value, name))
            else:
                part.graph.input.append(self._describe(name, values, dynamic))
        part.graph.output.extend(self._describe(name, values, dynamic) for name in outputs)
        if any(name not in values for name in outputs):
            part = onnx.shape_inference.infer_shapes(part)
        return onnx_model.from_proto(part)

    def _model_of(self, nodes: Sequence[Node]) -> onnx.ModelProto:
        """These nodes with the functions that they call, and as yet no tensors."""
        part = onnx.ModelProto(
            ir_version=max(self._model.ir_version, FREE_INITIALIZERS_IR_VERSION),
            opset_import=self._model.opset_import,
            graph=onnx.GraphProto(name="part", node=[self._protos[node] for node in nodes]),
        )
        while self._model.functions:
            called = {(node.domain, node.op_type) for node in onnx_model.all_nodes(part)}
            functions = [each for each in self._model.functions if (each.domain, each.name) in called]
            if len(functions) == len(part.functions):
                break
            del part.functions[:]
            part.functions.extend(functions)
        return part

    def _describe(self, name: str, values: Tensors, dynamic: bool) -> onnx.ValueInfoProto:
        if any(spec.keys and spec.tensor == name for spec in self.signature.outputs):
            declared_maps = {each.name: each.type for each in self._model.graph.output}
            return onnx.ValueInfoProto(name=name, type=declared_maps[name])
        native = to_native(values.get(name), name in self._sequences)
        if native is None:
            return onnx.ValueInfoProto(name=name, type=self._types.get(name))
        shape: list[int | str | None] = list(values[name].shape)
        declared = self._types[name].tensor_type.shape.dim if dynamic and name in self._types else ()
        if len(declared) == len(shape):
            for axis, size in enumerate(declared):
                # A 1 that inference merely failed to find may be one that the model counts on to broadcast.
                unsure = shape[axis] == 1 and size.dim_param not in self._input_dimensions
                if (not size.HasField("dim_value") or size.dim_value < 0) and not unsure:
                    shape[axis] = size.dim_param or None
        return value_info(name, native, shape)

    @cached_property
    def _input_dimensions(self) -> set[str]:
        inputs = (self._types[spec.tensor] for spec in self.signature.inputs)
        return {size.dim_param for each in inputs for size in each.tensor_type.shape.dim}

    @cached_property
    def _types(self) -> dict[str, onnx.TypeProto]:
        """Inferred on a copy without the weights."""
        outline = self._model_of(self.nodes)
        graph = outline.graph
        large = {each.name: each for each in self._model.graph.initializer if math.prod(each.dims) > SMALL}
        graph.input.extend(each for each in self._model.graph.input if each.name not in self.constants)
        for name in read_from_outside(self.nodes):
            if name not in self.constants:
                continue
            stored = large.get(name)
            if stored is not None:
                graph.input.append(onnx.helper.make_tensor_value_info(name, stored.data_type, stored.dims))
            else:
                graph.initializer.append(numpy_helper.from_array(self.constants[name], name))
        graph = onnx.shape_inference.infer_shapes(outline, data_prop=True).graph
        return {each.name: each.type for each in (*graph.input, *graph.value_info)}


def functions(model: Model) -> frozenset[Function]:
    proto = onnx_model.outline(model)
    vocabulary = Vocabulary(proto)
    return frozenset(
        vocabulary.semantics(node, _attributes(node)).function for node in onnx_model.all_nodes(proto)
    )


def _nodes_of(model: onnx.ModelProto, stored: dict[str, Any]) -> dict[Node, onnx.NodeProto]:
    """Those that only hold a constant go into `stored` instead."""
    protos = {}
    names: set[str] = set()
    vocabulary, fusing = Vocabulary(model), Fusing()
    for proto in model.graph.node:
        if proto.op_type == "Constant" and not proto.domain and len(proto.attribute) == 1:
            stored[proto.output[0]] = proto.attribute[0]
            continue
        name = proto.name if proto.name and proto.name not in names else next(filter(None, proto.output), "")
        names.add(name)
        inputs = (*proto.input, *captured(proto))
        attributes = _attributes(proto)
        semantics = fusing.in_turn(proto.input, proto.output, vocabulary.semantics(proto, attributes))
        protos[Node(name, proto.op_type, inputs, tuple(proto.output), attributes, semantics)] = proto
    return protos


def _attributes(proto: onnx.NodeProto) -> dict[str, Any]:
    """Without those that a function's body takes from its caller."""
    own = (each for each in proto.attribute if not each.ref_attr_name)
    return {each.name: _plain(onnx.helper.get_attribute_value(each)) for each in own}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | float) else None


def _decode(stored: Any) -> Array:
    if isinstance(stored, onnx.TensorProto):
        return external_data.array(stored)
    if isinstance(stored, onnx.SparseTensorProto):
        entries, indices = _decode(stored.values), _decode(stored.indices)
        dense = np.zeros(stored.dims, entries.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = (
            entries
        )
        return dense
    value = onnx.helper.get_attribute_value(stored)
    if stored.name in ("value", "sparse_value"):
        return _decode(value)
    return np.array(value, object if "string" in stored.name else CONSTANT_TYPES.get(stored.name, np.int64))
