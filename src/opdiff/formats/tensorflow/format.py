"""TensorFlow's two formats as ModelFormats."""

import inspect
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.core.graph import Graph
from opdiff.core.model import Model, Signature
from opdiff.core.model_format import Arguments, Datum, ModelFormat, PackTraits, as_written
from opdiff.core.semantics import Function
from opdiff.core.target import Target
from opdiff.formats.callables import is_written_in
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef, keras_model, packing, saved_model, side_effects, stored_data
from opdiff.formats.tensorflow.semantics import OPERATORS
from opdiff.frameworks import lazy

tf = lazy("tensorflow")


class _TensorFlowFormat(ModelFormat):
    packages = ("tensorflow",)
    extra = "tensorflow"
    preload = ("tensorflow",)
    preload_on_demand = ("keras",)
    companions = ("keras", "tf-keras", "absl-py")
    title = "TensorFlow"
    reference = Target("tensorflow")
    cross_checks = (reference,)
    optimizing_reference = Target("tensorflow", {"grappler": ""})

    def graph(self, model: Model, entry: str | None) -> Graph:
        from opdiff.formats.tensorflow.graph import open_graph

        return open_graph(model, entry)

    def functions(self, model: Model) -> frozenset[Function]:
        return OPERATORS.functions(model.ops)

    def settings_files(self) -> Sequence[Path]:
        folder = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser().absolute()
        return () if sys.modules.keys().isdisjoint(("keras", "tf_keras")) else [folder / "keras.json"]


class GraphDef(_TensorFlowFormat):
    suffix = ".pb"
    suite_decorator = "tensorflow_suite"
    writing_by_index = ("Scatter", "Segment", "UpdateSlice")

    def from_object(self, given: Any, example: Arguments, scratch: Path) -> Model | None:
        first = next(iter(example.calls), None)
        if hasattr(given, "get_concrete_function"):
            return graphdef.from_function(graphdef.traced(given, first))
        if hasattr(given, "structured_input_signature"):
            return graphdef.from_function(given)
        if inspect.isroutine(given) and is_written_in("tensorflow", given, example):
            return graphdef.from_function(graphdef.traced(tf.function(given), first))
        return None

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        """As a SavedModel, which is what TensorFlow's tools take."""
        own = model.signature()
        # The names of tensors are not valid in a signature.
        names = [
            f"{role}_{at}"
            for role, specs in (("input", own.inputs), ("output", own.outputs))
            for at in range(len(specs))
        ]
        written = replace(as_written(model, folder / stem, names), format=Format.SAVED_MODEL)
        saved_model.save_graph(model, written.signature(), folder / stem)
        return written

    def side_effects(self, model: Model) -> Mapping[str, str]:
        return side_effects.in_graphdef(model)

    def warm_up(self) -> None:
        # Not eagerly, since that would fix settings that a suite may want to choose.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            image = tf.compat.v1.placeholder(tf.float32, [1, 4, 4, 3])
            output = tf.nn.conv2d(tf.reshape(image, tf.shape(image) * 1), tf.ones([2, 2, 3, 2]), 1, "SAME")
            session.run(tf.nn.relu6(tf.nn.bias_add(output, [1.0, 2.0])), {image: np.ones(image.shape)})

    def pack_traits(self, model: Model) -> PackTraits | None:
        return packing.traits(model)

    def merge(self, models: Sequence[Model], prefixes: Sequence[str]) -> bytes:
        return packing.merge(models, prefixes)

    @contextmanager
    def builder(self, case_id: str, params: Mapping[str, Any], seed: int) -> Iterator[Any]:
        from opdiff.formats.tensorflow.builder import TensorFlowCase

        with tf.Graph().as_default():
            yield TensorFlowCase(case_id)


class SavedModel(_TensorFlowFormat):
    suffix = ".zip"
    reads = "a .keras or .h5 file, a folder with saved_model.pb"
    is_folder = True
    suite_decorator = "module_suite"
    slow_cases = True

    def recognizes(self, path: Path) -> bool:
        if path.is_dir():
            return (path / "saved_model.pb").is_file()
        return path.name == "saved_model.pb" or path.suffix.lower() in keras_model.SUFFIXES

    def read(self, path: Path, scratch: Path) -> Model:
        if path.suffix.lower() in keras_model.SUFFIXES and path.is_file():
            keras_model.export(keras_model.load(path), scratch, str(path))
            return saved_model.read(scratch)
        return saved_model.read(path)

    def from_object(self, given: Any, example: Arguments, scratch: Path) -> Path | None:
        if not keras_model.is_model(given):
            return None
        keras_model.export(given, scratch, "the model")
        return scratch

    def self_contained(self, model: Model) -> Model:
        return saved_model.self_contained(model)

    def write(self, model: Model, folder: Path, stem: str) -> Model:
        with saved_model.folder(model) as source:
            shutil.copytree(source, folder / stem)
        own = model.signature()
        return as_written(model, folder / stem, [spec.name for spec in (*own.inputs, *own.outputs)])

    def stored_data(self, path: Path) -> Iterator[Datum]:
        return stored_data.stored_data(path)

    def distinct_signatures(self, model: Model) -> tuple[Signature, ...]:
        return saved_model.distinct_signatures(model)

    def with_only(self, model: Model, signatures: Sequence[Signature]) -> Model:
        return saved_model.with_only(model, signatures)

    def side_effects(self, model: Model) -> Mapping[str, str]:
        return saved_model.side_effects(model)

    @contextmanager
    def builder(self, case_id: str, params: Mapping[str, Any], seed: int) -> Iterator[Any]:
        from opdiff.formats.tensorflow.builder import ModuleCase

        tf.keras.utils.set_random_seed(seed)
        yield ModuleCase(case_id)
