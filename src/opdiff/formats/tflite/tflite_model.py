"""TFLite flatbuffers. Reading them needs only LiteRT."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.formats.common import external_file, read_model_file, telling_ops, unused_name
from opdiff.formats.names import Format
from opdiff.frameworks import lazy

schema = lazy("ai_edge_litert.schema_py_generated")

IDENTIFIER = b"TFL3"
DEFAULT_SIGNATURE = "serving_default"
PLUMBING = frozenset({"CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE"})
# The custom operators that LiteRT's own resolvers register.
_REGISTERED = frozenset({"AudioSpectrogram", "Mfcc", "NumericVerify", "TFLite_Detection_PostProcess"})


def parse(model: Model) -> Any:
    """A `ModelT` of the caller's own. Its arrays are read-only views of the model's bytes.

    What is stored after the flatbuffer moves into it, since its offset would be stale in another file.
    """
    content = model.read()
    parsed = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in parsed.buffers or ():
        if buffer.offset > 1:
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    for operator in (each for graph in parsed.subgraphs for each in graph.operators or ()):
        if (offset := operator.largeCustomOptionsOffset) > 1:
            operator.customOptions = np.frombuffer(content, np.uint8, operator.largeCustomOptionsSize, offset)
        operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    parsed.metadata = [each for each in parsed.metadata or () if each.name != b"buffer_location"] or None
    return parsed


def serialize(parsed: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder(1024)
    builder.Finish(parsed.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def from_bytes(data: bytes) -> Model:
    """Inputs and outputs are named as in the model's signatures or, if it has none, after their tensors."""
    root = schema.Model.GetRootAs(data, 0)
    signatures = [_signature(root, root.SignatureDefs(index)) for index in range(root.SignatureDefsLength())]
    signatures.sort(key=lambda signature: signature.name != MAIN)
    graphs = [root.Subgraphs(index) for index in range(root.SubgraphsLength())]
    names = operator_names(root)
    ops = [names[op.OpcodeIndex()] for graph in graphs for op in operators(graph)]
    return Model(
        Format.TFLITE,
        data,
        tuple(signatures) or (_unnamed_signature(graphs[0]),),
        telling_ops(ops, PLUMBING),
        stateful="ASSIGN_VARIABLE" in ops or any(_has_variable_tensor(graph) for graph in graphs),
    )


