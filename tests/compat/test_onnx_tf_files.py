"""Small files in the styles of onnx-tensorflow's back-end and front-end tests."""

import numpy as np
import pytest

from opdiff.compat.onnx_tf.pooling import py_pool
from opdiff.core.case import Source
from opdiff.core.target import Target
from opdiff.engine import steps
from opdiff.engine.executor import Executor
from opdiff.engine.settings import Settings

BACKEND = """
import unittest

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa
from onnx import TensorProto, defs, helper
from onnx_tf.backend import prepare, run_node
from onnx_tf.common import supports_device
from onnx_tf.common.legacy import legacy_onnx_pre_ver, legacy_opset_pre_ver
from onnx_tf.common.pooling_helper import py_pool

X = np.float32([[1, -2, 3], [-4, 6, 5]])
GATHER = helper.make_node("Gather", ["x", "i"], ["y"])

class Nodes(unittest.TestCase):
    def test_era(self):
        self.assertEqual(defs.onnx_opset_version(), 15)
        self.assertTrue(legacy_onnx_pre_ver(1, 11) and not legacy_onnx_pre_ver(1, 10))
        self.assertTrue(supports_device("CPU") and not supports_device("CUDA"))
        node = helper.make_node("ReduceMax", ["x"], ["y"], axes=[0], keepdims=0)
        self.assertEqual(run_node(node, [np.float32([np.NINF, 2])])["y"], 2)

    def test_pool(self):
        x = np.random.rand(2, 2, 7, 6).astype(np.float32)
        settings = {"kernel_shape": [3, 2], "strides": [2, 2], "dilations": [1, 2], "ceil_mode": 1}
        node = helper.make_node("MaxPool", ["x"], ["y", "i"], pads=[1, 0, 0, 1], **settings)
        np.testing.assert_equal(tuple(run_node(node, [x])), py_pool(x, padding=[1, 0, 0, 1], **settings))

    def test_hardmax(self):
        node = helper.make_node("Hardmax", ["x"], ["y"])
        np.testing.assert_equal(run_node(node, [X]).y, tfa.seq2seq.hardmax(X))

    def test_model(self):
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 3]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y])
        prepared = prepare(helper.make_model(graph))
        for inputs in ({"x": X}, [X], X):
            np.testing.assert_equal(prepared.run(inputs)[prepared.outputs[0]], -X)

    def test_refusal_expected(self):
        for kind in (RuntimeError, ValueError, tf.errors.InvalidArgumentError):
            self.assertRaises(kind, run_node, GATHER, [X, [9]])

    def test_refusal_unexpected(self):
        run_node(GATHER, [X, [9]])

    def test_wrong_value(self):
        np.testing.assert_equal(run_node(helper.make_node("Abs", ["x"], ["y"]), [X])["y"], X)

    def test_wrong_in_subtest(self):
        for row in (0, 1):
            with self.subTest(row):
                np.testing.assert_equal(run_node(GATHER, [X, row])[0], X[0])

    def test_not_onnx(self):
        run_node(helper.make_node("Add", ["a", "b"], ["c"]), [X, X.astype(np.int32)])

    def test_skipped(self):
        if legacy_opset_pre_ver(999):
            raise unittest.SkipTest("too new")

if __name__ == "__main__":
    unittest.main()
"""

FRONTEND = """
import unittest
from collections import Iterable

import numpy as np
import tensorflow as tf
from onnx_tf.backend import prepare
from onnx_tf.common.legacy import legacy_opset_pre_ver
from onnx_tf.frontend import tensorflow_graph_to_onnx_model

tf.disable_v2_behavior()
X = np.random.rand(2, 4).astype(np.float32)

class Graphs(unittest.TestCase):
    pass

def make_test(build, node, **options):
    def test(self):
        tf.reset_default_graph()
        built = build(tf.placeholder(tf.float32, X.shape, name="x"))
        model = tensorflow_graph_to_onnx_model(tf.get_default_graph().as_graph_def(), node, **options)
        if options:
            self.assertIn("Lgamma", [each.op_type for each in model.graph.node])
            return
        outputs = prepare(model).run({"x": X})
        with tf.Session() as session:
            expected = session.run(built if isinstance(built, list) else [built], {"x:0": X})
        np.testing.assert_allclose(list(outputs), expected, rtol=1e-5)
        np.testing.assert_equal(outputs[node], outputs[0])

    return test

if legacy_opset_pre_ver(10):
    Graphs.test_sum = make_test(lambda x: tf.reduce_sum(x, keep_dims=True), "Sum")
    Graphs.test_split = make_test(lambda x: tf.split(x, 2), "split")
    Graphs.test_unknown = make_test(tf.lgamma, "Lgamma")
    Graphs.test_ignored = make_test(tf.lgamma, "Lgamma", ignore_unimplemented=True)
"""

