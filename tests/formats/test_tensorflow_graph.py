"""A small graph is read without importing it and runs without a session, and must come out the same."""

import numpy as np
import pytest

from opdiff import sources
from opdiff.core.model_format import open_graph
from opdiff.core.target import Target
from opdiff.core.tensors import same_bits
from opdiff.engine import steps
from opdiff.formats.tensorflow import graphdef
from opdiff.formats.tensorflow.operation import operations_of
from opdiff.frameworks import lazy
from opdiff.runtimes import tensorflow

tf = lazy("tensorflow")


@pytest.fixture(scope="module")
def programs():
    cases = [case for source in sources.resolve(["tf"]).found for case in steps.cases_of(source).values()]
    return {
        case.info.id: case.build()
        for case in cases[::11]
        if case.info.formats == ("graphdef",) and not case.info.rejected
    }


def test_operations_are_what_tensorflow_imports(programs):
    for name, program in programs.items():
        definition = graphdef.parse(program.model)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(definition, name="")
        for ours in operations_of(definition).values():
            theirs = graph.get_operation_by_name(ours.name)
            assert ours.inputs == [each.name for each in theirs.inputs], name
            assert ours.outputs == {each.name: each.dtype for each in theirs.outputs}, name
            assert all(ours.get_attr(each.name) == theirs.get_attr(each.name) for each in ours.op_def.attr), (
                name
            )


def test_kernels_called_one_by_one_give_the_bits_of_a_session(programs, monkeypatch):
    def answers(program):
        session = tensorflow.TensorFlow().open(program.model, Target("tensorflow"))
        return session.call("main", program.calls[0].inputs), "_session" in vars(session)

    quick = {name: answers(program) for name, program in programs.items() if "random" not in name}
    assert sum(not in_session for _, in_session in quick.values()) > 150
    monkeypatch.setattr(tensorflow, "_plain_graph", lambda model: None)
    for name, (outputs, _) in quick.items():
        for key, value in answers(programs[name])[0].items():
            assert same_bits(value, outputs[key]) or value.tolist() == outputs[key].tolist(), name


def test_nodes_in_any_order_and_an_assertion_beside_the_outputs():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        with tf.control_dependencies([tf.debugging.check_numerics(x, "x is not finite")]):
            y = tf.exp(tf.abs(x))
    definition = graph.as_graph_def()
    definition.node.reverse()
    model = graphdef.from_graph(definition, {"x": x}, {"y": y})
    assert [node.op for node in open_graph(model).nodes] == ["Abs", "Exp", "Identity"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not finite"):
        tensorflow.TensorFlow().open(model, Target("tensorflow")).call("main", {"x": np.float32([1, np.nan])})
