"""Any model of the format as a module that takes and gives flat tensors. It imports PyTorch."""

import dataclasses
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opdiff.core.model import Model
from opdiff.formats.eager import pickling
from opdiff.formats.eager.arguments import Template, invoke, output_names
from opdiff.formats.eager.format import Pack
from opdiff.formats.eager.listing import Listing
from opdiff.formats.torch.values import settle, to_tensor

PRELUDE = "import numpy as np\nimport torch\n\naten = torch.ops.aten"
Module: Any = torch.nn.Module


def _leaves(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Also within the dataclasses and dictionaries that nobody has registered."""
    for inner, leaf in pytree.tree_flatten_with_path(value)[0]:
        if isinstance(leaf, Mapping):
            yield from _leaves(dict(leaf), (*path, *inner))
        elif dataclasses.is_dataclass(leaf):
            yield from _leaves(
                {f.name: getattr(leaf, f.name) for f in dataclasses.fields(leaf)}, (*path, *inner)
            )
        elif leaf is not None:
            yield (*path, *inner), leaf


def _as_tensor(leaf: Any) -> Any:
    """None for what is no number."""
    kinds = {bool: torch.bool, int: torch.int64, float: torch.float32}
    kinds |= {torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float32}
    if type(leaf) in kinds:
        return torch.scalar_tensor(leaf, dtype=kinds[type(leaf)])
    return leaf if isinstance(leaf, torch.Tensor) else None


class Called(Module):  # type: ignore[misc]
    """A user's module or function. It gives its results by name, and None for one that is no tensor."""

    def __init__(self, module: Any, template: Template, inputs: tuple[str, ...]) -> None:
        super().__init__()
        self.module, self.template, self.inputs = module, template, inputs

    def forward(self, *tensors: Any) -> dict[str, Any]:
        tree, keywords = self.template.tree
        values = pytree.tree_unflatten(self.template.with_tensors(tensors), tree)
        leaves = list(_leaves(invoke(self.module, values, keywords)))
        names = output_names((path for path, _ in leaves), self.inputs)
        return {name: _as_tensor(leaf) for name, (_, leaf) in zip(names, leaves, strict=True)}


def class_of(listing: Listing) -> str:
    head = ", ".join(["self", *listing.parameters])
    body = indent("\n".join(listing.lines("self.{}_")), " " * 8)
    return (
        "class Model(torch.nn.Module):\n"
        "    def __init__(self, weights):\n"
        "        super().__init__()\n"
        "        for name, tensor in weights.items():\n"
        '            self.register_buffer(name + "_", tensor)\n\n'
        f"    def forward({head}):\n{body}"
    )


class Listed(Module):  # type: ignore[misc]
    def __init__(self, listing: Listing) -> None:
        super().__init__()
        names: dict[str, Any] = {"__name__": __name__}
        exec("\n".join([PRELUDE, *listing.helpers, class_of(listing)]), names)
        # Dynamo would look the function's globals up in the module that they name.
        del names["__name__"]
        self.listing = listing
        self.module = names["Model"](
            {name: to_tensor(value) for name, value in listing.weights.items()}
        ).eval()

    def forward(self, *tensors: Any) -> dict[str, Any]:
        return dict(zip(self.listing.outputs, self.module(*tensors), strict=True))


class Packed(Module):  # type: ignore[misc]
    def __init__(self, pack: Pack) -> None:
        super().__init__()
        self.members = torch.nn.ModuleDict({prefix: Flat(model) for prefix, model in pack.members})

    def forward(self, *tensors: Any) -> dict[str, Any]:
        results, start = {}, 0
        for prefix, member in self.members.items():
            own = member.by_name(*tensors[start : (start := start + len(member.inputs))])
            results.update({prefix + name: tensor for name, tensor in own.items()})
        return results


class Flat(Module):  # type: ignore[misc]
    """Takes and gives the tensors of the model's signature, in order, and changes neither them nor itself."""

    def __init__(self, model: Model, body: Any = None) -> None:
        super().__init__()
        settle()
        body = pickling.load(model) if body is None else body
        self.body = (
            Listed(body) if isinstance(body, Listing) else Packed(body) if isinstance(body, Pack) else body
        )
        own, whole = model.signature(), not isinstance(body, Pack)
        self.inputs = [spec.tensor for spec in own.inputs]
        self.outputs = [spec.tensor for spec in own.outputs]
        self.training = self.body.training = False
        # A pack's members see to their own.
        self.state = [spec.tensor for spec in own.inputs if spec.is_state and whole]
        self.updates = {spec.tensor: spec.updates for spec in own.outputs if spec.updates and whole}

    def by_name(self, *tensors: Any) -> dict[str, Any]:
        written = {*self.updates.values(), *self.state}
        given = {
            name: x.clone() if name in written else x for name, x in zip(self.inputs, tensors, strict=True)
        }
        arguments = tuple(x for name, x in given.items() if name not in self.state)
        if self.state:
            buffers = {f"module.{name}": given[name] for name in self.state}
            results = torch.func.functional_call(self.body, buffers, arguments, tie_weights=False)
            given.update({name: buffers[f"module.{name}"] for name in self.state})
        else:
            results = self.body(*arguments)
        return {**results, **{name: given[source] for name, source in self.updates.items()}}

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        results = self.by_name(*tensors)
        return tuple(results[name] for name in self.outputs)
