"""A TensorFlow graph as operators. A SavedModel's entry point is frozen first."""

import graphlib
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache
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
from opdiff.formats.tensorflow.operation import Operation, operations_of
from opdiff.formats.tensorflow.semantics import OPERATORS
from opdiff.frameworks import lazy, threads

tf = lazy("tensorflow")
context = lazy("tensorflow.python.eager.context")
constant_op = lazy("tensorflow.python.framework.constant_op")
execute = lazy("tensorflow.python.eager.execute")

# In bytes.
_SMALL = 1 << 16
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
        self._definition = definition = graphdef.parse(model)
        self._functions = {function.signature.name for function in definition.library.function}
        every = operations_of(definition)
        self._producers = {name: each for each in every.values() for name in each.outputs}
        self._dtypes = {name: each.outputs[name] for name, each in self._producers.items()}
        operations = self._in_order(self._reached(), every)
        stored = {f"{each.name}:0": each for each in operations if each.type == "Const"}
        self.constants = Constants(stored, lambda each: as_array(tf.make_ndarray(each.get_attr("value"))))
        self._operations: dict[Node, list[Operation]] = {}
        names: set[str] = set()
        for group in self._grouped([each for each in operations if each.type != "Const"]):
            self._operations[_node(group, names, self._functions)] = group
        self.nodes = needed_for((spec.tensor for spec in self.signature.outputs), list(self._operations))
        self._attributes: dict[Node, tuple[Any, ...] | None] = {}

    @cached_property
    def _graph(self) -> Any:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(self._definition, name="")
        return graph

    def _reached(self) -> set[Operation]:
        """The operations between the inputs and the outputs."""
        given = {spec.tensor for spec in self.signature.inputs}
        waiting = [spec.tensor for spec in self.signature.outputs]
        reached = set()
        while waiting:
            tensor = waiting.pop()
            if tensor in given or (operation := self._producers[tensor]) in reached:
                continue
            if operation.type in V1_CONTROL_FLOW:
                raise Unsupported("the graph has TensorFlow 1 control flow")
            if (dtype := self._dtypes[tensor]) is tf.resource or dtype._is_ref_dtype:
                raise Unsupported(f"the graph holds a variable or another resource ({operation.name})")
            reached.add(operation)
            waiting.extend(operation.inputs)
        return reached

    def _in_order(self, operations: Collection[Operation], every: Mapping[str, Operation]) -> list[Operation]:
        """The definition's order if that can run, or else the one in which TensorFlow imports them."""
        ordered = [each for each in every.values() if each in operations]
        known = {spec.tensor for spec in self.signature.inputs}
        for each in ordered:
            if not known.issuperset(each.inputs):
                imported = (every[each.name] for each in self._graph.get_operations())
                return [each for each in imported if each in operations]
            known.update(each.outputs)
        return ordered

    def _grouped(self, operations: Sequence[Operation]) -> list[list[Operation]]:
        """Each operation alone, or with those that it shares a tensor list with, in an order that can run."""
        groups = {each: [each] for each in operations}
        read = ((name, each) for each in operations for name in each.inputs)
        links = [(self._producers[name], each) for name, each in read if self._dtypes[name] is tf.variant]
        if not links:
            return list(groups.values())
        position = {each: index for index, each in enumerate(operations)}
        for producer, reader in links:
            if producer not in groups:
                raise Unsupported("the graph reads a tensor list from outside")
            merged = sorted({*groups[producer], *groups[reader]}, key=position.__getitem__)
            groups.update(dict.fromkeys(merged, merged))
        before = {}
        for group in groups.values():
            sources = (groups.get(self._producers[name], group) for each in group for name in each.inputs)
            before[group[0]] = [each[0] for each in sources if each is not group]
        try:
            return [groups[first] for first in graphlib.TopologicalSorter(before).static_order()]
        except graphlib.CycleError as error:
            raise Unsupported("the graph's tensor lists tie its operators into a loop") from error

    def is_all_that_runs(self) -> bool:
        """Whether a session would run just these nodes, with the same kernels, and always to the same end."""
        return not any(
            each.has_control_inputs or each.op_def.is_stateful for each in self._producers.values()
        ) and all(self._attributes_of(node) is not None for node in self.nodes)

    def evaluate(self, node: Node, inputs: Slots) -> Slots:
        if node.op == "Identity" and len(self._operations[node]) == 1:
            return inputs
        if self._attributes_of(node) is None:
            results = self._session.run(list(node.outputs), dict(zip(node.inputs, inputs, strict=True)))
            return [_array(result) for result in results]
        return self._execute(node, inputs, {})

    def evaluate_many(
        self, node: Node, inputs: Slots, samples: Iterable[Mapping[int, Array]]
    ) -> Iterator[Slots | None]:
        if node.op == "Identity" or self._attributes_of(node) is None:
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
        eager = context.context()
        with context.eager_mode() if not eager.executing_eagerly() else nullcontext():
            for position, (value, name) in enumerate(zip(inputs, node.inputs, strict=True)):
                if position not in converted or converted[position][0] is not value:
                    tensor = constant_op.convert_to_eager_tensor(value, eager, self._dtypes[name])
                    converted[position] = value, tensor
            operands = [tensor for _, tensor in converted.values()]
            results = execute.execute(
                node.op.encode(), len(node.outputs), operands, self._attributes[node], eager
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
        definition = tf.compat.v1.GraphDef(
            library=self._definition.library, versions=self._definition.versions
        )
        sources, fed = {}, []
        for name in read_from_outside(nodes):
            source = definition.node.add(name=name.removesuffix(":0").replace(":", "_output_"))
            sources[name] = f"{source.name}:0"
            dtype = self._dtypes[name]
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
            copy.input.extend(sources.get(name, name) for name in operation.inputs)
            for key, attribute in operation.attributes.items():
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


def open_graph(model: Model, entry: str | None) -> TensorFlowGraph:
    return _shared(model) if is_small(model) else TensorFlowGraph(model, entry)


def is_small(model: Model) -> bool:
    return (
        model.format == Format.GRAPHDEF and isinstance(model.content, bytes) and len(model.content) <= _SMALL
    )


# The references of a batch run before its budgets.
@lru_cache(maxsize=128)
def _shared(model: Model) -> TensorFlowGraph:
    return TensorFlowGraph(model, None)


def _frozen(model: Model, signature: Signature) -> Model:
    try:
        return saved_model.frozen(replace(model, signatures=(signature,)))
    except (ValueError, tf.errors.OpError) as error:
        raise Unsupported("the model holds resources that cannot be frozen") from error


def _node(group: Sequence[Operation], names: set[str], functions: Collection[str]) -> Node:
    main = next((each for each in group if "While" in each.type), group[-1])
    name = CALL_SCOPES.sub("", main.name)
    name = main.name if name in names else name
    names.add(name)
    made = {name: dtype for each in group for name, dtype in each.outputs.items()}
    inputs = [name for each in group for name in each.inputs if name not in made]
    outputs = [name for name, dtype in made.items() if len(group) == 1 or dtype is not tf.variant]
    attributes = {key: _plain(main.get_attr(key)) for key in main.attributes if not key.startswith("_")}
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
