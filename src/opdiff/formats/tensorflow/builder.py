"""The `case` argument of TensorFlow suites."""

import copy
import re
from collections.abc import Callable
from typing import Any, Unpack

from opdiff.core.case import Program
from opdiff.core.model import Model, Shape
from opdiff.core.tensors import Array, DType
from opdiff.formats.names import Format
from opdiff.formats.nesting import flatten
from opdiff.formats.tensorflow import graphdef, saved_model
from opdiff.frameworks import lazy
from opdiff.suites.builder import Builder, GraphBuilder
from opdiff.suites.grid import Grid
from opdiff.suites.suite import Function, Suite, SuiteOptions, suite_decorator

tf = lazy("tensorflow")


class TensorFlowCase(GraphBuilder):
    """Builds in the default graph. Its inputs and constants are symbolic `tf.Tensor`s."""

    def __init__(self, case_id: str) -> None:
        super().__init__(case_id)
        self._placeholders: dict[str, Any] = {}

    def _placeholder(self, name: str, shape: Shape, dtype: DType) -> Any:
        sizes = None if shape is None else [size if isinstance(size, int) else None for size in shape]
        node_name = re.sub(r"^_|[^A-Za-z0-9_]", "x", name)
        # As `placeholder` would, in half the time.
        kind, value = tf.as_dtype(dtype), tf.compat.v1.AttrValue
        attributes = {
            "dtype": value(type=kind.as_datatype_enum),
            "shape": value(shape=tf.TensorShape(sizes).as_proto()),
        }
        graph = tf.compat.v1.get_default_graph()
        self._placeholders[name] = graph._create_op_internal(
            "Placeholder", [], [kind], name=node_name, attrs=attributes
        ).outputs[0]
        return self._placeholders[name]

    def _constant(self, array: Array) -> Any:
        return tf.constant(array, tf.as_dtype(array.dtype))

    def _model(self, returned: Any) -> Model:
        if tf.compat.v1.global_variables():
            raise TypeError("a graph cannot hold variables; use constants, or module_suite")
        outputs = {name: tf.convert_to_tensor(leaf) for name, leaf in flatten(returned, "output").items()}
        return graphdef.from_graph(
            tf.compat.v1.get_default_graph().as_graph_def(), self._placeholders, outputs
        )


class ModuleCase(Builder):
    """Records the calls to make, in order, on the `tf.Module` that the suite's function returns."""

    def __init__(self, case_id: str) -> None:
        super().__init__(case_id)
        self._calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []

    def call(self, entry: str, /, *args: Any, **kwargs: Any) -> None:
        """Adds a call of the module's `tf.function` of that name. Arguments are arrays, nested in any way."""
        self._calls.append((entry, copy.deepcopy(args), copy.deepcopy(kwargs)))

    def finish(self, returned: Any) -> Program:
        if not isinstance(returned, tf.Module | tf.keras.Layer):
            raise TypeError("a module suite's function must return a tf.Module")
        if not self._calls:
            raise TypeError("a module suite's function must make at least one case.call(...)")
        return Program(*saved_model.from_module(returned, self._calls))


def tensorflow_suite(*grids: Grid, **options: Unpack[SuiteOptions]) -> Callable[[Function], Suite]:
    """Makes a suite of a function that takes a `TensorFlowCase` and returns the graph's output tensors."""
    return suite_decorator(Format.GRAPHDEF, grids, options)


def module_suite(*grids: Grid, **options: Unpack[SuiteOptions]) -> Callable[[Function], Suite]:
    """Makes a suite of a function that records calls on a `ModuleCase` and returns a `tf.Module`."""
    return suite_decorator(Format.SAVED_MODEL, grids, options)
