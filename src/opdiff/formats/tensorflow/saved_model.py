"""TensorFlow SavedModels: a user's folder, or the bytes of a zip of one."""

import io
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.case import Call
from opdiff.core.errors import UsageError
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.core.model_format import ON_LOADING
from opdiff.core.tensors import as_array, as_dtype
from opdiff.formats.common import read_model_file, telling_ops, unused_name
from opdiff.formats.names import Format
from opdiff.formats.nesting import flatten, flatten_outputs
from opdiff.formats.tensorflow import graphdef
from opdiff.formats.tensorflow.side_effects import SavedGraph
from opdiff.formats.tensorflow.stable_names import stabilize
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

DEFAULT_SIGNATURE = "serving_default"
WRITES_STATE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|Resource(Scatter|Apply|SparseApply|StridedSliceAssign|CountUpTo).*"
    r"|Scatter(Nd)?(Update|Add|Sub)|Rng(ReadAnd)?Skip|LookupTable(Insert|Remove)(V2)?"
)


def from_module(
    module: Any, calls: Sequence[tuple[str, tuple[Any, ...], dict[str, Any]]]
) -> tuple[Model, tuple[Call, ...]]:
    """A model of the module's called functions, with its variables as they are now, and the calls on it.

    A function that is traced more than once becomes the entry points "name", "name_1" and so on.
    Outputs are named by `flatten_outputs`, and a function that returns nothing gets the output "done".
    """
    entries: dict[tuple[str, str], str] = {}
    functions: dict[str, Any] = {}
    flat_calls = []
    for name, args, kwargs in calls:
        function = getattr(module, name)
        traced = _trace(function, args, kwargs)
        specs = _bound(function, *traced.structured_input_signature)
        if (name, traced.name) not in entries:
            entry = entries[name, traced.name] = unused_name(name, functions)
            functions[entry] = _with_flat_names(traced, specs)
        inputs = _flat_inputs(specs, _bound(function, args, kwargs))
        flat_calls.append(Call(inputs, entries[name, traced.name]))
    with tempfile.TemporaryDirectory() as saved:
        signatures = {_key(entry): function for entry, function in functions.items()}
        tf.saved_model.save(_holder(module, functions.values()), saved, signatures=signatures)
        proto = _proto(Path(saved))
        stabilize(proto.meta_graphs[0])
        described = {entry: _signature(proto, _key(entry), entry) for entry in functions}
        model = _model(zipped(proto, Path(saved)), described.values(), functions.values())
    return model, tuple(flat_calls)


def read(path: Path) -> Model:
    """The signature "serving_default" comes first, as the entry point "main"."""
    if path.name == "saved_model.pb":
        path = path.parent
    proto = _proto(path)
    for graph in _served(proto):
        if effect := SavedGraph(graph).on_loading():
            raise UsageError(f"{path} is not loaded, since {effect}")
    try:
        loaded = load(path)
    except Exception as error:
        if unknown := re.search(r"Op type not registered '(\w+)'", str(error)):
            raise UsageError(f"{path} uses the custom operator {unknown[1]}") from error
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"{path} is not a whole SavedModel: {reason}") from error
    keys = sorted(loaded.signatures, key=lambda key: (key != DEFAULT_SIGNATURE, key))
    if not keys:
        raise UsageError(f"{path} has no signature; save it with tf.saved_model.save(..., signatures=...)")
    names = {key: unused_name(MAIN, keys) if key == DEFAULT_SIGNATURE else key for key in keys}
    signatures = [_signature(proto, key, name) for key, name in names.items()]
    return _model(path, signatures, [loaded.signatures[key] for key in keys])


def with_only(model: Model, signatures: Sequence[Signature]) -> Model:
    """The model with the operators and state of just these entry points."""
    with folder(model) as path:
        restored = load(path)
    return _model(model.content, signatures, [restored.signatures[each.symbol] for each in signatures])


def served_graphs(model: Model) -> list[Any]:
    """The MetaGraphDefs that loading may choose."""
    with folder(model) as path:
        return _served(_proto(path))


def meta_graphs(path: Path) -> Sequence[Any]:
    return list(_proto(path).meta_graphs)


def _served(proto: Any) -> list[Any]:
    graphs = proto.meta_graphs
    return [each for each in graphs if len(graphs) == 1 or "serve" in each.meta_info_def.tags]


def load(path: Path) -> Any:
    """The restored object. Its signatures live only as long as it does."""
    several = len(_proto(path).meta_graphs) > 1
    return tf.saved_model.load(str(path), tags=["serve"] if several else None)


@contextmanager
def folder(model: Model) -> Iterator[Path]:
    """The model as a folder, to be read only."""
    if isinstance(model.content, Path) and model.content.is_dir():
        yield model.content
        return
    with tempfile.TemporaryDirectory() as unpacked, zipfile.ZipFile(io.BytesIO(model.read())) as archive:
        archive.extractall(unpacked)
        yield Path(unpacked)


