"""The data in a SavedModel's folder."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opdiff.core.model_format import Datum
from opdiff.formats.stored_data import in_array, in_attribute, uses_in
from opdiff.formats.tensorflow import graphdef, saved_model
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

# The inputs, as "operator:position", that take a shape, axes or indices.
_SHAPES = (
    r"(Reshape|BroadcastTo|Tile|Transpose|Pad(V2)?|MirrorPad|ReverseV2|SplitV|Gather(V2)?|Resize\w+):1"
    r"|(Sum|Mean|Max|Min|Prod|All|Any):1|(Slice|StridedSlice|SpaceToBatchND|BatchToSpaceND|Roll):[1-3]"
    r"|(Fill|Conv[23]DBackpropInput(V2)?):0"
)


def stored_data(path: Path) -> Iterator[Datum]:
    for file in (each.relative_to(path) for each in path.rglob("*") if each.is_file()):
        if file.parts[0] not in ("saved_model.pb", "fingerprint.pb", "variables"):
            yield Datum("assets")
    if (path / "variables/variables.index").exists():
        names = {name for name, _ in tf.train.list_variables(str(path / "variables/variables"))}
        if names - {"_CHECKPOINTABLE_OBJECT_GRAPH"}:
            yield Datum("variables")
    for graph in saved_model.meta_graphs(path):
        # TensorFlow adds the functions that save and restore, and hands the first a list of the objects.
        saving = [
            each
            for each in graph.graph_def.node
            if each.name == graphdef.node_name(graph.saver_def.save_tensor_name)
        ]
        listing = {node.input[-1] for node in saving if node.op in graphdef.CALLS}
        yield from _in_tf_nodes([each for each in graph.graph_def.node if each.name not in listing])
        for function in graph.graph_def.library.function:
            if not re.match(r"__inference__traced_(save|restore)_", function.signature.name):
                yield from _in_tf_nodes(function.node_def)


def _in_tf_nodes(nodes: Sequence[Any]) -> Iterator[Datum]:
    uses = uses_in((node.op, map(graphdef.node_name, node.input)) for node in nodes)
    for node in nodes:
        for name, value in sorted(node.attr.items()):
            if node.op == "Const" and name == "value":
                yield from in_array(tf.make_ndarray(value.tensor), uses[node.name], _SHAPES)
            else:
                held = value.list
                yield from in_attribute(
                    name, value.s, value.HasField("tensor"), held.s, held.i, held.f, held.b, held.tensor
                )
