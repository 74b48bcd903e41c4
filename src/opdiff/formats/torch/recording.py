"""Records the operators that eager PyTorch runs, as a graph in which no tensor is written twice.

It imports PyTorch. In inference mode, the dispatcher shows composite operators such as `linear` whole, as
`torch.export` hands them to converters.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Node
from opdiff.core.semantics import Function, Operand, Semantics
from opdiff.core.tensors import Array, as_dtype
from opdiff.formats.common import unused_name
from opdiff.formats.eager.listing import Listing, filled, number
from opdiff.formats.fusing import Fusing
from opdiff.formats.torch import semantics
from opdiff.formats.torch.spelling import Spelled, functional_name, op_name, spell
from opdiff.formats.torch.values import dtype_name, is_dense, to_array

_WRITTEN = """
def written(base, view, value):
    base = base.clone()
    view(base).copy_(value)
    return base
"""
_NOT_THE_USERS = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parents[1]) + "/", "<")
# `tolist` and `numpy` show only by what they call first.
_TAKING_OUT = ("item", "_local_scalar_dense", "resolve_conj")
_READING = (*_TAKING_OUT, "is_nonzero", "equal", "allclose")
_SIZED_BY_VALUES = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
_UNCHANGING = ("detach_", "requires_grad_", "lift_fresh")
# These read a tensor's storage, where a graph has only its elements.
_STRIDED = ("as_strided", "as_strided_copy", "as_strided_scatter")

# The interpreters of exported programs that are running. Each has the `origin` of the node that it is at.
interpreters: list[Any] = []


@dataclass(eq=False)
class _Held:
    """A tensor's latest value has this name. A view is result number `index` of `node`, on its `base`."""

    name: str
    base: "_Held | None" = None
    node: Node | None = None
    index: int = 0


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """It never stops the model. `problem` says why the record is no graph, and `trains` what is training."""

    supports_higher_order_operators = True

    def __init__(self, root: Any, inputs: Mapping[str, Any]) -> None:
        super().__init__()
        self.problem = self.trains = ""
        self.ops: dict[str, None] = {}
        self._nodes: list[Node] = []
        self._constants: dict[str, Array] = {}
        self._inputs, self._taken, self._counts = tuple(inputs), set(inputs), Counter[str]()
        self._held: Any = WeakIdKeyDictionary({tensor: _Held(name) for name, tensor in inputs.items()})
        is_module = isinstance(root, torch.nn.Module)
        self._modules = dict(root.named_modules()) if is_module else {}
        weights = itertools.chain(root.named_parameters(), root.named_buffers()) if is_module else ()
        self._weights = {id(tensor): name for name, tensor in weights}
        self._stack: list[str] = []
        # The addresses of storages. Those of inputs and buffers are older than any, so none is reused.
        self._written: set[int] = set()
        self._reads_values, self._hidden_ways = False, ""
        self._fusing = Fusing()

    @contextmanager
    def recording(self) -> Iterator[None]:
        handles = []
        for path, module in self._modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                handles.append(module.register_forward_pre_hook(lambda *_, at=path: self._stack.append(at)))
                handles.append(module.register_forward_hook(lambda *_: self._leave()))
        try:
            with torch.inference_mode(), self:
                yield
        finally:
            for handle in handles:
                handle.remove()

    def _leave(self) -> None:
        self._stack.pop()

    def wrote(self, tensor: Any) -> bool:
        return is_dense(tensor) and tensor.untyped_storage()._cdata in self._written

    def listing(self, outputs: Mapping[str, Any]) -> Listing:
        if self.problem:
            raise Unsupported(self.problem)
        renamed: dict[str, str] = {}
        for name, tensor in outputs.items():
            own = self._current(self._of(tensor))
            if own in renamed or own in self._constants or own in self._inputs:
                copy = Node(
                    "", "aten.clone", (own,), ("",), {"code": "_0.clone()"}, Semantics(Function.IDENTITY)
                )
                own = self._add(copy).outputs[0]
            renamed[own] = name
        for name in sorted(outputs.keys() & self._taken - renamed.keys()):
            renamed[name] = unused_name(name, self._taken)

        def new(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(renamed.get(name, name) for name in names)

        nodes = tuple(
            replace(node, inputs=new(node.inputs), outputs=new(node.outputs)) for node in self._nodes
        )
        constants = {renamed.get(name, name): value for name, value in self._constants.items()}
        return Listing(
            self._inputs, tuple(outputs), nodes, constants, self._reads_values, self._hidden_ways
        ).pruned()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(operator, torch._ops.HigherOrderOperator):
            return self._nested(operator, args, kwargs)
        if operator.overloadpacket.__name__ in _UNCHANGING:
            return operator(*args, **kwargs)
        try:
            spelled = spell(operator, args, kwargs)
            before = self._before(spelled)
        except Unsupported as error:
            self.problem, before = self.problem or f"{op_name(operator)}: {error}", None
        for at, parameter in enumerate(operator._schema.arguments if operator._schema.is_mutable else ()):
            value = args[at] if at < len(args) else kwargs.get(parameter.name)
            if parameter.alias_info and parameter.alias_info.is_write and isinstance(value, torch.Tensor):
                self._written |= {value.untyped_storage()._cdata} if is_dense(value) else set()
        result = operator(*args, **kwargs)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if any(isinstance(each, torch.Tensor) for each in results):
            self.ops[op_name(operator)] = None
        self._reads_values |= operator.overloadpacket.__name__ in _READING or not _SIZED_BY_VALUES.isdisjoint(
            operator.tags
        )
        if before is not None:
            try:
                self._after(spelled, before, results, isinstance(result, list | tuple))
            except Unsupported as error:
                self.problem = self.problem or f"{op_name(operator)}: {error}"
        return result

    def _nested(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if operator.__name__ == "cond":
            with self:
                return args[1 if args[0] else 2](*args[3])
        self.problem = self.problem or f"{operator.__name__} holds a graph of its own"
        self.ops[operator.__name__] = None
        return operator(*args, **kwargs)

    def _before(self, spelled: Spelled) -> list[str]:
        """The names of the operands. It keeps a constant's value from being written to."""
        tensors = [each for each in spelled.operands if isinstance(each, torch.Tensor)]
        self._note_training(spelled)
        if not all(map(is_dense, tensors)):
            raise Unsupported("it takes a sparse, nested, quantized or subclassed tensor")
        name, first = functional_name(spelled.operator), next(iter(tensors), None)
        if first is not None and name in _STRIDED and not _fills_its_storage(first):
            raise Unsupported("it reads the storage around a view")
        if semantics.updates_statistics(name, spelled.arguments):
            raise Unsupported("it updates running statistics")
        names = [
            self._current(self._of(each)) if isinstance(each, torch.Tensor) else self._number(each, first)
            for each in spelled.operands
        ]
        for at in spelled.written:
            held = self._of(spelled.operands[at])
            while held.base:
                held = held.base
            if held.name in self._constants:
                self._constants[held.name] = self._constants[held.name].copy()
        return names

    def _note_training(self, spelled: Spelled) -> None:
        module = self._modules.get(self._stack[-1]) if self._stack else None
        if self.trains or not (interpreters or (module is not None and module.training)):
            return
        given = {
            name: spelled.operands[each.position] if isinstance(each, Operand) else each
            for name, each in spelled.arguments.items()
        }
        if semantics.trains(functional_name(spelled.operator), given):
            layer = f"its layer {path}" if (path := self._origin()[0]) else "it"
            self.trains = f"{layer} runs {op_name(spelled.operator)}"

    def _after(self, spelled: Spelled, names: list[str], results: list[Any], unpacks: bool) -> None:
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        targets = [spelled.operands[at] for at in spelled.written]
        if any(not any(target is each for each in tensors) for target in targets):
            raise Unsupported("it writes to a tensor that it does not return")
        reshapes = torch.Tag.inplace_view in spelled.operator.tags
        first: Any = next(iter(spelled.operands), None)
        if (
            functional_name(spelled.operator) in _TAKING_OUT
            and first.is_floating_point()
            and self._is_computed(names[0])
        ):
            self._hidden_ways = "its code takes a float that it has computed out of its tensor"
        if not tensors or (len(results) == 1 and results[0] is first and not targets and not reshapes):
            return
        if len(tensors) < len(results) or not all(map(is_dense, tensors)):
            raise Unsupported("it gives something else than dense tensors")
        literals = {at: number(x) for at, x in enumerate(spelled.operands) if not isinstance(x, torch.Tensor)}
        attributes: dict[str, Any] = {
            "code": spelled.code,
            "unpacks": unpacks,
            "literals": literals,
            "helpers": spelled.helpers,
        }
        if "quant_min" in spelled.arguments:
            attributes["levels"] = tuple(map(spelled.arguments.get, ("axis", "quant_min", "quant_max")))
        meaning = semantics.of(
            functional_name(spelled.operator), spelled.arguments, spelled.operands, tensors
        )
        module, line = self._origin()
        op = op_name(spelled.operator)
        node = self._add(Node("", op, tuple(names), ("",) * len(tensors), attributes, meaning, module, line))
        base = self._held.get(first) if isinstance(first, torch.Tensor) else None
        for index, (name, tensor) in enumerate(zip(node.outputs, tensors, strict=True)):
            if any(tensor is each for each in targets):
                self._write(self._of(tensor), name, node)
            elif base and torch._C._is_alias_of(tensor, first):
                self._held[tensor] = _Held(name, base, node, index)
            else:
                self._held[tensor] = _Held(name)

    def _is_computed(self, name: str) -> bool:
        return name not in self._constants and name not in self._inputs

    def _add(self, node: Node) -> Node:
        """Under new names."""
        name = self._name(node.op.partition(".")[2].strip("_"))
        many = len(node.outputs) > 1
        outputs = tuple(f"{name}.{at}" for at in range(len(node.outputs))) if many else (name,)
        node = replace(node, name=name, outputs=outputs)
        self._nodes.append(
            node := replace(node, semantics=self._fusing.in_turn(node.inputs, outputs, node.semantics))
        )
        return node

    def _name(self, stem: str) -> str:
        while (name := f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem) in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def _of(self, tensor: Any) -> _Held:
        if tensor not in self._held:
            name = self._name(self._weights.get(id(tensor), "constant"))
            with _disable_current_modes():
                self._constants[name] = to_array(tensor)
            self._held[tensor] = _Held(name)
        held: _Held = self._held[tensor]
        return held

    def _number(self, value: complex, beside: Any) -> str:
        """A Python number has the type of the tensor beside it, if that is of its kind or a wider one."""
        own = np.asarray(value)
        kind = as_dtype(dtype_name(beside.dtype)) if beside is not None else own.dtype
        inexact = beside is not None and (beside.is_floating_point() or beside.is_complex())
        if own.dtype.kind == "f" and not inexact:
            own = own.astype(np.float32)
        elif inexact and own.dtype.kind in "if":
            with np.errstate(all="ignore"):
                own = own.astype(kind)
        self._constants[name := self._name("number")] = own
        return name

    def _current(self, held: _Held) -> str:
        """A view is taken again if its base has been written to."""
        if held.base and held.node and (base := self._current(held.base)) != held.node.inputs[0]:
            held.node = self._add(replace(held.node, inputs=(base, *held.node.inputs[1:])))
            held.name = held.node.outputs[held.index]
        return held.name

    def _write(self, held: _Held, value: str, writer: Node) -> None:
        held.name = value
        if held.base is None or (view := held.node) is None:
            return
        others = [f"_{at}" for at in range(1, len(view.inputs))]
        code = filled(view.attributes["code"], ["_base", *others])
        code += f"[{held.index}]" if view.attributes.get("unpacks") else ""
        attributes = {
            "code": f"written(_0, lambda _base: {code}, _{len(view.inputs)})",
            "helpers": (_WRITTEN,),
            "literals": view.attributes.get("literals", {}),
        }
        inputs = (self._current(held.base), *view.inputs[1:], value)
        meaning = Semantics(
            Function.MOVE if view.semantics.function is not Function.EXACT else Function.EXACT
        )
        node = Node("", "aten.copy_", inputs, ("",), attributes, meaning, writer.module, writer.line)
        self._write(held.base, (whole := self._add(node).outputs[0]), writer)
        held.node = replace(view, inputs=(whole, *view.inputs[1:]))

    def _origin(self) -> tuple[str, str]:
        """The module's path and the line. An exported program says itself where its nodes came from."""
        if interpreters:
            return interpreters[-1].origin  # type: ignore[no-any-return]
        frame: Any = sys._getframe()
        while frame.f_code.co_filename.startswith(_NOT_THE_USERS) and frame.f_code.co_name != "by_name":
            frame = frame.f_back
        line = (
            ""
            if frame.f_code.co_name == "by_name"
            else f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        )
        return self._stack[-1] if self._stack else "", line


def _fills_its_storage(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes)
