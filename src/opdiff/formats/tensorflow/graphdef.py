"""TensorFlow graphs without variables. Each input is a Placeholder, and each output its own Identity."""

import re
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.model import MAIN, Model, Shape, Signature, TensorSpec
from opdiff.core.tensors import dtype_name
from opdiff.formats.common import telling_ops, unused_name
from opdiff.formats.names import Format
from opdiff.formats.nesting import flatten, flatten_outputs
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
PLUMBING = CALLS | {"Const", "Placeholder", "Identity", "IdentityN", "NoOp", "ReadVariableOp", "VarHandleOp"}


def parse(model: Model) -> Any:
    return tf.compat.v1.GraphDef.FromString(model.read())


def from_graph(graph_def: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Model:
    """The part of the graph between these tensors. `graph_def` is not changed."""
    taken = {node.name for node in graph_def.node}
    graph = tf.compat.v1.GraphDef(versions=graph_def.versions)
    fed = {tensor.name: _add_placeholder(graph, tensor, taken) for tensor in inputs.values()}
    for node in _needed_nodes(graph_def, [tensor.name for tensor in outputs.values()], fed):
        _add_rewired(graph, node, fed)
    results = {name: _add_identity(graph, name, tensor, fed, taken) for name, tensor in outputs.items()}
    graph.library.function.extend(called_functions(graph.node, graph_def.library))
    rename_functions(graph, stable_names(graph.library.function))
    signature = Signature(
        MAIN,
        tuple(spec_of(name, tensor, f"{fed[tensor.name]}:0") for name, tensor in inputs.items()),
        tuple(spec_of(name, tensor, f"{results[name]}:0") for name, tensor in outputs.items()),
    )
    ops = telling_ops((op for op in operator_types(graph) if op != "Placeholder"), PLUMBING)
    return Model(Format.GRAPHDEF, graph.SerializeToString(deterministic=True), (signature,), ops)


def from_function(function: Any) -> Model:
    """A concrete function, with its variables frozen and the functions that it calls inlined.

    Inputs are named after their placeholders, and outputs by `flatten_outputs`.
    """
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    specs = flatten(function.structured_input_signature, "").values()
    given = [spec.name for spec in specs if isinstance(spec, tf.TensorSpec)]
    if len(given) != len(arguments) or not all(given) or len(set(given)) < len(given):
        given = [tensor.op.name for tensor in arguments]
    results = dict(zip(flatten_outputs(function.structured_outputs), function.outputs, strict=True))
    return from_graph(frozen_graph(function), dict(zip(given, arguments, strict=True)), results)


def frozen_graph(function: Any) -> Any:
    """The GraphDef of a concrete function, in which its inputs and outputs keep their names."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2_as_graph

    graph_def = function.graph.as_graph_def()
    if function.captured_inputs or any(node.op in CALLS for node in graph_def.node):
        _, graph_def = convert_variables_to_constants_v2_as_graph(
            function, lower_control_flow=False, aggressive_inlining=True
        )
        # What a function captures is named after a counter that runs through the whole process.
        rename_counted_nodes(graph_def.node)
    return graph_def


def rename_counted_nodes(nodes: Sequence[Any]) -> None:
    taken = {node.name for node in nodes}
    counted = sorted((name for name in taken if name.isdecimal()), key=int)
    names = {name: unused_name(f"captured_{index}", taken) for index, name in enumerate(counted)}
    for node in nodes if names else ():
        node.name = names.get(node.name, node.name)
        node.input[:] = [
            re.sub(r"[^^:]+", lambda at: names.get(at[0], at[0]), each, count=1) for each in node.input
        ]


def spec_of(name: str, tensor: Any, tensor_name: str) -> TensorSpec:
    """The spec of anything with a TensorFlow dtype and shape."""
    shape: Shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    dtype = tensor.dtype.base_dtype
    if dtype in (tf.resource, tf.variant):
        raise TypeError(f"{name} is a {dtype.name} tensor, which cannot be an input or an output")
    held = dtype.name.removeprefix("q") if dtype.is_quantized else dtype
    return TensorSpec(name, dtype_name(held), shape, tensor_name)


def tensor_shape(spec: TensorSpec) -> Any:
    if spec.shape is None:
        return tf.TensorShape(None)
    return tf.TensorShape([size if isinstance(size, int) else None for size in spec.shape])


def node_name(tensor: str) -> str:
    return tensor.removeprefix("^").partition(":")[0]


def operator_types(graph_def: Any) -> Iterator[str]:
    """The type of each node of the graph and of the functions that it calls."""
    functions = called_functions(graph_def.node, graph_def.library)
    names = {function.signature.name for function in functions}
    for nodes in (graph_def.node, *(function.node_def for function in functions)):
        yield from (node.op for node in nodes if node.op not in names)


def function_references(node: Any) -> Iterator[Any]:
    """The messages in a node's attributes whose `name` is that of a function."""
    for key in sorted(node.attr):
        value = node.attr[key]
        if value.HasField("func"):
            yield value.func
        elif value.HasField("list"):
            yield from value.list.func


def called_functions(nodes: Iterable[Any], library: Any) -> list[Any]:
    """The library's functions that these nodes reach, in the order in which they are first met."""
    unseen = {function.signature.name: function for function in library.function}
    called = []
    pending = list(nodes) if unseen else []
    for node in pending:
        for name in (node.op, *(reference.name for reference in function_references(node))):
            if name in unseen:
                called.append(unseen.pop(name))
                pending.extend(called[-1].node_def)
    return called


def stable_names(functions: Iterable[Any]) -> dict[str, str]:
    """Names by position. TensorFlow's own end in a counter that runs through the whole process."""
    names = [function.signature.name for function in functions]
    return {name: re.sub(r"_\d+", "", name) + f"_{index}" for index, name in enumerate(names)}


def rename_functions(graph_def: Any, names: Mapping[str, str]) -> None:
    """Renames library functions in place, wherever the graph mentions them."""
    functions = graph_def.library.function
    for function in functions:
        function.signature.name = names.get(function.signature.name, function.signature.name)
        for position, argument in enumerate(function.signature.input_arg):
            # A loop's condition names the arguments that it never reads after itself.
            if "___redundant_placeholder" in argument.name:
                argument.name = f"redundant_placeholder_{position}"
    for nodes in (graph_def.node, *(function.node_def for function in functions)):
        for node in nodes:
            node.op = names.get(node.op, node.op)
            for reference in function_references(node):
                reference.name = names.get(reference.name, reference.name)


def as_xla_function(model: Model) -> Any:
    """A tf.function from the model's inputs to its outputs, both in the signature's order."""
    from tensorflow.python.eager import context

    graph_def, signature = parse(model), model.signature()
    # TensorFlow holds one function of each name for the whole process.
    library = [function.signature.name for function in graph_def.library.function]
    rename_functions(graph_def, {name: f"{name}_{uuid.uuid4().hex}" for name in library})
    dtypes = {node.name: node.attr["dtype"].type for node in graph_def.node if node.op == "Placeholder"}

    def imported(*inputs: Any) -> Any:
        fed = {}
        for spec, tensor in zip(signature.inputs, inputs, strict=True):
            dtype = tf.as_dtype(dtypes[node_name(spec.tensor)])
            fed[spec.tensor] = tf.bitcast(tensor, dtype) if dtype.is_quantized else tensor
        wanted = [spec.tensor for spec in signature.outputs]
        return tf.graph_util.import_graph_def(graph_def, fed, wanted, name="")

    function = tf.function(imported, jit_compile=True, autograph=False)
    for definition in graph_def.library.function:
        context.context().add_function_def(definition)
        weakref.finalize(function, context.remove_function, definition.signature.name).atexit = False
    return function


def _with_port(tensor: str) -> str:
    return tensor if ":" in tensor or tensor.startswith("^") else f"{tensor}:0"


def _add_placeholder(graph: Any, tensor: Any, taken: set[str]) -> str:
    name: str = tensor.op.name
    if len(tensor.op.outputs) > 1:
        # The node may still be needed for another of its outputs.
        name = unused_name(f"{name}_{tensor.value_index}", taken)
        taken.add(name)
    if all(node.name != name for node in graph.node):
        node = graph.node.add(name=name, op="Placeholder")
        node.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(tensor.shape.as_proto())
    return name


def _needed_nodes(graph_def: Any, outputs: list[str], fed: Mapping[str, str]) -> list[Any]:
    by_name = {node.name: node for node in graph_def.node}
    placeholders = set(fed.values())
    needed: set[str] = set()
    while outputs:
        tensor = outputs.pop()
        name = node_name(tensor)
        if _with_port(tensor) not in fed and name not in placeholders and name not in needed:
            needed.add(name)
            outputs.extend(by_name[name].input)
    return [node for node in graph_def.node if node.name in needed]


def _add_rewired(graph: Any, original: Any, fed: Mapping[str, str]) -> None:
    node = graph.node.add()
    node.CopyFrom(original)
    node.input[:] = [fed.get(_with_port(tensor), tensor) for tensor in original.input]
    node.ClearField("device")
    node.ClearField("experimental_debug_info")
    # Colocation may name a node that was pruned.
    node.attr.pop("_class", None)


def _add_identity(graph: Any, name: str, tensor: Any, fed: Mapping[str, str], taken: set[str]) -> str:
    own = unused_name("out_" + re.sub(r"\W", "_", name, flags=re.ASCII), taken)
    taken.add(own)
    source = fed.get(tensor.name, tensor.name.removesuffix(":0"))
    node = graph.node.add(name=own, op="Identity", input=[source])
    node.attr["T"].type = tensor.dtype.base_dtype.as_datatype_enum
    return own


def traced(function: Any, example: Any) -> Any:
    def spec(value: Any) -> Any:
        array = np.asarray(value)
        return tf.TensorSpec(array.shape, tf.as_dtype(array.dtype))

    if function.input_signature is not None:
        return function.get_concrete_function()
    if example is None:
        raise UsageError("a tf.function needs an input_signature, or arrays as inputs")
    if isinstance(example, Mapping):
        return function.get_concrete_function(**{name: spec(value) for name, value in example.items()})
    return function.get_concrete_function(
        *map(spec, example if isinstance(example, list | tuple) else [example])
    )
