"""Calls of functions as the nodes that they stand for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from opdiff.formats.onnx.onnx_model import DEFAULT_DOMAINS, subgraphs


def domain_of(proto: Any) -> str:
    return "" if proto.domain in DEFAULT_DOMAINS else str(proto.domain)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in proto.opset_import}


def called_by(node: onnx.NodeProto, functions: Iterable[onnx.FunctionProto]) -> onnx.FunctionProto | None:
    wanted = node.op_type, domain_of(node), node.overload
    return next((each for each in functions if (each.name, domain_of(each), each.overload) == wanted), None)


def standard_function(
    node: onnx.NodeProto, opset: int, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The body by which the specification defines this operator, for inputs of these types."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset, domain_of(node))
    if schema.has_context_dependent_function:
        version = max(each for each in schema.context_dependent_function_opset_versions if each <= opset)
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [each.SerializeToString() for each in types]
        )
    else:
        version = max(each for each in schema.function_opset_versions if each <= opset)
        body = schema.get_function_with_opset_version(version)
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.type)
    return function


def expanded(call: onnx.NodeProto, function: onnx.FunctionProto) -> list[onnx.NodeProto]:
    """The function's nodes with the call's tensors and attributes. Its own tensors get names of their own."""
    first = next(filter(None, call.output), "")
    names = {
        "": "",
        **dict.fromkeys(function.input, ""),
        **dict(zip(function.input, call.input, strict=False)),
    }
    graph = onnx.GraphProto(node=function.node)
    for own, outer in zip(function.output, call.output, strict=False):
        if outer and names.setdefault(own, outer) != outer:
            # It returns an input, or one tensor twice.
            names[f"{own} as {outer}"] = outer
            graph.node.append(onnx.helper.make_node("Identity", [own], [f"{own} as {outer}"]))
    for node in graph.node:
        node.name = f"{call.name or first}/{node.name or next(filter(None, node.output), '')}"
    attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    _bind(graph, lambda name: names.get(name, f"{first}/{call.op_type}/{name}"), attributes)
    return list(graph.node)


def _bind(
    graph: onnx.GraphProto, renamed: Callable[[str], str], given: Mapping[str, onnx.AttributeProto]
) -> None:
    sparse = (each.values for each in graph.sparse_initializer)
    tensors: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]
    for tensor in tensors:
        tensor.name = renamed(tensor.name)
    for node in graph.node:
        node.input[:] = [renamed(name) for name in node.input]
        node.output[:] = [renamed(name) for name in node.output]
        # First, since a subgraph that the caller gives reads the caller's tensors.
        for subgraph in subgraphs(node):
            _bind(subgraph, renamed, given)
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if (value := given.get(attribute.ref_attr_name)) is None:
                node.attribute.remove(attribute)
            else:
                name = attribute.name
                attribute.CopyFrom(value)
                attribute.name = name


def inline(model: onnx.ModelProto) -> None:
    """Expands the main graph's calls in place, but not those of functions that import another opset."""
    opsets = opsets_of(model)

    def flattened(nodes: Iterable[onnx.NodeProto], callers: Sequence[Any]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            function = called_by(node, model.functions)
            own = opsets_of(function) if function else {}
            if function is None or any(opsets.get(domain, own[domain]) != own[domain] for domain in own):
                yield node
            elif function in callers:
                raise ValueError(f"the function {function.name} calls itself")
            else:
                added = [domain for domain in own if domain not in opsets]
                model.opset_import.extend(onnx.helper.make_opsetid(each, own[each]) for each in added)
                opsets.update(own)
                yield from flattened(expanded(node, function), [*callers, function])

    if model.functions:
        graph = onnx.GraphProto(node=flattened(model.graph.node, []))
        del model.graph.node[:]
        model.graph.node.extend(graph.node)


def captured(node: onnx.NodeProto) -> list[str]:
    """The outer tensors that a node's subgraphs read, at any depth."""
    outer: list[str] = []
    for graph in subgraphs(node):
        own = {"", *(each.name for each in (*graph.input, *graph.initializer))}
        own.update(name for each in graph.node for name in each.output)
        read = [name for each in graph.node for name in (*each.input, *captured(each))]
        outer += [name for name in (*read, *(each.name for each in graph.output)) if name not in own]
    return list(dict.fromkeys(outer))