OLDEST = """
import unittest

from onnx import helper
from onnx_tf.backend import run_node
from onnx_tf.common.legacy import legacy_onnx_pre_1_2, legacy_opset_pre_6

class Old(unittest.TestCase):
    def test_clip(self):
        self.assertFalse(legacy_onnx_pre_1_2() or legacy_opset_pre_6())
        node = helper.make_node("Clip", ["x"], ["y"], min=0.0, max=1.0)
        self.assertEqual(run_node(node, [[-1.0, 3.0]])["y"].tolist(), [0, 1])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx_tf")
    for name, text in {"back": BACKEND, "front": FRONTEND, "old": OLDEST}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


@pytest.fixture(scope="module")
def results(cli, folder):
    outcome = cli("run", *sorted(folder.glob("*.py")), "-t", "onnxruntime", "-j", 1)
    return {result["case"].partition(".test_")[2]: result for result in outcome.results}


def test_the_files_own_assertions_decide(results):
    assert {name: result["verdict"] for name, result in results.items()} == {
        **dict.fromkeys(["era", "pool", "hardmax", "model", "refusal_expected"], "pass"),
        **dict.fromkeys(["sum", "split", "clip"], "pass"),
        **dict.fromkeys(["wrong_value", "wrong_in_subtest"], "mismatch"),
        **dict.fromkeys(["not_onnx", "skipped", "ignored"], "invalid"),
        "refusal_unexpected": "error",
        "unknown": "unsupported",
    }
    assert {name for name, result in results.items() if result.get("declared")} == {"skipped", "ignored"}
    assert "not valid ONNX" in results["not_onnx"]["message"]


def test_each_file_gets_the_opset_of_its_time(results):
    assert [results[name]["params"]["opset"] for name in ("era", "sum", "clip")] == ["15", "9", "8"]


def test_the_opset_can_be_chosen(cli, folder):
    outcome = cli("run", folder / "back.py", "-t", "onnxruntime", "--op", "ReduceMax", "--", "--opset=13")
    assert [result["verdict"] for result in outcome.results] == ["mismatch"]
    assert "13 != 15" in outcome.results[0]["message"]


@pytest.mark.parametrize(
    ("word", "said"), [("--opset=12", "no test"), ("--opset=x", "'x'"), ("--x", "'--x'")]
)
def test_bad_arguments_are_refused(cli, folder, word, said):
    outcome = cli("run", folder / "front.py", "-t", "onnxruntime", "--", word)
    assert outcome.status == 2
    assert said in outcome.err


def test_nothing_is_left_behind(folder):
    leaks = [
        "'onnx_tf' in __import__('sys').modules",
        "hasattr(__import__('numpy'), 'NINF') or hasattr(__import__('collections'), 'Iterable')",
        "__import__('onnx').defs.onnx_opset_version() < 15",
        "hasattr(__import__('tensorflow'), 'placeholder')",
        "not __import__('tensorflow').executing_eagerly()",
        "not __import__('tensorflow').compat.v1.control_flow_v2_enabled()",
    ]
    source = Source("opdiff.compat.onnx_tf.loader:load", str(folder / "front.py"))
    with Executor(Settings()) as executor:
        executor.call(steps.run_script, source, "front/Graphs.test_sum", Target("onnxruntime"))
        assert [leak for leak in leaks if executor.call(eval, leak)] == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [-1, 4]),
        ({"ceil_mode": True}, [-1, 4, -5]),
        ({"padding": "SAME_UPPER"}, [-1, 4, -5]),
        ({"padding": b"SAME_LOWER"}, [-1, 3, 4]),
        ({"strides": [1], "dilations": [3]}, [4, -2]),
        ({"pooling_type": "AVG", "padding": [1, 0]}, [-1, 0.5, -0.5]),
        ({"pooling_type": "LP", "p": 1}, [3, 7]),
    ],
)
def test_py_pool(options, expected):
    pooled = py_pool(np.float32([[[-1, -2, 3, 4, -5]]]), [2], include_indices=False, **options)
    assert pooled.tolist() == [[expected]]
