import numpy as np
import pytest

import opdiff

SUITE = """
import tensorflow as tf

DTYPES = ["float16", "bfloat16", "uint8", "bool", "complex64", "string"]

@opdiff.tensorflow_suite(grid(dtype=DTYPES, shape=[(), (0, 2), (2, 3)]))
def dtypes(case, dtype, shape):
    return tf.reshape(case.input("x", shape, dtype), [-1])

@opdiff.tensorflow_suite()
def dynamic(case):
    x = case.input("x", ("batch", 3), shapes=[(1, 3), (4, 3)])
    y = case.input("any rank", shapes=[(3,), (2, 1, 3)])
    return {"sum": x + y, "both": [x, (case.input("w", (3,), constant=True) * x,)]}

@opdiff.tensorflow_suite(grid(width=[3, 4]), rejects=lambda params: params["width"] == 4)
def declared(case, width):
    return case.input("a", (2, 3)) + case.input("b", (width,))

@opdiff.tensorflow_suite()
def undeclared(case):
    return tf.gather(case.input("a", (2,)), case.input("i", values=np.int32(5)))

@opdiff.tensorflow_suite(rejects=lambda params: True)
def wrongly_declared(case):
    return -case.input("a", (2,))

class Account(tf.Module):
    def __init__(self):
        self.total = tf.Variable(0.0)

    @tf.function
    def pay(self, amounts):
        return {"total": self.total.assign_add(amounts["in"] - amounts["out"][0])}

    @tf.function
    def doubled(self):
        return 2 * self.total

@opdiff.module_suite()
def account(case):
    for _ in range(2):
        case.call("pay", {"in": case.array(()), "out": [case.array(())]})
    case.call("doubled")
    return Account()

@opdiff.onnx_suite(grid(opset=[11, 13]), rtol=1e-3)
def softmax(case):
    return case.op.Softmax(case.input("x", (2, 3)), axis=1)
"""


@pytest.fixture(scope="module")
def results(cli, write_suite):
    outcome = cli("run", write_suite(SUITE), "-t", "tensorflow:grappler,onnx-reference", "-j", "1")
    return {(result["case"], result["target"]): result for result in outcome.results}


def on_tensorflow(results, prefix):
    return [
        each for (case, target), each in results.items() if case.startswith(prefix) and "grappler" in target
    ]


@pytest.mark.parametrize(("suite", "count"), [("dtypes", 18), ("dynamic", 1), ("account", 1)])
def test_what_the_api_can_express_runs(results, suite, count):
    assert [result["verdict"] for result in on_tensorflow(results, suite)] == ["pass"] * count


def test_rejections_are_checked_both_ways(results):
    def told(prefix):
        return [(each["verdict"], each["declared"]) for each in on_tensorflow(results, prefix)]

    assert told("declared") == [("pass", False), ("invalid", True)]
    assert told("undeclared") == [("invalid", False)]
    assert told("wrongly_declared") == [("mismatch", False)]


def test_a_suite_s_tolerance_and_operators_reach_the_result(results):
    result = results["softmax[opset=11]", "onnx-reference"]
    assert (result["verdict"], result["ops"]) == ("pass", ["Softmax"])
    assert "suite" in result["rule"]


def built(function, **options):
    (case,) = opdiff.onnx_suite(**options)(function).cases()
    return case.build()


def test_inputs_follow_the_id_and_differ_from_each_other():
    def add(case):
        return case.op.Add(case.input("a", (None, 4)), case.input("b", (4,)))

    first, again, renamed = built(add), built(add), built(add, name="other")
    assert [call.inputs["a"].shape for call in first.calls] == [(2, 4), (5, 4)]
    assert first.model.content == again.model.content
    assert np.array_equal(first.calls[0].inputs["a"], again.calls[0].inputs["a"])
    assert not np.array_equal(first.calls[0].inputs["a"], renamed.calls[0].inputs["a"])
    assert not np.array_equal(first.calls[0].inputs["a"][0], first.calls[0].inputs["b"])


def test_a_constant_is_no_input_and_the_opset_is_the_one_chosen():
    import onnx

    program = built(
        lambda case: case.op.Mul(case.input("a", (2,)), case.input("b", (2,), constant=True)), opset=14
    )
    proto = onnx.load_from_string(program.model.content)
    assert ([each.name for each in proto.graph.input], len(proto.graph.initializer)) == (["a"], 1)
    assert proto.opset_import[0].version == 14


def test_a_shape_that_does_not_fit_is_named():
    with pytest.raises(ValueError, match=r"declared as \(None, 3\), which \(2, 4\) does not fit"):
        built(lambda case: case.op.Abs(case.input("x", (None, 3), shapes=[(2, 4)])))
