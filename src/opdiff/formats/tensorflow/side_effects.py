"""Finds the TensorFlow operators in a graph that would touch files or the network, or run Python."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from opdiff.core.model import Model
from opdiff.formats.tensorflow import graphdef
from opdiff.formats.tensorflow.graphdef import CALLS, function_references, node_name

_WRITES, _READS, _CONNECTS = "writes files", "reads files", "uses the network"
_ALWAYS = {
    r"WriteFile|Save(V2|Slices|Dataset(V2)?)?|MergeV2Checkpoints|DatasetToTFRecord|Snapshot\w+|DumpTensor"
    r"|CreateSummary(File|Db)Writer|CalibrationStatisticsSaver|SqlDataset": _WRITES,
    r"ReaderRead\w*|RecordInput|Skipgram|MatchingFiles(Dataset)?|LoadDataset|ListSnapshotChunksDataset"
    r"|LoadAndRemapMatrix|GenerateVocabRemapping": _READS,
    r"(Try)?Rpc\w*|DataServiceDataset\w*|RegisterDataset\w*|DistributedSave": _CONNECTS,
    r"(Eager)?PyFunc(Stateless)?|DatasetFromGraph": "runs code",
}
# Harmless on the model's own assets and checkpoint. The path is the input at this position.
_PATH_INPUTS = {
    r"ReadFile|Restore(V2|Slice)?|(CSV|FixedLengthRecord|LMDB|TFRecord|TextLine)Dataset(V2)?": 0,
    r"InitializeTableFromTextFile(V2)?": 1,
}
# An attribute that may name a place, the values of it that do not, and what happens there.
_PATH_ATTRIBUTES = {
    "output_stream": (rb"stdout|stderr|log\(\w+\)", _WRITES),
    "debug_urls": (rb"", _WRITES),
    "vocab_file": (rb"", _READS),
    "descriptor_source": (rb"|local://|bytes://.*", _READS),
}
_CACHE = r"CacheDataset(V2)?"
_INITIALIZERS = ("legacy_init_op", "saved_model_main_op", "table_initializer")
_INIT_SIGNATURE = "__saved_model_init_op"
_RESOURCE_FUNCTIONS = ("_create_resource", "_initialize", "_destroy_resource")

# In the bytes of any graph that has such an operator, so most graphs need not be parsed.
TRACES = re.compile(
    "|".join([*_ALWAYS, *_PATH_INPUTS, *_PATH_ATTRIBUTES, _CACHE]).encode(),
)


def _is(pattern: str, op: str) -> bool:
    return bool(re.fullmatch(pattern, op.removeprefix("Experimental")))


def of_operator(op: str) -> str:
    """Such as "WriteFile writes files", or "". For an operator of which only the type is known."""
    effects = {**_ALWAYS, **dict.fromkeys(_PATH_INPUTS, _READS)}
    return next((f"{op} {effect}" for pattern, effect in effects.items() if _is(pattern, op)), "")


class _Search:
    """Follows calls, and with them the tensors that hold the paths of the model's own files."""

    def __init__(self, library: Any) -> None:
        self._functions = {function.signature.name: function for function in library.function}
        self._found: dict[tuple[str, frozenset[int]], str] = {}

    def in_nodes(self, nodes: Sequence[Any], own: Collection[str] = ()) -> str:
        """The first effect. `own` names the nodes and arguments that hold an own path."""
        by_name = {node.name: node for node in nodes}
        return next(filter(None, (self._in_node(node, by_name, own) for node in nodes)), "")

    def in_function(self, name: str, own: Iterable[int] = ()) -> str:
        """`own` are positions among its arguments."""
        key = name, frozenset(own)
        if name in self._functions and key not in self._found:
            self._found[key] = ""  # It may call itself.
            function = self._functions[name]
            names = [each.name for at, each in enumerate(function.signature.input_arg) if at in key[1]]
            self._found[key] = self.in_nodes(function.node_def, names)
        return self._found.get(key, "")

    def arguments_of(self, name: str) -> int:
        return len(self._functions[name].signature.input_arg) if name in self._functions else 0

    def _in_node(self, node: Any, by_name: dict[str, Any], own: Collection[str]) -> str:
        sources = [_source(tensor, by_name, own) for tensor in node.input if not tensor.startswith("^")]
        owned = [at for at, source in enumerate(sources) if source in own]
        on_own_file = any(_is(pattern, node.op) and at in owned for pattern, at in _PATH_INPUTS.items())
        if not on_own_file and (effect := of_operator(node.op)):
            return effect
        if node.op == "AssignVariableOp" and owned == [0]:
            return f"{node.op} changes the path of an asset"
        if _is(_CACHE, node.op) and not (sources[1:] and _is_empty_text(by_name.get(sources[1]))):
            return f"{node.op} {_WRITES}"
        for key, (harmless, effect) in _PATH_ATTRIBUTES.items():
            values = [node.attr[key].s, *node.attr[key].list.s] if key in node.attr else []
            if not all(re.fullmatch(harmless, value, re.DOTALL) for value in values if value):
                return f"{node.op} {effect}"
        # A branch's arguments follow its condition. A loop could change a path, so it gets none.
        branches = _is(r"(Stateless)?(If|Case)", node.op)
        passed = owned if node.op in CALLS else [at - 1 for at in owned] if branches else []
        called = (self.in_function(reference.name, passed) for reference in function_references(node))
        return self.in_function(node.op, owned) or next(filter(None, called), "")