def from_graphdef(model: Model) -> Model:
    """The same graph as a SavedModel with one signature."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    proto, signature = SavedModel(saved_model_schema_version=1), model.signature()
    graph = proto.meta_graphs.add(graph_def=graphdef.parse(model))
    graph.meta_info_def.tags.append("serve")
    definition = graph.signature_def[DEFAULT_SIGNATURE]
    for specs, tensors in ((signature.inputs, definition.inputs), (signature.outputs, definition.outputs)):
        for spec in specs:
            tensors[spec.name].name = spec.tensor
            tensors[spec.name].dtype = tf.as_dtype(spec.dtype).as_datatype_enum
            tensors[spec.name].tensor_shape.CopyFrom(graphdef.tensor_shape(spec).as_proto())
    signatures = (replace(signature, symbol=DEFAULT_SIGNATURE),)
    return replace(model, format=Format.SAVED_MODEL, content=zipped(proto), signatures=signatures)


def frozen(model: Model) -> Model:
    """The first entry point as a GraphDef, with the same names."""
    signature = model.signature()
    with folder(model) as path:
        restored = load(path)
        function = restored.signatures[signature.symbol]
        graph_def = graphdef.frozen_graph(function)
    inputs, outputs = tensors_of(function)
    graph = graphdef.from_graph(
        graph_def,
        {spec.name: inputs[spec.name] for spec in signature.inputs},
        {spec.name: outputs[spec.name] for spec in signature.outputs},
    )
    return replace(graph, signatures=(replace(graph.signature(), name=signature.name),))


def tensors_of(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A loaded signature's inputs and outputs, by their keys."""
    inputs = dict(zip(function._arg_keywords, function.inputs, strict=False))
    return inputs, dict(zip(sorted(function.structured_outputs), function.outputs, strict=True))


def distinct_signatures(model: Model) -> tuple[Signature, ...]:
    """Without "serve" if it is the default signature under a second name, as Keras exports it."""
    alike = [each for each in model.signatures if each.symbol in (DEFAULT_SIGNATURE, "serve")]
    if len(alike) < 2:
        return model.signatures
    with folder(model) as path:
        restored = load(path)
    first, second = (_call_of(restored.signatures[each.symbol]) for each in alike)
    return tuple(each for each in model.signatures if each.symbol != "serve" or first != second)


def _call_of(signature: Any) -> list[Any]:
    """A signature wraps one call: of which function, on which arguments, with its results in which order."""
    nodes = signature.graph.as_graph_def().node
    calls = [node for node in nodes if node.op.endswith("PartitionedCall")]
    wiring = [
        (node.op, list(node.input), node.attr["f"].func.name if node in calls else "") for node in nodes
    ]
    return wiring if len(calls) == 1 else [signature]


def as_default_signature(model: Model) -> Model:
    """The model with its first entry point as "serving_default", for tools that load no other."""
    signature = model.signature()
    if signature.symbol == DEFAULT_SIGNATURE:
        return model
    with folder(model) as path:
        proto = _proto(path)
        for definitions in (graph.signature_def for graph in proto.meta_graphs):
            if signature.symbol in definitions:
                definitions[DEFAULT_SIGNATURE].CopyFrom(definitions[signature.symbol])
                for key in set(definitions) - {DEFAULT_SIGNATURE, "__saved_model_init_op"}:
                    del definitions[key]
        content = zipped(proto, path)
    return replace(model, content=content, signatures=(replace(signature, symbol=DEFAULT_SIGNATURE),))


def self_contained(model: Model) -> Model:
    with folder(model) as path:
        return replace(model, content=zipped(_proto(path), path))


