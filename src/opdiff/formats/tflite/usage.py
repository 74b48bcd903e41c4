"""What a TFLite model really computes an entry point with: its operators, and its quantization."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from opdiff.core.model import Model, Signature, Steps
from opdiff.formats.tflite import tflite_model
from opdiff.formats.tflite.tflite_model import schema

CONVERSIONS = frozenset({"QUANTIZE", "DEQUANTIZE"})


# A tensor's dtype and quantization.
_Kind: TypeAlias = tuple[str, Steps | None]


@dataclass(frozen=True)
class Operator:
    """`quantized` and `floats` are the dtypes of its quantized and its floating-point tensors."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    quantized: frozenset[str]
    floats: frozenset[str]
    subgraphs: tuple[int, ...]


class Usage:
    """Reads each subgraph once, since every member of a pack asks about the same one."""

    def __init__(self, model: Model) -> None:
        self._root = schema.Model.GetRootAs(model.read(), 0)
        self._names = tflite_model.operator_names(self._root)
        self._operators: dict[int, list[Operator]] = {}
        self._indices: dict[int, dict[str, int]] = {}
        self._kinds: dict[int, list[_Kind]] = {}

    def subgraph(self, signature: Signature) -> int:
        return tflite_model.subgraph_index(self._root, signature)

    def tensor_indices(self, subgraph: int) -> dict[str, int]:
        if subgraph not in self._indices:
            names = tflite_model.tensor_names(self._root.Subgraphs(subgraph))
            self._indices[subgraph] = {name: index for index, name in enumerate(names)}
        return self._indices[subgraph]

    def quantized_interface(self, signature: Signature) -> dict[str, Steps]:
        """The inputs and outputs that are quantized, by `TensorSpec.tensor`."""
        subgraph = self.subgraph(signature)
        kinds, indices = self._kinds_in(subgraph), self.tensor_indices(subgraph)
        names = (spec.tensor for spec in (*signature.inputs, *signature.outputs) if spec.tensor in indices)
        return {name: how for name in names if (how := kinds[indices[name]][1])}

    def edge_steps(self, signature: Signature) -> dict[str, Steps]:
        """`quantized_interface`, and the float inputs that an operator quantizes first of all."""
        subgraph = self.subgraph(signature)
        kinds, indices = self._kinds_in(subgraph), self.tensor_indices(subgraph)
        inputs = {indices[spec.tensor]: spec.tensor for spec in signature.inputs}
        first = (op for op in self._read(subgraph) if op.name == "QUANTIZE" and op.inputs[0] in inputs)
        at_once = {inputs[op.inputs[0]]: how for op in first if (how := kinds[op.outputs[0]][1])}
        return at_once | self.quantized_interface(signature)

    def reaching(self, signature: Signature) -> list[Operator]:
        """The operators of the entry point's own subgraph that reach its outputs or write state."""
        subgraph = self.subgraph(signature)
        needed = {self.tensor_indices(subgraph).get(spec.tensor) for spec in signature.outputs}
        found = []
        for operator in reversed(self._read(subgraph)):
            if not operator.outputs or needed.intersection(operator.outputs):
                needed.update(operator.inputs)
                found.append(operator)
        return found[::-1]

    def has_blocks(self) -> bool:
        kinds = (kind for at in range(self._root.SubgraphsLength()) for kind in self._kinds_in(at))
        return any(how and math.isnan(how.scale) for _, how in kinds)

    def with_nested(self, operators: list[Operator]) -> Iterator[Operator]:
        seen: set[int] = set()
        pending = list(operators)
        for operator in pending:
            yield operator
            for subgraph in set(operator.subgraphs) - seen:
                seen.add(subgraph)
                pending.extend(self._read(subgraph))

    def _kinds_in(self, subgraph: int) -> list[_Kind]:
        if subgraph not in self._kinds:
            graph = self._root.Subgraphs(subgraph)
            self._kinds[subgraph] = [_kind(graph.Tensors(index)) for index in range(graph.TensorsLength())]
        return self._kinds[subgraph]

    def _read(self, subgraph: int) -> list[Operator]:
        if subgraph not in self._operators:
            graph, kinds = self._root.Subgraphs(subgraph), self._kinds_in(subgraph)
            self._operators[subgraph] = [self._operator(op, kinds) for op in tflite_model.operators(graph)]
        return self._operators[subgraph]

    def _operator(self, op: Any, kinds: list[_Kind]) -> Operator:
        name = self._names[op.OpcodeIndex()]
        inputs, outputs = _listed(op.InputsAsNumpy()), _listed(op.OutputsAsNumpy())
        used = [kinds[index] for index in (*inputs, *outputs) if index >= 0]
        quantized = frozenset(dtype for dtype, how in used if how)
        floats = frozenset(dtype for dtype, _ in used if "float" in dtype)
        return Operator(name, inputs, outputs, quantized, floats, _subgraphs(name, op))


def precisions(operators: Iterable[Operator]) -> list[str]:
    """The types that the operators compute in, such as "int8", or "float32" and "int8 weights"."""
    kinds: set[str] = set()
    for operator in operators:
        # Biases are quantized to 32 or 64 bits whatever the mode.
        narrow = operator.quantized - {"int32", "int64"}
        if operator.name == "DEQUANTIZE" and "float16" in operator.floats:
            kinds.add("float16 weights")
        elif operator.name in CONVERSIONS:
            continue
        elif operator.floats:
            kinds |= operator.floats | {f"{dtype} weights" for dtype in narrow}
        elif narrow:
            kinds.add("int16x8" if "int16" in narrow else "int8" if "int8" in narrow else min(narrow))
    return sorted(kinds, key=lambda kind: ("weights" in kind, kind))


def _subgraphs(name: str, op: Any) -> tuple[int, ...]:
    calls = name in ("IF", "WHILE") or name.startswith("STABLEHLO_")
    return tuple(tflite_model.called_subgraphs(schema.OperatorT.InitFromObj(op))) if calls else ()


def _listed(vector: Any) -> tuple[int, ...]:
    # The schema gives 0 for a vector that is absent.
    return () if isinstance(vector, int) else tuple(vector.tolist())


def _kind(tensor: Any) -> _Kind:
    dtype = tflite_model.dtype_of(tensor.Type())
    parameters = tensor.Quantization() if "int" in dtype else None
    if parameters is not None and parameters.DetailsType() > schema.QuantizationDetails.CustomQuantization:
        # The scales are a tensor of their own. Only weights have such, and theirs are not asked for.
        return dtype, Steps(dtype, math.nan, 0)
    if parameters is None or not parameters.ScaleLength() or not (scale := parameters.Scale(0)):
        return dtype, None
    return dtype, Steps(dtype, scale, parameters.ZeroPoint(0) if parameters.ZeroPointLength() else 0)