def _source(tensor: str, by_name: dict[str, Any], own: Collection[str]) -> str:
    """The node or argument whose value this tensor only hands on."""
    name = node_name(tensor)
    for _ in by_name:
        node = by_name.get(name)
        if name in own or node is None or node.op not in ("Identity", "ReadVariableOp", "Reshape"):
            break
        name = node_name(next(iter(node.input), ""))
    return name


def _is_empty_text(node: Any) -> bool:
    if node is None or node.op != "Const":
        return False
    tensor = node.attr["value"].tensor
    return not tensor.tensor_content and not any(tensor.string_val)


def in_graph(graph_def: Any) -> str:
    return _Search(graph_def.library).in_nodes(graph_def.node)


class SavedGraph:
    """A MetaGraphDef. Python loads its objects and C++ its graph, so both views are searched."""

    def __init__(self, meta_graph: Any) -> None:
        from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

        self._meta = meta_graph
        self._objects = meta_graph.object_graph_def.nodes
        self._search = _Search(meta_graph.graph_def.library)
        self._nodes = {node.name: node for node in meta_graph.graph_def.node}
        listed = self._collection("saved_model_assets").any_list.value
        self._assets = [*meta_graph.asset_file_def, *(AssetFileDef.FromString(each.value) for each in listed)]
        self._fed = {node_name(asset.tensor_info.name) for asset in self._assets}
        # A saved function finds an asset's path in a variable, which loading assigns.
        assignments = [node.input for node in self._nodes.values() if node.op == "AssignVariableOp"]
        self._variables = {node_name(each[0]) for each in assignments if node_name(each[1]) in self._fed}

    def on_loading(self) -> str:
        for path in (PurePosixPath(asset.filename) for asset in self._assets):
            if path.is_absolute() or ".." in path.parts:
                return f"its asset {str(path)!r} lies outside the model's folder"
        saver = self._meta.saver_def
        roots = [name for key in _INITIALIZERS for name in self._collection(key).node_list.value]
        roots += [saver.restore_op_name, *self._outputs(_INIT_SIGNATURE)]
        own = {*self._fed, *self._variables, node_name(saver.filename_tensor_name)}
        run = [
            child.node_id
            for each in self._objects
            for child in each.children
            if child.local_name in _RESOURCE_FUNCTIONS
        ]
        run += [saved.restore_function for each in self._objects for saved in each.saveable_objects.values()]
        return self._search.in_nodes(self._reached(roots), own) or self._in_objects(run)

    def on_calling(self, key: str) -> str:
        inputs = self._meta.signature_def[key].inputs.values() if key in self._meta.signature_def else ()
        own = self._variables - {node_name(each.name) for each in inputs}
        functions = self._children(self._children([0] if self._objects else [], "signatures"), key)
        return self._search.in_nodes(self._reached(self._outputs(key)), own) or self._in_objects(functions)

    def _collection(self, key: str) -> Any:
        from tensorflow.core.protobuf.meta_graph_pb2 import CollectionDef

        return self._meta.collection_def.get(key, CollectionDef())

    def _outputs(self, key: str) -> list[str]:
        definition = self._meta.signature_def.get(key)
        return [name for info in definition.outputs.values() for name in _tensors(info)] if definition else []

    def _reached(self, tensors: Iterable[str]) -> list[Any]:
        waiting, reached = list(tensors), {}
        while waiting:
            name = node_name(waiting.pop())
            if name in self._nodes and name not in reached:
                reached[name] = self._nodes[name]
                waiting += self._nodes[name].input
        return list(reached.values())

    def _children(self, parents: Iterable[int], name: str) -> list[int]:
        children = (child for at in parents for child in self._objects[at].children)
        return [child.node_id for child in children if child.local_name == name]

    def _in_objects(self, numbers: Iterable[int]) -> str:
        for saved in (self._objects[number] for number in numbers):
            for name in (
                *saved.function.concrete_functions,
                saved.bare_concrete_function.concrete_function_name,
            ):
                concrete = self._meta.object_graph_def.concrete_functions.get(name)
                # What a function has captured comes last among its arguments.
                bound = concrete.bound_inputs if concrete else ()
                first = self._search.arguments_of(name) - len(bound)
                own = [at for at, each in enumerate(bound, first) if self._objects[each].HasField("asset")]
                if effect := self._search.in_function(name, own):
                    return effect
        return ""


def _tensors(info: Any) -> list[str]:
    sparse = info.coo_sparse
    parts = [name for each in info.composite_tensor.components for name in _tensors(each)]
    return [
        info.name,
        sparse.values_tensor_name,
        sparse.indices_tensor_name,
        sparse.dense_shape_tensor_name,
        *parts,
    ]


def in_graphdef(model: Model) -> dict[str, str]:
    content = model.read()
    # Parsing a small graph may mean importing TensorFlow, while a large one is parsed faster than searched.
    if len(content) < 1 << 20 and not TRACES.search(content):
        return {}
    effect = in_graph(graphdef.parse(model))
    return {each.name: effect for each in model.signatures}
