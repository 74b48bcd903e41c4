import numpy as np
import pytest

from opdiff.compat.litert.data import create_scalar_data, create_tensor_data
from opdiff.compat.litert.loader import load
from opdiff.core.case import Source

HELPERS = """
import random
import numpy as np
import tensorflow as tf
from PACKAGE.testing.zip_test_utils import *

def unary(function):
    def graph(p):
        x = tf.compat.v1.placeholder(tf.float32, p.get("shape", [4]), name="x")
        return [x], [function(x, p)]
    return graph

def feed(p, sess, inputs, outputs):
    values = [create_tensor_data(np.float64, x.shape.as_list(), -2, 2) for x in inputs]
    return values, sess.run(outputs, dict(zip(inputs, values)))
"""

TESTS = """
SQUEEZES = [{"shape": [[1, 3], [2, 3]]}, {"shape": [[1, 3]]}, {"shape": []}]
squeeze = unary(lambda x, p: tf.squeeze(x, 0))

@register_make_test_function()
def make_counted_tests(options):
    make_zip_of_tests(options, SQUEEZES, squeeze, feed, expected_tf_failures=2)

@register_make_test_function("make_miscounted_tests")
def another_name(options):
    make_zip_of_tests(options, SQUEEZES, squeeze, feed, expected_tf_failures=3)

@register_make_test_function()
def make_undeclared_tests(options):
    make_zip_of_tests(options, [{"index": [9]}], unary(lambda x, p: tf.gather(x, p["index"])), feed)

@register_make_test_function()
def make_quantized_tests(options):
    weights = np.linspace(-1, 1, 64 * 32, dtype=np.float32).reshape(64, 32)
    grids = [
        {"shape": [[2, 64]], "fully_quantize": [True], "quant_16x8": [False, True], "input_range": [(-2, 2)]},
        {"shape": [[2, 64]], "dynamic_range_quantize": [True]},
    ]
    make_zip_of_tests(options, grids, unary(lambda x, p: x @ weights), feed)

@register_make_test_function()
def make_looped_tests(options):
    for function in (tf.sin, tf.cos):
        make_zip_of_tests(options, [{}], unary(lambda x, p: function(x)), feed)

@register_make_test_function()
def make_answered_tests(options):
    def answer(p, sess, inputs, outputs):
        return [[1, 2, 3, 4]], [np.arange(1.0, 5.0) * p["factor"]]
    make_zip_of_tests(options, [{"factor": [2, 3]}], unary(lambda x, p: x + x), answer)

@register_make_test_function()
def make_odd_inputs_tests(options):
    def graph(p):
        p["sizes"].append(random.randint(1, 1000))
        x = tf.compat.v1.placeholder(tf.float32, None, name="x")
        inner = tf.identity(x, name="inner")
        unread = tf.compat.v1.placeholder(tf.string, [None], name="unread")
        weight = tf.Variable(tf.random.uniform([]), name="weight")
        return [inner, None, unread], [inner * weight + float(sum(p["sizes"]))]
    def inputs(p, sess, inputs, outputs):
        sess.run(tf.compat.v1.global_variables_initializer())
        value = create_scalar_data(tf.float32)
        return [value, None], sess.run(outputs, {inputs[0]: value})
    make_zip_of_tests(options, [{"sizes": [[1]]}], graph, inputs, use_frozen_graph=True)

@register_make_test_function()
def make_inspected_tests(options):
    convert = options.tflite_convert_function
    def convert_and_check(*args, **kwargs):
        from tflite.python import lite
        flatbuffer, log = convert(*args, **kwargs)
        ops = [op["op_name"] for op in lite.Interpreter(model_content=flatbuffer)._get_ops_details()]
        if kwargs["test_params"]["op"] not in ops:
            raise RuntimeError("no such operator")
        return flatbuffer, log
    options.tflite_convert_function = convert_and_check
    make_zip_of_tests(options, [{"op": ["TANH", "COS"]}], unary(lambda x, p: tf.tanh(x)), feed)

@register_make_test_function()
def make_listed_ops_tests(options):
    options.expected_ops_in_converted_model = ["SIN"]
    make_zip_of_tests(options, [{"f": [tf.sin, tf.cos]}], unary(lambda x, p: p["f"](x)), feed)
"""

FLAGGED = """
@register_make_test_function()
def make_flagged_tests(options):
    shapes = [[2]] if options.skip_high_dimension_inputs else [[2], [1] * 8]
    make_zip_of_tests(options, [{"shape": shapes}], unary(lambda x, p: -x), feed)
"""


def write(path, body, package="tflite"):
    path.write_text(HELPERS.replace("PACKAGE", package) + body)
    return path


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("op_tests") / "mixed.py", TESTS)


@pytest.fixture(scope="module")
def results(cli, file):
    outcome = cli("run", file, "-t", "litert,onnxruntime")
    assert outcome.status == 1
    return lambda suite, target="litert": [
        each for each in outcome.results if (each["suite"], each["target"]) == (suite, target)
    ]


