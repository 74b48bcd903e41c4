"""The `case` argument of ONNX suites."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from opdiff.core.model import Model, Shape
from opdiff.core.tensors import Array, DType, as_dtype
from opdiff.formats.names import Format
from opdiff.formats.nesting import flatten
from opdiff.formats.onnx import onnx_model
from opdiff.frameworks import lazy
from opdiff.suites.builder import GraphBuilder
from opdiff.suites.grid import Grid
from opdiff.suites.suite import Function, Suite, SuiteOptions, suite_decorator

onnx = lazy("onnx")

DEFAULT_OPSET = 21


class _Operators:
    def __init__(self, case: "OnnxCase") -> None:
        self._case = case

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return functools.partial(self._case.node, op)


class OnnxCase(GraphBuilder):
    """Its inputs, constants and nodes are tensor names. `case.op.Add(a, b)` is `case.node("Add", a, b)`."""

    def __init__(self, case_id: str, opset: int) -> None:
        super().__init__(case_id)
        self.opset = opset
        self.op = _Operators(self)
        self._graph = onnx.GraphProto(name="case")
        self._declared: dict[str, Any] = {}

    def node(self, op: str, /, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Adds a node and returns its output, or a tuple if it has several.

        An input that is None is omitted, and one that is no name becomes a constant. An attribute that is
        None is omitted, and one that is a dtype or an array is turned into ONNX's form.
        """
        if "domain" not in attributes and not onnx.defs.has(op):
            raise AttributeError(f"ONNX has no operator {op!r}")
        name = f"{op.lower()}_{len(self._graph.node)}"
        produced = [name] if outputs == 1 else [f"{name}_{at}" for at in range(outputs)]
        read = [
            "" if each is None else each if isinstance(each, str) else self.constant(each) for each in inputs
        ]
        while read and not read[-1]:
            read.pop()
        converted = {key: as_attribute(value) for key, value in attributes.items() if value is not None}
        if stray := [key for key in converted if "domain" not in converted and not _ever_has(op, key)]:
            raise AttributeError(f"{op} has no attribute {stray[0]!r} in any opset")
        self._graph.node.append(onnx.helper.make_node(op, read, produced, name, **converted))
        return produced[0] if outputs == 1 else tuple(produced)

    def declare(self, tensor: str, shape: Shape, dtype: Any = "float32") -> str:
        """States the shape and dtype of an output, for when ONNX cannot infer them."""
        self._declared[tensor] = onnx.helper.make_tensor_value_info(
            tensor, as_attribute(as_dtype(dtype)), shape
        )
        return tensor

    def _placeholder(self, name: str, shape: Shape, dtype: DType) -> str:
        self._graph.input.append(onnx.helper.make_tensor_value_info(name, as_attribute(dtype), shape))
        return name

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    def _model(self, returned: Any) -> Model:
        if isinstance(returned, onnx.ModelProto):
            return self._given_model(returned)
        for tensor in flatten(returned, "output").values():
            if not isinstance(tensor, str):
                raise TypeError(f"an ONNX suite's function must return tensor names, not {tensor!r}")
            produced = any(tensor in node.output for node in self._graph.node)
            taken = any(tensor == output.name for output in self._graph.output)
            self._graph.output.add(name=tensor if produced and not taken else self.node("Identity", tensor))
        for output in self._graph.output:
            output.MergeFrom(self._declared.get(output.name, onnx.ValueInfoProto()))
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        # Initializers that are not also inputs need IR version 4.
        version = max(onnx.helper.find_min_ir_version_for(opsets), 4)
        proto = onnx.helper.make_model(self._graph, opset_imports=opsets, ir_version=version)
        proto = onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        for node in proto.graph.node:
            if not any(attribute.HasField("g") for attribute in node.attribute):
                onnx.checker.check_node(node, _checker_context(version, self.opset))
        del proto.graph.value_info[:]
        return onnx_model.from_proto(proto)

    def _given_model(self, proto: Any) -> Model:
        model = onnx_model.from_proto(proto)
        wanted = [spec.name for spec in model.signature().inputs]
        if set(wanted) != set(self._inputs):
            raise ValueError(f"the model's inputs are {wanted}, but the case declares {list(self._inputs)}")
        return model


@functools.cache
def _ever_has(op: str, attribute: str) -> bool:
    """A name that no opset knows is a typo, which must not count as a rejection."""
    schema = onnx.defs.get_schema(op)
    while attribute not in schema.attributes and onnx.defs.has(op, schema.since_version - 1):
        schema = onnx.defs.get_schema(op, schema.since_version - 1)
    return attribute in schema.attributes or attribute == "doc_string"


@functools.cache
def _checker_context(ir_version: int, opset: int) -> Any:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = ir_version
    context.opset_imports = {"": opset}
    return context


def as_attribute(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return onnx.numpy_helper.from_array(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value))
    return value


def onnx_suite(
    *grids: Grid, opset: int = DEFAULT_OPSET, **options: Unpack[SuiteOptions]
) -> Callable[[Function], Suite]:
    """Makes a suite of a function that takes an `OnnxCase` and returns its outputs, or a whole model."""
    return suite_decorator(Format.ONNX, grids, options, opset=opset)
