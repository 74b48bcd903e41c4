"""Turning one combination of a grid into a frozen graph and its call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdiff.compat.litert.options import ZipOfTests, input_range
from opdiff.core.case import Call, Program
from opdiff.core.tensors import Array, as_array, as_dtype, is_float
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

_VARIABLES = frozenset({"VarHandleOp", "VariableV2", "Variable"})


def build_program(grid: ZipOfTests, parameters: dict[str, Any], seed: int) -> Program:
    """Runs the file's two functions, so a case that TensorFlow rejects raises here."""
    with tf.Graph().as_default() as graph:
        # Initial values of variables must be the same in every process.
        graph.seed = seed
        inputs, outputs = grid.make_graph(parameters)
        inputs = [tensor for tensor in inputs if tensor is not None]
        with _session() as session:
            fetched = _record_fetches(session)
            values, answers = grid.make_test_inputs(parameters, session, inputs, outputs)
            graph_def = _without_variables(session, [*inputs, *outputs])
    feeds = _feeds(inputs, [value for value in values if value is not None])
    fed = {_name(tensor): tensor for tensor in inputs if _name(tensor) in feeds}
    model = graphdef.from_graph(graph_def, fed, {_name(tensor): tensor for tensor in outputs})
    span = input_range(parameters)
    ranges = {name: span for name, value in feeds.items() if span and is_float(value.dtype)}
    return Program(model, (Call(feeds, expected=_own_answers(outputs, answers, fetched)),), ranges=ranges)


def freeze_graph(session: Any, outputs: Sequence[Any]) -> Any:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants

    kept = [tensor.op.name for tensor in outputs]
    return convert_variables_to_constants(session, session.graph.as_graph_def(), kept)


def _without_variables(session: Any, kept: Sequence[Any]) -> Any:
    if any(operation.type in _VARIABLES for operation in session.graph.get_operations()):
        return freeze_graph(session, kept)
    return session.graph.as_graph_def()


def _session() -> Any:
    """Without the graph optimizer, like the reference, so that the two reject the same cases."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(config=config)


def _record_fetches(session: Any) -> dict[str, Array]:
    """A dictionary that from now on holds what the session last gave for each tensor."""
    fetched = {}
    run = session.run

    def run_and_record(fetches: Any, *args: Any, **kwargs: Any) -> Any:
        results = run(fetches, *args, **kwargs)
        for fetch, result in zip(tf.nest.flatten(fetches), tf.nest.flatten(results), strict=False):
            if isinstance(fetch, tf.Tensor):
                fetched[fetch.name] = np.array(result)
        return results

    session.run = run_and_record
    return fetched


def _name(tensor: Any) -> str:
    return str(tensor.name).removesuffix(":0")


def _as_type_of(tensor: Any, value: Any) -> Array:
    """The session casts what it is fed in the same way."""
    dtype = as_dtype(tensor.dtype.base_dtype)
    return as_array(value) if dtype.kind == "O" else np.array(value, dtype)


def _feeds(inputs: Sequence[Any], values: Sequence[Any]) -> dict[str, Array]:
    """A placeholder that the file gives no value holds zeros, as it would in LiteRT."""
    feeds = {_name(tensor): _as_type_of(tensor, value) for tensor, value in zip(inputs, values, strict=False)}
    for tensor in inputs[len(values) :]:
        if tensor.op.type == "Placeholder":
            sizes = [] if tensor.shape.rank is None else tensor.shape.as_list()
            blank = b"" if tensor.dtype == tf.string else 0
            feeds[_name(tensor)] = _as_type_of(tensor, np.full([1 if n is None else n for n in sizes], blank))
    return feeds


def _own_answers(
    outputs: Sequence[Any], answers: Sequence[Any], fetched: Mapping[str, Array]
) -> dict[str, Array] | None:
    """The outputs that the file returned, unless they are just what TensorFlow gave."""
    if len(answers) != len(outputs):
        raise ValueError(f"the graph has {len(outputs)} outputs, but {len(answers)} values were returned")
    pairs = list(zip(outputs, answers, strict=True))
    if all(tensor.name in fetched and _identical(fetched[tensor.name], answer) for tensor, answer in pairs):
        return None
    return {_name(tensor): _as_type_of(tensor, answer) for tensor, answer in pairs}


def _identical(first: Any, second: Any) -> bool:
    a, b = np.asarray(first), np.asarray(second)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return a.tolist() == b.tolist() if a.dtype.kind == "O" else a.tobytes() == b.tobytes()