def test_the_first_case_of_a_worker_can_make_two_legacy_cells(cli, tmp_path):
    body = """
def cells(x, p):
    first, second = (tf.compat.v1.nn.rnn_cell.GRUCell(2) for _ in range(2))
    return tf.compat.v1.nn.static_bidirectional_rnn(first, second, [x], dtype=tf.float32)[0][0]

def initialize_and_feed(p, sess, inputs, outputs):
    sess.run(tf.compat.v1.global_variables_initializer())
    return feed(p, sess, inputs, outputs)

@register_make_test_function()
def make_cells_tests(options):
    make_zip_of_tests(options, [{"shape": [[1, 2]]}], unary(cells), initialize_and_feed)
"""
    assert verdicts(cli("run", write(tmp_path / "cells.py", body), "-t", "tensorflow").results) == ["pass"]


def verdicts(results):
    return [each["verdict"] for each in results]


def test_a_duplicate_counts_as_a_failure_but_is_no_case(results):
    assert [(each["case"], each["verdict"], each["declared"]) for each in results("counted")] == [
        ("counted[shape=(1,3)]", "pass", False),
        ("counted[shape=(2,3)]", "invalid", True),
    ]
    assert results("counted")[0]["params"] == {"shape": "[1,3]"}


def test_a_wrong_number_of_rejections_fails(results):
    assert "rejects 2 cases, but it rejects 1" in results("miscounted")[-1]["message"]
    assert not results("miscounted")[-1]["declared"]
    assert [(each["verdict"], each["declared"]) for each in results("undeclared")] == [("invalid", False)]


def test_quantization_keys_choose_the_mode_where_there_is_one(results):
    assert verdicts(results("quantized")) == verdicts(results("quantized", "onnxruntime")) == ["pass"] * 3
    precisions = [each["ran"]["precision"] for each in results("quantized")]
    assert precisions == ["int8", "int16x8", "float32, int8 weights"]
    assert all("ran in float" in each["notes"][-1] for each in results("quantized", "onnxruntime"))


def test_closures_stand_as_they_did_at_the_call(results):
    assert [(each["case"], each["ops"]) for each in results("looped")] == [
        ("looped", ["Sin"]),
        ("looped~2", ["Cos"]),
    ]


def test_answers_that_the_file_works_out_are_the_reference(results):
    assert verdicts(results("answered")) == ["pass", "mismatch"]


def test_checks_of_the_flatbuffer_decide_on_litert_only(results):
    for suite in ("inspected", "listed_ops"):
        assert verdicts(results(suite)) == ["pass", "mismatch"]
        assert verdicts(results(suite, "onnxruntime")) == ["pass", "pass"]
    assert "no such operator" in results("inspected")[1]["message"]


def test_odd_inputs_and_variables_build_the_same_each_time(results, file):
    assert verdicts(results("odd_inputs")) == ["pass"]
    (case,) = (each for each in load(Source("", str(file))) if each.info.suite == "odd_inputs")
    first, second = case.build(), case.build()
    assert first.model.content == second.model.content
    assert first.calls[0].inputs["inner"] == second.calls[0].inputs["inner"]
    assert first.calls[0].inputs["unread"].tolist() == [b""]
    assert first.calls[0].expected is None


def test_flags_reach_the_file_under_tensorflows_names(cli, tmp_path):
    path = write(tmp_path / "flagged.py", FLAGGED, "tensorflow.lite")
    outcome = cli(
        "run", path, "-t", "litert", "--tolerance", "upstream", "--", "--skip_high_dimension_inputs"
    )
    assert [(each["case"], each["verdict"]) for each in outcome.results] == [("flagged[shape=(2)]", "pass")]
    assert "upstream" in outcome.results[0]["rule"]
    refused = cli("run", path, "--", "--make_edgetpu_tests")
    assert refused.status == 2
    assert "--make_edgetpu_tests" in refused.err


def test_a_file_can_borrow_from_another_without_taking_its_tests(cli, tmp_path):
    write(tmp_path / "flagged.py", FLAGGED)
    borrowing = "from tflite.testing.op_tests import flagged\n"
    borrowing += "register_make_test_function('make_again_tests')(flagged.make_flagged_tests)"
    listed = cli("list", write(tmp_path / "again.py", borrowing), "--cases")
    assert [line.partition("[")[0] for line in listed.out.splitlines()] == ["again", "again"]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["again.py", "flagged.py"]


def test_generators_keep_type_shape_and_range():
    np.random.seed(1)
    assert set(create_tensor_data(np.int8, [99], 0, 2).tolist()) == {0, 1, 2}
    assert create_tensor_data(np.uint8, [99]).max() > 155
    assert isinstance(create_tensor_data(np.int32, None), np.int32)
    assert create_tensor_data(np.bytes_, []).dtype == "S1"
    assert create_tensor_data(np.complex64, [2, 3]).imag.all()
    assert create_scalar_data(np.float16, 1, 2).dtype == np.float16
    assert create_scalar_data(np.bytes_).item().isupper()
