"""Takes TensorFlow's process-wide counter out of a SavedModel, so that equal modules give equal bytes."""

import re
from typing import Any

from opdiff.formats.tensorflow import graphdef


def stabilize(meta_graph: Any) -> None:
    graph, objects = meta_graph.graph_def, meta_graph.object_graph_def
    graph.library.function.sort(key=_creation_order)
    names = graphdef.stable_names(graph.library.function)
    graphdef.rename_functions(graph, names)
    for function in graph.library.function:
        for argument in function.arg_attr.values():
            if "_user_specified_name" in argument.attr and argument.attr["_user_specified_name"].s.isdigit():
                del argument.attr["_user_specified_name"]
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            if "_gradient_op_type" in node.attr and node.op in graphdef.CALLS:
                del node.attr["_gradient_op_type"]
    _rename_in_objects(objects, names)


def _creation_order(function: Any) -> tuple[int, str]:
    counter = re.findall(r"_(\d+)", function.signature.name)
    return int(counter[-1]) if counter else 0, function.signature.name


def _rename_in_objects(objects: Any, names: dict[str, str]) -> None:
    described = {name: function.SerializeToString() for name, function in objects.concrete_functions.items()}
    objects.concrete_functions.clear()
    for name, content in described.items():
        objects.concrete_functions[names[name]].ParseFromString(content)
    for node in objects.nodes:
        kind = node.WhichOneof("kind")
        if kind == "function":
            node.function.concrete_functions[:] = [names[name] for name in node.function.concrete_functions]
        elif kind == "bare_concrete_function":
            bare = node.bare_concrete_function
            bare.concrete_function_name = names[bare.concrete_function_name]
