"""From a user's module to a model, and from a model to what one call of it runs. It imports PyTorch."""

import pkgutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.graph import Node
from opdiff.core.model import Example, Model, Signature
from opdiff.core.model_format import Arguments
from opdiff.core.semantics import Function, Semantics
from opdiff.core.tensors import Array, same_bits
from opdiff.formats.common import unused_name
from opdiff.formats.eager import arguments, pickling
from opdiff.formats.eager.format import with_outputs
from opdiff.formats.eager.listing import Listing, ListingGraph, spec_of
from opdiff.formats.names import Format
from opdiff.formats.torch.modules import PRELUDE, Called, Flat, Listed
from opdiff.formats.torch.recording import Recorder
from opdiff.formats.torch.values import is_dense, settle, to_array, to_tensor


def _tensor(array: Array, is_parameter: bool, requires_grad: bool) -> Any:
    return torch.nn.Parameter(to_tensor(array), requires_grad) if is_parameter else to_tensor(array)


def _reduced(value: Any) -> Any:
    """A tensor's own pickle names its device, and refuses one that is computed from a parameter."""
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return pkgutil.resolve_name, (f"torch:ops.{value}",)
    if not (isinstance(value, torch.Tensor) and is_dense(value)):
        return NotImplemented
    return _tensor, (to_array(value), isinstance(value, torch.nn.Parameter), value.requires_grad)


def _register(node: Any) -> None:
    pytree.SUPPORTED_NODES.setdefault(node.type, node)


def _as_array(leaf: Any) -> Array | None:
    return np.array(to_array(leaf)) if isinstance(leaf, torch.Tensor) else None


def model_of(module: Any, example: Arguments) -> Model:
    """It neither runs the module nor changes it."""
    function = module.forward if isinstance(module, torch.nn.Module) else module
    if any(
        isinstance(leaf, np.ndarray)
        for leaf in pytree.tree_leaves([list(example.calls), dict(example.keywords)])
    ):
        calls, keywords = pytree.tree_map_only(
            np.ndarray, to_tensor, (list(example.calls), dict(example.keywords))
        )
        example = replace(example, calls=calls, keywords=keywords)
    try:
        template, signature, examples = arguments.flattened(
            function, example, pytree.tree_flatten_with_path, _as_array
        )
    except Unsupported as error:
        raise UsageError(f"an example input cannot be checked: {error}") from error
    own = [node for kind, node in pytree.SUPPORTED_NODES.items() if pickling.is_users(kind.__module__)]
    body = Called(module, template, tuple(examples[0].inputs))
    content = pickling.dumps(body, *(pickling.Calling(_register, node) for node in own), reduce=_reduced)
    return Model(Format.TORCH, content, (signature,), examples=examples)


@dataclass(frozen=True)
class _Recorded:
    recorder: Recorder
    inputs: dict[str, Any]
    results: dict[str, Any]


def _record(flat: Flat, example: Example) -> _Recorded:
    inputs = {name: to_tensor(np.array(example.inputs[name])) for name in flat.inputs}
    recorder = Recorder(flat.body.module, inputs)
    with recorder.recording():
        return _Recorded(recorder, inputs, flat.by_name(*inputs.values()))


def completed(model: Model) -> Model:
    """The buffers that it writes to become inputs, and they and such inputs become outputs too."""
    flat, own, example = Flat(model), model.signature(), model.examples[0]
    module = flat.body.module
    buffers = dict(module.named_buffers()) if isinstance(module, torch.nn.Module) else {}
    before = {name: np.array(to_array(each)) for name, each in buffers.items() if is_dense(each)}
    ran = _record(flat, example)
    if ran.recorder.trains:
        raise UsageError(
            f"the model is in training mode, in which {ran.recorder.trains}; call its eval() first"
        )
    after = dict(module.named_buffers()) if before else {}
    state = {
        unused_name(name, example.inputs): value
        for name, value in before.items()
        if ran.recorder.wrote(buffers[name])
        or (name in after and not same_bits(value, to_array(after[name])))
    }
    written = [name for name, tensor in ran.inputs.items() if ran.recorder.wrote(tensor)]
    outputs = {name: to_array(tensor) for name, tensor in ran.results.items() if tensor is not None}
    sources = {unused_name(f"{name}_after", {*outputs, *example.inputs}): name for name in (*written, *state)}
    outputs |= {name: {**example.inputs, **state}[source] for name, source in sources.items()}
    if not outputs:
        raise UsageError("the model returns no tensor")
    signature = Signature(
        own.name,
        (*own.inputs, *(replace(spec_of(name, value), is_state=True) for name, value in state.items())),
        tuple(replace(spec, updates=sources.get(spec.name, "")) for spec in with_outputs(model, outputs)),
    )
    notes = [
        f"left out: the result {name} holds no tensor that opdiff can reach"
        for name in ran.results.keys() - outputs
    ]
    try:
        ops = ran.recorder.listing({name: each for name, each in ran.results.items() if each is not None}).ops
    except Unsupported:
        ops = ()
    return replace(
        model,
        signatures=(signature,),
        ops=tuple(ran.recorder.ops) if sources or not ops else ops,
        notes=(*model.notes, *sorted(notes)),
        examples=tuple(Example({**each.inputs, **state}) for each in model.examples),
    )


class TorchGraph(ListingGraph):
    format = Format.TORCH
    prelude = PRELUDE

    def call(self, function: Any, operands: Sequence[Any], node: Node) -> Iterable[Array]:
        tensors = (
            to_tensor(np.asarray(each)) if isinstance(each, np.ndarray | np.generic) else each
            for each in operands
        )
        with torch.no_grad():
            return [to_array(each) for each in function(*tensors)]


def listing_of(flat: Flat, example: Example) -> Listing:
    """Raises Unsupported."""
    settle()
    if isinstance(flat.body, Listed):
        return replace(flat.body.listing, outputs=tuple(flat.outputs))
    try:
        ran = _record(flat, example)
        results = {name: ran.results[name] for name in flat.outputs}
    except Exception as error:  # A user's code may raise anything.
        raise Unsupported(f"it does not run in inference mode: {type(error).__name__}: {error}") from error
    return ran.recorder.listing(results)


def with_channels_last(model: Model, graph: ListingGraph) -> Model:
    if not any(node.semantics.function is Function.CONVOLUTION for node in graph.nodes):
        return model

    def permuted(source: str, result: str, order: Sequence[int]) -> Node:
        code = f"aten.permute.default(_0, {list(order)})"
        # As copies, they are no part of any culprit.
        return Node(
            result, "aten.permute", (source,), (result,), {"code": code}, Semantics(Function.IDENTITY)
        )

    nodes: list[Node] = []
    for node, values in graph.walk_through(graph.nodes, model.examples[0].inputs):
        name, rank = node.outputs[0], values[node.outputs[0]].ndim
        if rank not in (4, 5):
            nodes.append(node)
            continue
        first, last = f"{name} as made", f"{name} with channels last"
        nodes.append(replace(node, outputs=(first, *node.outputs[1:])))
        nodes += [
            permuted(first, last, (0, *range(2, rank), 1)),
            permuted(last, name, (0, rank - 1, *range(1, rank - 1))),
        ]
    return replace(model, content=pickling.dumps(replace(graph.listing, nodes=tuple(nodes))))
