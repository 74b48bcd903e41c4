"""A TensorFlow graph as operators. A SavedModel's entry point is frozen first."""

import graphlib
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Constants, Graph, Node, Slots, each_sample, needed_for, read_from_outside
from opdiff.core.model import Model, Signature
from opdiff.core.semantics import UNKNOWN
from opdiff.core.tensors import Array, Tensors, as_array
from opdiff.formats.names import Format
from opdiff.formats.operator_table import Use
from opdiff.formats.tensorflow import graphdef, saved_model
from opdiff.formats.tensorflow.semantics import OPERATORS
from opdiff.frameworks import lazy, threads

tf = lazy("tensorflow")
context = lazy("tensorflow.python.eager.context")
execute = lazy("tensorflow.python.eager.execute")

V1_CONTROL_FLOW = {"Switch", "Merge", "Enter", "Exit", "NextIteration"}
# The scopes that saving a model puts before the names that its author chose.
CALL_SCOPES = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")


class TensorFlowGraph(Graph):
    """Operators that pass each other tensor lists, which NumPy cannot hold, count as one node."""

    def __init__(self, model: Model, entry: str | None) -> None:
        if model.format == Format.SAVED_MODEL:
            model = _frozen(model, model.signature(entry))
            entry = None
        self.format = Format.GRAPHDEF
        self.signature = model.signature(entry)
        definition = graphdef.parse(model)
        self._frame = tf.compat.v1.GraphDef(library=definition.library, versions=definition.versions)
        self._functions = {function.signature.name for function in definition.library.function}
        self._graph = tf.Graph()
        with self._graph.as_default():
            tf.import_graph_def(definition, name="")
        operations = self._reached()
        stored = {each.outputs[0].name: each for each in operations if each.type == "Const"}
        self.constants = Constants(stored, lambda each: as_array(tf.make_ndarray(each.get_attr("value"))))
        self._operations: dict[Node, list[Any]] = {}
        names: set[str] = set()
        for group in _grouped([each for each in operations if each.type != "Const"]):
            self._operations[_node(group, names, self._functions)] = group
        self.nodes = needed_for((spec.tensor for spec in self.signature.outputs), list(self._operations))
        self._attributes: dict[Node, tuple[Any, ...] | None] = {}

    def _reached(self) -> list[Any]:
        """The operations between the inputs and the outputs, in the order of their import, which can run."""
        given = {spec.tensor for spec in self.signature.inputs}
        waiting = [self._graph.get_tensor_by_name(spec.tensor) for spec in self.signature.outputs]
        reached = set()
        while waiting:
            tensor = waiting.pop()
            if tensor.name in given or tensor.op in reached:
                continue
            if tensor.op.type in V1_CONTROL_FLOW:
                raise Unsupported("the graph has TensorFlow 1 control flow")
            if tensor.dtype == tf.resource or tensor.dtype != tensor.dtype.base_dtype:
                raise Unsupported(f"the graph holds a variable or another resource ({tensor.op.name})")
            reached.add(tensor.op)
            waiting.extend(tensor.op.inputs)
        return [each for each in self._graph.get_operations() if each in reached]

    def evaluate(self, node: Node, inputs: Slots) -> Slots:
        if self._attributes_of(node) is None:
            results = self._session.run(list(node.outputs), dict(zip(node.inputs, inputs, strict=True)))
            return [_array(result) for result in results]
        return self._execute(node, inputs, {})

    def evaluate_many(
        self, node: Node, inputs: Slots, samples: Iterable[Mapping[int, Array]]
    ) -> Iterator[Slots | None]:
        if self._attributes_of(node) is None:
            return super().evaluate_many(node, inputs, samples)
        converted: dict[int, tuple[Array | None, Any]] = {}
        return each_sample(node, inputs, samples, lambda operands: self._execute(node, operands, converted))

    def evaluate_wide(self, node: Node, inputs: Slots) -> Slots:
        if (attributes := self._attributes_of(node)) is None:
            raise Unsupported("a function's types are fixed")
        (operation,) = self._operations[node]
        wide = dict(zip(attributes[::2], attributes[1::2], strict=True))
        for name in (each.name for each in operation.op_def.attr if each.type == "type"):
            if (dtype := operation.get_attr(name)).is_floating or dtype.is_complex:
                wide[name] = _for_execution(tf.float64 if dtype.is_floating else tf.complex128)
        with context.eager_mode():
            operands, flat = [tf.constant(value) for value in inputs], sum(wide.items(), ())
            results = execute.execute(node.op.encode(), len(node.outputs), operands, flat, context.context())
        return [_array(result.numpy()) for result in results]

    def _execute(self, node: Node, inputs: Slots, converted: dict[int, tuple[Array | None, Any]]) -> Slots:
        """`converted` keeps each position's last array and tensor, so that weights are copied only once."""
        (operation,) = self._operations[node]
        with context.eager_mode():
            for position, (value, tensor) in enumerate(zip(inputs, operation.inputs, strict=True)):
                if position not in converted or converted[position][0] is not value:
                    converted[position] = value, tf.constant(value, tensor.dtype)
            operands = [tensor for _, tensor in converted.values()]
            results = execute.execute(
                node.op.encode(), len(node.outputs), operands, self._attributes[node], context.context()
            )
        return [_array(result.numpy()) for result in results]

    def spelled(self, node: Node) -> str | None:
        operation = self._operations[node][0]
        if (
            self._attributes_of(node) is None
            or operation.op_def.is_stateful
            or not hasattr(tf.raw_ops, node.op)
        ):
            return None
        names = list(inspect.signature(getattr(tf.raw_ops, node.op)).parameters)
        operands, parts = (f"_{at}" for at in range(len(node.inputs))), []
        for name, declared in zip(names, operation.op_def.input_arg, strict=False):
            several = declared.number_attr or declared.type_list_attr
            count = operation.get_attr(several) if several else 1
            own = ", ".join(next(operands) for _ in range(count if isinstance(count, int) else len(count)))
            parts.append(f"{name}=[{own}]" if several else f"{name}={own}")
        for declared in operation.op_def.attr:
            value, name = operation.get_attr(declared.name), declared.name.replace("squeeze_dims", "axis")
            if name in names[len(operation.op_def.input_arg) :]:
                parts.append(
                    f"{name}=tf.{value.name}" if declared.type == "type" else f"{name}={_plain(value)!r}"
                )
        return f"op.{node.op}({', '.join(parts)})"

    def _attributes_of(self, node: Node) -> tuple[Any, ...] | None:
        if node not in self._attributes:
            self._attributes[node] = self._eager_attributes(node)
        return self._attributes[node]

    def _eager_attributes(self, node: Node) -> tuple[Any, ...] | None:
        """None if it calls a function, which eager execution would hand to Grappler."""
        operation, *others = self._operations[node]
        if others or operation.type in self._functions:
            return None
        attributes: list[Any] = []
        for declared in operation.op_def.attr:
            if "func" in declared.type:
                return None
            value = operation.get_attr(declared.name)
            attributes += [declared.name, _for_execution(value)]
        return tuple(attributes)

    @cached_property
    def _session(self) -> Any:
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads(), inter_op_parallelism_threads=1
        )
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        return tf.compat.v1.Session(graph=self._graph, config=config)

    def extract(
        self,
        nodes: Sequence[Node],
        values: Tensors,
        outputs: Sequence[str],
        *,
        frozen: Collection[str] = (),
        dynamic: bool = False,
    ) -> Model:
        definition = tf.compat.v1.GraphDef()
        definition.CopyFrom(self._frame)
        sources, fed = {}, []
        for name in read_from_outside(nodes):
            source = definition.node.add(name=name.removesuffix(":0").replace(":", "_output_"))
            sources[name] = f"{source.name}:0"
            dtype = self._graph.get_tensor_by_name(name).dtype
            source.attr["dtype"].type = dtype.as_datatype_enum
            if name in self.constants or name in frozen:
                source.op = "Const"
                value = values[name] if name in values else self.constants[name]
                source.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype, value.shape))
            else:
                source.op = "Placeholder"
                source.attr["shape"].shape.CopyFrom(self._shape(name, values[name], dynamic).as_proto())
                fed.append(name)
        for operation in (each for node in nodes for each in self._operations[node]):
            copy = definition.node.add(name=operation.name, op=operation.type)
            copy.input.extend(sources.get(tensor.name, tensor.name) for tensor in operation.inputs)
            for key, attribute in operation.node_def.attr.items():
                if key not in ("_class", "_output_shapes"):
                    copy.attr[key].CopyFrom(attribute)
        with tf.Graph().as_default() as part:
            tf.import_graph_def(definition, name="")
        return graphdef.from_graph(
            definition,
            {name: part.get_tensor_by_name(sources[name]) for name in fed},
            {name: part.get_tensor_by_name(name) for name in outputs},
        )

    def _shape(self, name: str, value: Array, dynamic: bool) -> Any:
        declared = self._graph.get_tensor_by_name(name).shape
        if not dynamic or declared.rank != value.ndim:
            return tf.TensorShape(value.shape)
        return tf.TensorShape(
            [None if known is None else size for known, size in zip(declared, value.shape, strict=True)]
        )


