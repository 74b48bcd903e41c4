"""OpenVINO IR as operators. Nothing else implements them, so each is compiled alone for the CPU."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opdiff.core.graph import Constants, Graph, Node, Slots, needed_for, read_from_outside
from opdiff.core.model import Model
from opdiff.core.tensors import DType, Tensors
from opdiff.formats.names import Format
from opdiff.formats.openvino import ir_model
from opdiff.formats.openvino.semantics import OPERATORS
from opdiff.formats.openvino.values import ELEMENT_TYPES, to_array, to_tensor
from opdiff.formats.operator_table import Use
from opdiff.frameworks import lazy, threads

ov = lazy("openvino")
opset = lazy("openvino.opset13")


class IrGraph(Graph):
    casts_edges = True

    def __init__(self, model: Model) -> None:
        self.format = Format.OPENVINO_IR
        self.signature = model.signature()
        self._network = ir_model.parse(model)
        self._ops: dict[Node, Any] = {}
        self._ports: dict[str, Any] = {}
        stored, names = {}, set()
        for op in (each for each in self._network.get_ordered_ops() if each.get_type_name() != "Result"):
            kind, outputs = op.get_type_name(), tuple(port.get_any_name() for port in op.outputs())
            self._ports.update(zip(outputs, op.outputs(), strict=True))
            if kind == "Constant":
                stored[outputs[0]] = op
            elif kind != "Parameter":
                name = outputs[0] if op.friendly_name in names else op.friendly_name
                names.add(name)
                inputs = tuple(port.get_any_name() for port in op.input_values())
                self._ops[Node(name, kind, inputs, outputs, {}, OPERATORS.semantics(kind, Use()))] = op
        # Cutting infers the shapes anew.
        self._declared = {
            name: ov.PartialShape(port.get_partial_shape()) for name, port in self._ports.items()
        }
        self.constants = Constants(stored, lambda op: to_array(op.get_tensor_view()))
        self.nodes = needed_for((spec.tensor for spec in self.signature.outputs), list(self._ops))

    def evaluate(self, node: Node, inputs: Slots) -> Slots:
        values = {name: value for name, value in zip(node.inputs, inputs, strict=True) if value is not None}
        part = self._network_of([node], values, node.outputs)
        config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads()}
        request = ir_model.core().compile_model(part, "CPU", config).create_infer_request()
        for at, port in enumerate(part.inputs):
            request.set_input_tensor(at, to_tensor(values[port.get_any_name()]))
        request.start_async()
        request.wait()
        return [to_array(request.get_output_tensor(at)) for at in range(len(node.outputs))]

    def extract(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        *,
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Model:
        return ir_model.from_network(self._network_of(nodes, values, outputs, frozen, dynamic))

    def cast_edges(self, part: Model, dtypes: Mapping[str, DType]) -> Model:
        steps = ov.preprocess.PrePostProcessor(ir_model.parse(part))
        for side, specs in ((steps.input, part.signature().inputs), (steps.output, part.signature().outputs)):
            for name in (spec.tensor for spec in specs if spec.tensor in dtypes):
                side(name).tensor().set_element_type(getattr(ov.Type, ELEMENT_TYPES[dtypes[name].name]))
        return ir_model.from_network(steps.build())

    def _network_of(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Any:
        """The API copies no single node, so these are wired to new sources, copied as one, and wired back."""
        sources = {
            name: self._source(name, values, name in frozen, dynamic) for name in read_from_outside(nodes)
        }
        wires = [
            (self._ops[node].input(at), name)
            for node in nodes
            for at, name in enumerate(node.inputs)
            if name in sources
        ]
        try:
            for wire, name in wires:
                wire.replace_source_output(sources[name].output(0))
            fed = [each for each in sources.values() if each.get_type_name() == "Parameter"]
            part = ov.Model([self._ports[name] for name in outputs], fed).clone()
        finally:
            for wire, name in wires:
                wire.replace_source_output(self._ports[name])
        part.validate_nodes_and_infer_types()
        return part

    def _source(self, name: str, values: Tensors, frozen: bool, dynamic: bool) -> Any:
        if name in self.constants and name not in values:
            return self._ports[name].get_node()
        value, kind, declared = values[name], self._ports[name].get_element_type(), self._declared[name]
        if frozen or name in self.constants:
            source = ov.op.Constant(to_tensor(value))
        elif dynamic and declared.rank.is_static and len(declared) == value.ndim:
            sizes = [size if each.is_static else -1 for each, size in zip(declared, value.shape, strict=True)]
            source = opset.parameter(sizes, kind)
        else:
            source = opset.parameter(list(value.shape), kind)
        source.output(0).get_tensor().set_names({name})
        return source