def read(path: Path) -> Model:
    data = read_model_file(path)
    if data[4:8] != IDENTIFIER:
        raise UsageError(f"{path} is not a TFLite model")
    try:
        parsed = schema.ModelT.InitFromPackedBuf(data, 0)
        if not parsed.subgraphs or any(each.offset + each.size > len(data) for each in parsed.buffers or ()):
            raise ValueError("a part lies past the end")
        model = replace(from_bytes(data), content=path)
        return _with_external_buffers(model, path) if parsed.externalBuffers else model
    except (struct.error, IndexError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{path} is cut short or damaged") from error


def _with_external_buffers(model: Model, path: Path) -> Model:
    """LiteRT's interpreter and the other tools read no weights from other files."""
    parsed, places = parse(model), {}
    for each in parsed.externalBuffers:
        name = parsed.externalBufferGroups[each.group].name.decode()
        if each.packing not in (None, b"", b"unpacked"):
            raise UsageError(f"{path}: its external data {name} is packed for one accelerator")
        file = external_file(path, name, each.offset + each.length)
        places[each.id] = len(parsed.buffers)
        parsed.buffers.append(schema.BufferT(np.fromfile(file, np.uint8, each.length, offset=each.offset)))
    for tensor in (each for graph in parsed.subgraphs for each in graph.tensors or () if each.externalBuffer):
        tensor.buffer, tensor.externalBuffer = places[tensor.externalBuffer], 0
    parsed.externalBuffers = parsed.externalBufferGroups = None
    return replace(
        model, content=serialize(parsed), notes=("the external buffers were moved into the model",)
    )


def tensor_names(graph: Any) -> list[str]:
    """The names that `TensorSpec.tensor` uses for the tensors of a `SubGraph` or `SubGraphT`, by index.

    They are the file's own, except where those are missing or repeat.
    """
    if hasattr(graph, "tensors"):
        given = [tensor.name for tensor in graph.tensors or ()]
    else:
        given = [graph.Tensors(index).Name() for index in range(graph.TensorsLength())]
    names: dict[str, None] = {}
    for index, name in enumerate(given):
        text = name.decode(errors="replace") if isinstance(name, bytes) else name
        names[text if text and text not in names else unused_name(f"{text or 'tensor'}#{index}", names)] = (
            None
        )
    return list(names)


def subgraph_index(root: Any, signature: Signature) -> int:
    for index in range(root.SignatureDefsLength()):
        if root.SignatureDefs(index).SignatureKey() == signature.symbol.encode():
            return int(root.SignatureDefs(index).SubgraphIndex())
    return 0


def operators(graph: Any) -> list[Any]:
    return [graph.Operators(index) for index in range(graph.OperatorsLength())]


def listed(numbers: Any) -> list[int]:
    """A vector of a `ModelT`, which may be absent."""
    return [] if numbers is None else [int(number) for number in numbers]


def reached_subgraphs(parsed: Any, first: int) -> set[int]:
    """This subgraph of a `ModelT`, and those that it calls at any depth."""
    reached, waiting = set(), [first]
    while waiting:
        if (index := waiting.pop()) not in reached:
            reached.add(index)
            waiting += [
                each
                for operator in parsed.subgraphs[index].operators or ()
                for each in called_subgraphs(operator)
            ]
    return reached


def called_subgraphs(operator: Any) -> Iterator[int]:
    for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
        for key, value in vars(options).items():
            if key.endswith("SubgraphIndex"):
                yield value
            elif key.endswith("SubgraphIndices"):
                yield from listed(value)


def operators_by_entry(model: Model) -> dict[str, list[tuple[str, Any]]]:
    """The name and the `OperatorT` of all that each entry point reaches."""
    root, parsed = schema.Model.GetRootAs(model.read(), 0), parse(model)
    names = operator_names(root)
    return {
        signature.name: [
            (names[operator.opcodeIndex], operator)
            for at in sorted(reached_subgraphs(parsed, subgraph_index(root, signature)))
            for operator in parsed.subgraphs[at].operators or ()
        ]
        for signature in model.signatures
    }


def foreign_operators(model: Model) -> dict[str, str]:
    known = {*_enum_names("BuiltinOperator").values(), *_REGISTERED}
    if known.issuperset(operator_names(schema.Model.GetRootAs(model.read(), 0))):
        return {}
    reached = operators_by_entry(model).items()
    return {entry: name for entry, each in reached for name, _ in reversed(each) if name not in known}


def with_only(model: Model, signatures: Sequence[Signature]) -> Model:
    """With the other entry points emptied, since LiteRT loads no model with an operator that it lacks."""
    root, parsed = schema.Model.GetRootAs(model.read(), 0), parse(model)
    kept = {at for each in signatures for at in reached_subgraphs(parsed, subgraph_index(root, each))}
    for index in set(range(len(parsed.subgraphs))) - kept:
        parsed.subgraphs[index] = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    parsed.signatureDefs = [each for each in parsed.signatureDefs if each.subgraphIndex in kept]
    return replace(from_bytes(serialize(parsed)), signatures=tuple(signatures), notes=model.notes)


def entry_first(model: Model) -> Model:
    """With its first entry point as subgraph 0, whose tensors have the specs' names, and no signatures."""
    signature, parsed = model.signature(), parse(model)
    at = subgraph_index(schema.Model.GetRootAs(model.read(), 0), signature)
    graphs, swap = parsed.subgraphs, {0: at, at: 0}
    graphs[0], graphs[at] = graphs[at], graphs[0]
    for operator in (each for graph in graphs for each in graph.operators or ()):
        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
            for key, value in vars(options).items():
                if key.endswith("SubgraphIndex"):
                    setattr(options, key, swap.get(value, value))
                elif key.endswith("SubgraphIndices"):
                    setattr(options, key, [swap.get(each, each) for each in listed(value)])
    for tensor, name in zip(graphs[0].tensors, tensor_names(graphs[0]), strict=True):
        tensor.name = name
    parsed.signatureDefs = None
    return replace(model, content=serialize(parsed), signatures=(replace(signature, symbol=""),))


def operator_names(root: Any) -> list[str]:
    """By opcode index: a builtin's name, such as "CONV_2D", or a custom operator's code."""
    builtins = _enum_names("BuiltinOperator")
    names = []
    for index in range(root.OperatorCodesLength()):
        code = root.OperatorCodes(index)
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = builtins.get(number, f"BUILTIN_{number}")
        names.append((code.CustomCode() or b"CUSTOM").decode(errors="replace") if name == "CUSTOM" else name)
    return names


def dtype_of(tensor_type: int) -> str:
    return _enum_names("TensorType")[tensor_type].lower()


@cache
def _enum_names(enum: str) -> dict[int, str]:
    return {value: name for name, value in vars(getattr(schema, enum)).items() if name.isupper()}


def _has_variable_tensor(graph: Any) -> bool:
    return any(graph.Tensors(index).IsVariable() for index in range(graph.TensorsLength()))


def _signature(root: Any, definition: Any) -> Signature:
    graph = root.Subgraphs(definition.SubgraphIndex())
    names = tensor_names(graph)

    def specs(entries: list[Any]) -> tuple[TensorSpec, ...]:
        return tuple(
            _spec(each.Name().decode(), graph.Tensors(each.TensorIndex()), names[each.TensorIndex()])
            for each in entries
        )

    key = definition.SignatureKey().decode()
    return Signature(
        MAIN if key == DEFAULT_SIGNATURE else key,
        specs([definition.Inputs(index) for index in range(definition.InputsLength())]),
        specs([definition.Outputs(index) for index in range(definition.OutputsLength())]),
        key,
    )


def _unnamed_signature(graph: Any) -> Signature:
    names = tensor_names(graph)

    def specs(indices: list[int]) -> tuple[TensorSpec, ...]:
        by_name: dict[str, TensorSpec] = {}
        for index in indices:
            name = unused_name(names[index], by_name)
            by_name[name] = _spec(name, graph.Tensors(index), names[index])
        return tuple(by_name.values())

    return Signature(
        MAIN,
        specs([graph.Inputs(index) for index in range(graph.InputsLength())]),
        specs([graph.Outputs(index) for index in range(graph.OutputsLength())]),
    )


def _spec(name: str, tensor: Any, tensor_name: str) -> TensorSpec:
    sizes = [tensor.ShapeSignature(axis) for axis in range(tensor.ShapeSignatureLength())]
    sizes = sizes or [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
    shape = tuple(None if size < 0 else size for size in sizes)
    return TensorSpec(name, dtype_of(tensor.Type()), shape, tensor_name)


def as_stored(model: Model) -> Model:
    """The model with its file's dtypes, where its signature shows floats for quantized integers."""
    whole = from_bytes(model.read())
    dtypes = {spec.tensor: spec.dtype for each in whole.signatures for spec in (*each.inputs, *each.outputs)}

    def stored(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        return tuple(replace(spec, dtype=dtypes.get(spec.tensor, spec.dtype)) for spec in specs)

    signatures = (
        replace(each, inputs=stored(each.inputs), outputs=stored(each.outputs)) for each in model.signatures
    )
    return replace(model, signatures=tuple(signatures))