def _frozen(model: Model, signature: Signature) -> Model:
    try:
        return saved_model.frozen(replace(model, signatures=(signature,)))
    except (ValueError, tf.errors.OpError) as error:
        raise Unsupported("the model holds resources that cannot be frozen") from error


def _grouped(operations: Sequence[Any]) -> list[list[Any]]:
    """Each operation alone, or with those that it shares a tensor list with, in an order that can run."""
    groups = {each: [each] for each in operations}
    links = [(tensor.op, each) for each in operations for tensor in each.inputs if tensor.dtype == tf.variant]
    if not links:
        return list(groups.values())
    position = {each: index for index, each in enumerate(operations)}
    for producer, reader in links:
        if producer not in groups:
            raise Unsupported("the graph reads a tensor list from outside")
        merged = sorted({*groups[producer], *groups[reader]}, key=position.__getitem__)
        groups.update(dict.fromkeys(merged, merged))
    before = {
        group[0]: [
            groups[t.op][0] for each in group for t in each.inputs if groups.get(t.op, group) is not group
        ]
        for group in groups.values()
    }
    try:
        return [groups[first] for first in graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError as error:
        raise Unsupported("the graph's tensor lists tie its operators into a loop") from error


def _node(group: Sequence[Any], names: set[str], functions: Collection[str]) -> Node:
    main = next((each for each in group if "While" in each.type), group[-1])
    name = CALL_SCOPES.sub("", main.name)
    name = main.name if name in names else name
    names.add(name)
    inputs = [tensor.name for each in group for tensor in each.inputs if tensor.op not in group]
    outputs = [t.name for each in group for t in each.outputs if len(group) == 1 or t.dtype != tf.variant]
    attributes = {key: _plain(main.get_attr(key)) for key in main.node_def.attr if not key.startswith("_")}
    semantics = UNKNOWN if main.type in functions else OPERATORS.semantics(main.type, Use(attributes))
    return Node(name, main.type, tuple(inputs), tuple(outputs), attributes, semantics)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, tf.DType):
        return value.name
    return value if isinstance(value, int | float) else None


def _for_execution(value: Any) -> Any:
    if isinstance(value, list):
        return [_for_execution(item) for item in value]
    if isinstance(value, tf.DType):
        return value.as_datatype_enum
    if hasattr(value, "unknown_rank"):
        return None if value.unknown_rank else [size.size for size in value.dim]
    return value


def _array(value: Any) -> Array:
    """A scalar string arrives as `bytes`, whose trailing zeros NumPy's own string type would drop."""
    return as_array(np.array(value, object) if isinstance(value, bytes) else value)
