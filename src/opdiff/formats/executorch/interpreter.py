"""Runs a `.pte` file's instructions on eager PyTorch, to show what its lowering made. It imports PyTorch."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model
from opdiff.formats.executorch import pte
from opdiff.formats.executorch.pte import kind
from opdiff.formats.executorch.xnnpack import Delegate
from opdiff.formats.torch.modules import Module

_ON_NUMBERS = {
    **{
        name: getattr(operator, name)
        for name in [
            "add",
            "sub",
            "mul",
            "floordiv",
            "truediv",
            "mod",
            "neg",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
        ]
    },
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "sym_float": float,
    "sym_max": max,
    "sym_min": min,
    "sym_size": lambda tensor, axis: tensor.shape[axis],
    "sym_numel": lambda tensor: tensor.numel(),
    "_local_scalar_dense": lambda tensor: tensor.item(),
    "et_view": lambda tensor, sizes: tensor.reshape(sizes),
}


@functools.cache
def _overloads(name: str, overload: str) -> tuple[Any, Any]:
    """The variant that a kernel implements, which writes to `out`, and the one that returns its results."""
    home, _, short = name.partition("::")
    if home not in ("aten", "quantized_decomposed") or short in ("from_file", "save"):
        raise Unsupported(f"eager PyTorch does not run {name}")
    packet = getattr(getattr(torch.ops, home), short)
    own = getattr(packet, overload, None) if overload else packet.default

    def inputs(each: Any) -> list[tuple[str, str]]:
        options = ("dtype", "layout", "device", "pin_memory")
        kept = (a for a in each._schema.arguments if not (a.is_out or (a.kwarg_only and a.name in options)))
        return [(a.name, str(a.type)) for a in kept]

    variants = (getattr(packet, each) for each in packet.overloads())
    returning = [each for each in variants if not any(a.is_out for a in each._schema.arguments)]
    if own is None and home == "quantized_decomposed":  # Only ExecuTorch's own library has these variants.
        return None, packet.tensor if "Tensor" in overload else packet.default
    if not (fitting := [each for each in returning if own is not None and inputs(each) == inputs(own)]):
        raise Unsupported(f"{name}.{overload} has no variant that returns its result")
    return own, fitting[0]


class Interpreted(Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.module, self._model, self._plan = None, model, pte.plan_of(model)
        file = pte.parse(model)
        self._declared = [each.val for each in self._plan.values]
        self._values: dict[int, Any] = {}
        # By place in the planned memory, the tensor that was last written there.
        self._memory: dict[tuple[int, int], Any] = {}
        for index, value in enumerate(self._declared):
            if kind(value) == "Tensor" and value.data_buffer_idx:
                store = file.mutable_data if value.allocation_info else file.program.constant_buffer
                self._set(index, _stored(bytes(store[value.data_buffer_idx].storage), value))
        if others := {each.id for each in self._plan.delegates} - {pte.XNNPACK}:
            raise Unsupported(f"what the delegate {min(others)} runs cannot be read")
        self._delegates = [
            Delegate(pte.delegate_data(model, each), file.named_data) for each in self._plan.delegates
        ]

    def forward(self, *tensors: Any) -> dict[str, Any]:
        own = self._model.signature()
        for spec, tensor in zip(own.inputs, tensors, strict=True):
            self._set(self._plan.inputs[int(spec.tensor.rpartition("_")[2])], tensor)
        for instruction in (each.instr_args for chain in self._plan.chains for each in chain.instructions):
            if kind(instruction) == "KernelCall":
                self._kernel(self._plan.operators[instruction.op_index], instruction.args)
            elif kind(instruction) == "DelegateCall":
                delegate = self._delegates[instruction.delegate_index]
                results = delegate.run([self._get(each) for each in instruction.args[: delegate.inputs]])
                for index, result in zip(instruction.args[delegate.inputs :], results, strict=True):
                    self._set(index, result)
            elif kind(instruction) != "FreeCall":
                raise Unsupported("the program branches or loops")
        indices = {
            spec.tensor: self._plan.outputs[int(spec.tensor.rpartition("_")[2])] for spec in own.outputs
        }
        return {name: torch.as_tensor(self._get(index)) for name, index in indices.items()}

    def _set(self, index: int, value: Any) -> None:
        self._values[index] = value
        if place := getattr(self._declared[index], "allocation_info", None):
            self._memory[place.memory_id, place.memory_offset] = value

    def _get(self, index: int) -> Any:
        value = self._declared[index]
        if index in self._values:
            return self._values[index]
        if kind(value) in ("IntList", "TensorList", "OptionalTensorList"):
            return [None if each < 0 else self._get(each) for each in value.items]
        if kind(value) != "Tensor":
            return pte.plain(value)
        place, dtype = value.allocation_info, pte.tensors.get_scalar_type(value.scalar_type)
        # A view has no instruction, only its base's place. A buffer that nothing has written starts as zeros.
        base = place and self._memory.get((place.memory_id, place.memory_offset))
        if base is not None and (base.dtype, base.numel()) == (dtype, math.prod(value.sizes)):
            return base.reshape(value.sizes)
        return torch.zeros(value.sizes, dtype=dtype)

    def _kernel(self, called: Any, args: Sequence[int]) -> None:
        name = called.name.partition("::")[2]
        if name in _ON_NUMBERS and (
            called.name.startswith("executorch_prim") or name[0] == "_" or "sym_" in name
        ):
            self._set(args[-1], _ON_NUMBERS[name](*map(self._get, args[:-1])))
        elif called.name in ("dim_order_ops::_to_dim_order_copy", "dim_order_ops::_clone_dim_order"):
            self._set(args[-1], self._get(args[0]).to(self._dtype(args[-1])))
        elif called.name == "dim_order_ops::_empty_dim_order":
            self._set(args[-1], torch.zeros(self._get(args[0]), dtype=self._dtype(args[-1])))
        elif called.name == "aten::copy_":
            self._set(args[0], copied := torch.ops.aten.copy(self._get(args[0]), self._get(args[1])))
            self._set(args[-1], copied)
        else:
            self._operator(*_overloads(called.name, called.overload), args)

    def _dtype(self, index: int) -> Any:
        return pte.tensors.get_scalar_type(self._declared[index].scalar_type)

    def _operator(self, own: Any, returning: Any, args: Sequence[int]) -> None:
        parameters = list(zip((own or returning)._schema.arguments, args, strict=False))
        outs = [index for each, index in parameters if each.is_out] or [args[-1]]
        outs = [item for index in outs for item in getattr(self._declared[index], "items", [index])]
        given = {each.name: _typed(each, self._get(index)) for each, index in parameters if not each.is_out}
        if "dtype" not in given and any(each.name == "dtype" for each in returning._schema.arguments):
            given["dtype"] = self._dtype(outs[0])
        positional = [given.pop(each.name) for each in returning._schema.arguments if not each.kwarg_only]
        results = returning(*positional, **given)
        for index, result in zip(
            outs, results if isinstance(results, list | tuple) else [results], strict=True
        ):
            self._set(index, result)


def _typed(parameter: Any, value: Any) -> Any:
    """The file holds a dtype or a memory format as a number."""
    declared = str(parameter.real_type)
    if isinstance(value, int) and "ScalarType" in declared:
        return pte.tensors.get_scalar_type(value)
    return None if "MemoryFormat" in declared or "Layout" in declared else value


def _stored(data: bytes, value: Any) -> Any:
    dtype, count = pte.tensors.get_scalar_type(value.scalar_type), math.prod(value.sizes)
    flat = (
        torch.frombuffer(bytearray(data), dtype=dtype, count=count) if count else torch.zeros(0, dtype=dtype)
    )
    order = list(value.dim_order)
    return flat.reshape([value.sizes[axis] for axis in order]).permute(
        [order.index(at) for at in range(len(order))]
    )
