"""What a model would do besides computing: touch files or the network, or run code."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from opdiff.core.model import Format, Model, Signature
from opdiff.formats import graphdef, onnx_model, saved_model, tf_side_effects, tflite_model

ON_LOADING = ""


def side_effects(model: Model) -> dict[str, str]:
    """Such as "WriteFile writes files", for each entry point that has one, and for `ON_LOADING`.

    It reads the model's content and runs nothing. `Model.ops` is no guide, since a bundle only claims those.
    """
    found = _FINDERS[model.format](model) if model.format in _FINDERS else {}
    return {entry: effect for entry, effect in found.items() if effect}


def refusal(effects: Mapping[str, str], entry: str) -> str:
    what = "the model is not loaded" if entry == ON_LOADING else f"the entry point {entry!r} is not called"
    return f"{what}, since {effects[entry]}"


def without(model: Model, entries: Mapping[str, str]) -> Model:
    """A model with several entry points less these, with a note on each."""
    kept = tuple(each for each in model.signatures if each.name not in entries)
    # What restores a checkpoint may have been all that writes state.
    narrowed = saved_model.with_only if model.format == Format.SAVED_MODEL else tflite_model.with_only
    model = narrowed(model, kept)
    notes = (f"left out: {refusal(entries, entry)}" for entry in entries)
    return replace(model, signatures=kept, notes=(*model.notes, *notes))


def _in_graphdef(model: Model) -> dict[str, str]:
    content = model.read()
    # Parsing a small graph may mean importing TensorFlow, while a large one is parsed faster than searched.
    if len(content) < 1 << 20 and not tf_side_effects.TRACES.search(content):
        return {}
    effect = tf_side_effects.in_graph(graphdef.parse(model))
    return {each.name: effect for each in model.signatures}


def _in_saved_model(model: Model) -> dict[str, str]:
    graphs = [tf_side_effects.SavedGraph(each) for each in saved_model.served_graphs(model)]
    found = {ON_LOADING: [graph.on_loading() for graph in graphs]}
    found |= {each.name: [graph.on_calling(each.symbol) for graph in graphs] for each in model.signatures}
    return {entry: max(effects, default="") for entry, effects in found.items()}


def _in_tflite(model: Model) -> dict[str, str]:
    """Only a Flex operator, which is TensorFlow's own, can have any."""
    content = model.read()
    if b"Flex" not in content:
        return {}
    root, parsed = tflite_model.schema.Model.GetRootAs(content, 0), tflite_model.parse(model)
    names = tflite_model.operator_names(root)

    def effects(signature: Signature) -> Iterator[str]:
        for subgraph in tflite_model.reached_subgraphs(parsed, tflite_model.subgraph_index(root, signature)):
            for operator in parsed.subgraphs[subgraph].operators or ():
                op = names[operator.opcodeIndex].removeprefix("Flex")
                attributes = b"" if operator.customOptions is None else bytes(operator.customOptions)
                names_file = op.startswith("CacheDataset") or b"file://" in attributes
                yield f"{op} writes files" if names_file else tf_side_effects.of_operator(op)

    return {each.name: max(effects(each), default="") for each in model.signatures}


def _in_onnx(model: Model) -> dict[str, str]:
    # A file's external data is confined to its folder when it is read. Bytes have only the working folder.
    if isinstance(model.content, Path) or b"location" not in model.content:
        return {}
    external = any(onnx_model.external_tensors(onnx_model.parse(model)))
    return {ON_LOADING: "its external data would be read from the working folder"} if external else {}


_FINDERS: Mapping[str, Callable[[Model], dict[str, str]]] = {
    Format.GRAPHDEF: _in_graphdef,
    Format.SAVED_MODEL: _in_saved_model,
    Format.TFLITE: _in_tflite,
    Format.ONNX: _in_onnx,
}