def zipped(proto: Any, path: Path | None = None) -> bytes:
    """A zip of the graph and a folder's other files, which depends only on their names and content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("saved_model.pb"), proto.SerializeToString(deterministic=True))
        for name, file in _files(path) if path else ():
            archive.writestr(zipfile.ZipInfo(name), file.read_bytes())
    return buffer.getvalue()


def _files(path: Path) -> list[tuple[str, Path]]:
    files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
    # The fingerprint holds a random id, and nothing needs it.
    return sorted(each for each in files.items() if each[0] not in ("fingerprint.pb", "saved_model.pb"))


def _key(entry: str) -> str:
    return DEFAULT_SIGNATURE if entry == MAIN else re.sub(r"^_+", "call_", entry)


def _proto(path: Path) -> Any:
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    file = path / "saved_model.pb"
    if not file.is_file():
        raise UsageError(f"{path} is not a SavedModel: it holds no saved_model.pb")
    try:
        return SavedModel.FromString(read_model_file(file))
    except DecodeError as error:
        raise UsageError(f"{file} is not a SavedModel's graph, or is cut short") from error


def _signature(proto: Any, key: str, name: str) -> Signature:
    definition = next(graph.signature_def[key] for graph in proto.meta_graphs if key in graph.signature_def)

    def specs(tensors: Any) -> tuple[TensorSpec, ...]:
        return tuple(
            graphdef.spec_of(label, tf.TensorSpec(tf.TensorShape(info.tensor_shape), info.dtype), info.name)
            for label, info in sorted(tensors.items())
        )

    return Signature(name, specs(definition.inputs), specs(definition.outputs), key)


def _model(content: bytes | Path, signatures: Iterable[Signature], functions: Iterable[Any]) -> Model:
    ops = [op for function in functions for op in graphdef.operator_types(function.graph.as_graph_def())]
    return Model(
        Format.SAVED_MODEL,
        content,
        tuple(signatures),
        telling_ops(ops, graphdef.PLUMBING),
        stateful=any(WRITES_STATE.fullmatch(op) for op in set(ops)),
    )


def _trace(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function.input_signature is not None:
        return function.get_concrete_function()

    def as_spec(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        return tf.TensorSpec(value.shape, tf.as_dtype(as_dtype(value.dtype)))

    args, kwargs = tf.nest.map_structure(as_spec, (args, kwargs))
    return function.get_concrete_function(*args, **kwargs)


def _bound(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function.function_type.bind(*args, **kwargs)


def _named_specs(specs: Any) -> dict[str, tuple[tuple[Any, ...], Any]]:
    """By input name: the path to each tensor among the arguments, and its spec."""
    from tensorflow.python.util import nest

    named: dict[str, tuple[tuple[Any, ...], Any]] = {}
    for path, spec in nest.flatten_with_tuple_paths(dict(specs.arguments)):
        if isinstance(spec, tf.TensorSpec):
            name = next(iter(flatten(spec, "_".join(map(str, path))))).lstrip("_").lower()
            named[unused_name(name, named)] = path, spec
    return named


def _flat_inputs(specs: Any, given: Any) -> dict[str, Any]:
    given.apply_defaults()
    inputs = {}
    for name, (path, spec) in _named_specs(specs).items():
        value = given.arguments
        for step in path:
            value = getattr(value, step) if hasattr(value, "_fields") else value[step]
        inputs[name] = as_array(value).astype(as_dtype(spec.dtype))
    return inputs


def _with_flat_names(traced: Any, specs: Any) -> Any:
    named = _named_specs(specs)

    def entry(**inputs: Any) -> dict[str, Any]:
        tensors = iter([inputs[name] for name in named])
        arguments = tf.nest.map_structure(
            lambda leaf: next(tensors) if isinstance(leaf, tf.TensorSpec) else leaf, dict(specs.arguments)
        )
        bound = type(specs)(specs.signature, arguments)
        # A signature is whatever its outputs need, so converters would drop one that has none.
        return flatten_outputs(traced(*bound.args, **bound.kwargs)) or {"done": tf.constant(1)}

    flat = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, (_, spec) in named.items()}
    return tf.function(entry, autograph=False).get_concrete_function(**flat)


def _holder(module: Any, functions: Collection[Any]) -> Any:
    """An object with the state that the functions use. Saving the module would trace all its other ones."""
    holder = tf.Module()
    variables = {id(variable.handle): variable for function in functions for variable in function.variables}
    captured = (tensor for function in functions for tensor in function.captured_inputs)
    resources = dict.fromkeys(id(tensor) for tensor in captured if tensor.dtype == tf.resource)
    holder.state = [variables[key] for key in resources if key in variables]
    if resources.keys() - variables.keys():
        holder.module = module
    return holder


def save_graph(model: Model, signature: Signature, path: Path) -> None:
    """Saves a GraphDef as a function with the names in `signature`."""
    definition, own = graphdef.parse(model), model.signature()

    def serve(*inputs: Any) -> dict[str, Any]:
        fed = {spec.tensor: tensor for spec, tensor in zip(own.inputs, inputs, strict=True)}
        outputs = tf.import_graph_def(definition, fed, [spec.tensor for spec in own.outputs], name="")
        return {spec.name: tensor for spec, tensor in zip(signature.outputs, outputs, strict=True)}

    specs = [tf.TensorSpec(graphdef.tensor_shape(spec), spec.dtype, spec.name) for spec in signature.inputs]
    module = tf.Module()
    module.serve = tf.function(serve, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(path), signatures=module.serve.get_concrete_function())


def side_effects(model: Model) -> dict[str, str]:
    graphs = [SavedGraph(each) for each in served_graphs(model)]
    found = {ON_LOADING: [graph.on_loading() for graph in graphs]}
    found |= {each.name: [graph.on_calling(each.symbol) for graph in graphs] for each in model.signatures}
    return {entry: max(effects, default="") for entry, effects in found.items()}
