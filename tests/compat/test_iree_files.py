"""Small files in the style of IREE's traced-module tests."""

from pathlib import Path

import pytest

from opdiff.compat.iree.flags import HarnessFlags, harness_flags
from opdiff.core.case import Source
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Tolerance
from opdiff.core.target import Target
from opdiff.engine import steps
from opdiff.engine.executor import Executor
from opdiff.engine.settings import Settings

HEAD = """
import unittest

import numpy as np
import tensorflow.compat.v2 as tf
from absl import app, flags
from iree.tf.support import tf_test_utils, tf_utils

SCALAR = tf.TensorSpec([], tf.float32)
"""

TRACES = """
flags.DEFINE_integer("width", 4, "")

class Tally(tf.Module):
    def __init__(self):
        self.total = tf.Variable(10.0)

    @tf.function(input_signature=[SCALAR])
    def add(self, amount):
        self.total.assign_add(amount)

    @tf.function(input_signature=[])
    def read(self):
        return self.total

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def twice(self, x):
        return {"sum": x + x}

    @tf.function(input_signature=[tf.TensorSpec([2], tf.float32)])
    def as_text(self, x):
        return tf.strings.as_string(x)

class TallyTest(tf_test_utils.TracedModuleTestCase):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._modules = tf_test_utils.compile_tf_module(Tally)

    def test_state(self):
        def check(module):
            self.assertEqual(module.read(), 12.0)

        self.compare_backends(lambda module: module.add(2.0), self._modules)
        self.compare_backends(check, self._modules)

    def test_state_is_fresh(self):
        self.compare_backends(lambda module: self.assertEqual(module.read(), 10.0), self._modules)

    def test_results_feed_back(self):
        def trace(module):
            x = np.ones(3, np.float32)
            doubled = module.twice(x, rtol=0.25)["sum"]
            x[:] = 7
            module.twice(doubled[:2])

        self.compare_backends(trace, self._modules)

    def test_text(self):
        self.compare_backends(lambda module: module.as_text(tf_utils.uniform([2])), self._modules)

    def test_wrong_shape(self):
        self.compare_backends(lambda module: module.as_text(tf_utils.uniform([3])), self._modules)

    def test_nothing(self):
        pass

    @unittest.skip("not today")
    def test_skipped(self):
        pass

if __name__ == "__main__":
    tf.test.main()
"""

TABLE = """
flags.DEFINE_integer("width", 3, "")
flags.DEFINE_bool("dynamic", False, "")

class Table(tf_test_utils.TestModule):
    def __init__(self):
        super().__init__()
        shapes = [[[2, flags.FLAGS.width]]]
        for spec in tf_test_utils.unit_test_specs_from_signatures(
            shapes, [tf.float32, tf.complex64], [tf_utils.ndarange], {"axis": [0, 1]}
        ):
            self.add(spec)
        self.add(*tf_test_utils.unit_test_specs_from_args({"given (1)": [np.float32([1, 2])]}))
        self.dense = tf.keras.layers.Dense(2)

    def add(self, spec):
        function, signature = tf.reduce_sum, spec.input_signature
        if tf_utils.is_complex(signature):
            function, signature = tf_utils.rewrite_complex_signature(function, signature)
        declared = tf_utils.apply_function(signature, tf_utils.make_dims_dynamic)
        decorate = tf_test_utils.tf_function_unit_test(
            spec.input_generator,
            spec.input_args,
            name=spec.unit_test_name,
            static_signature=signature,
            input_signature=declared if flags.FLAGS.dynamic else signature,
        )
        setattr(self, spec.unit_test_name, decorate(lambda *args: function(*args, **spec.kwargs)))

    @tf_test_utils.tf_function_unit_test(input_signature=[tf.TensorSpec([1, 3])])
    def layer(self, x):
        assert hasattr(tf.keras.layers, "LocallyConnected1D"), "Keras 3 has none"
        return self.dense(x)

class TableTest(tf_test_utils.TracedModuleTestCase):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._modules = tf_test_utils.compile_tf_module(Table, Table.get_tf_function_unit_tests())

def main(argv):
    TableTest.generate_unit_tests(Table)
    tf.test.main()

if __name__ == "__main__":
    app.run(main)
"""

SIGNATURE = """
import tempfile

class SavedTest(tf_test_utils.TracedModuleTestCase):
    def setUp(self):
        super().setUp()
        folder = self.enterContext(tempfile.TemporaryDirectory())
        module = tf.Module()
        module.scale = tf.Variable(3.0)
        serve = tf.function(lambda a, b: {"out": (a - b) * module.scale, "unused": a})
        tf.saved_model.save(module, folder, serve.get_concrete_function(a=SCALAR, b=SCALAR))
        self._modules = tf_test_utils.compile_tf_signature_def_saved_model(
            folder, {"serve"}, "Saved", "serving_default", ["b", "a"], ["out"]
        )

    def test_serving(self):
        def trace(module):
            self.assertEqual(module.serving_default(a=5.0, b=1.0), {"out": 12.0})
            self.assertEqual(module.serving_default(1.0, 2.0), {"out": 3.0})

        self.compare_backends(trace, self._modules)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iree")
    for name, body in {"traces": TRACES, "table": TABLE, "signature": SIGNATURE}.items():
        (folder / f"{name}_test.py").write_text(HEAD + body)
    return folder


@pytest.fixture(scope="module")
def results(cli, folder):
    outcome = cli("run", *sorted(folder.glob("*.py")), "-t", "tensorflow", "-j", 1)
    return {result["case"].partition(".test_")[2]: result for result in outcome.results}


def test_each_method_is_one_result(results):
    sums = [f"2x3__{dtype}__ndarange__axis_{axis}" for dtype in ("f32", "c64") for axis in (0, 1)]
    passing = [*sums, "given_1", "layer", "serving", "state", "state_is_fresh", "results_feed_back", "text"]
    assert {name: result["verdict"] for name, result in results.items()} == {
        **dict.fromkeys(passing, "pass"),
        **dict.fromkeys(["wrong_shape", "nothing", "skipped"], "invalid"),
    }


def test_only_a_skip_is_a_declared_invalid(results):
    assert [name for name, result in results.items() if result.get("declared")] == ["skipped"]
    assert "calls no function" in results["nothing"]["message"]


def test_a_function_that_does_not_compile_costs_only_its_tests(cli, folder):
    tests = ("TallyTest.test_state", "TallyTest.test_text")
    outcome = cli("run", folder / "traces_test.py", "--", "--target_backends=tflite,iree_vmvx", *tests)
    passed = {key for key, verdict in outcome.verdicts().items() if verdict == "pass"}
    assert len(outcome.results) == 4
    assert passed == {("traces_test/TallyTest.test_state", target) for target in ("litert", "iree:vmvx")}


def test_the_harness_flags_choose_the_reference_and_keep_artifacts(cli, folder, tmp_path):
    flags = ("--target_backends=tf", "--reference_backend=tflite", f"--artifacts_dir={tmp_path}")
    outcome = cli("run", folder / "traces_test.py", "-k", "test_text", "-k", "feed_back", "--", *flags)
    # LiteRT has no operator that makes strings, which shows who the reference is.
    assert {result["case"].rpartition("_")[2]: result["verdict"] for result in outcome.results} == {
        "back": "pass",
        "text": "invalid",
    }
    assert list(tmp_path.glob("*feed_back*/call1_inputs.npz"))


def test_the_files_own_flags_shape_its_tests(cli, folder):
    outcome = cli("list", "--cases", folder / "table_test.py", "--", "--width", "5", "--dynamic")
    assert "table_test/TableTest.test_2x5__f32__ndarange__axis_0[dynamic=True,width=5]" in outcome.out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--widht=2"], "did you mean '--width'"),
        (["--width=wide"], "wide"),
        (["TallyTest.test_no"], "unknown test"),
    ],
)
def test_bad_arguments_are_refused(cli, folder, words, said):
    outcome = cli("run", folder / "traces_test.py", "-t", "tensorflow", "--", *words)
    assert outcome.status == 2
    assert said in outcome.err


@pytest.fixture(scope="module")
def executor():
    with Executor(Settings()) as executor:
        yield executor


def build(executor, folder, case):
    source = Source("opdiff.compat.iree.loader:load", str(folder / f"{case.partition('/')[0]}.py"))
    return executor.call(steps.build, source, case)


def test_calls_keep_their_values_and_tolerances(executor, folder):
    program = build(executor, folder, "traces_test/TallyTest.test_results_feed_back")
    assert [call.inputs["x"].tolist() for call in program.calls] == [[1, 1, 1], [2, 2]]
    assert [call.tolerance for call in program.calls] == [Tolerance(rtol=0.25, atol=1e-5), None]
    assert [signature.name for signature in program.model.signatures] == ["twice"]


def test_a_target_starts_from_the_state_that_the_test_did(executor, folder):
    program = build(executor, folder, "traces_test/TallyTest.test_state")
    run = executor.run(program.model, Target("tensorflow"), program.calls)
    assert run.outputs[-1]["output"] == 12


def test_weights_and_inputs_are_the_same_each_time(executor, folder):
    def answer():
        program = build(executor, folder, "table_test/TableTest.test_layer")
        return executor.run(program.model, Target("tensorflow"), program.calls).outputs[0]["output"].tolist()

    first = answer()
    assert first != [[0, 0]]
    assert answer() == first


@pytest.mark.parametrize(
    "leak",
    [
        "'iree.tf.support' in __import__('sys').modules",
        "{'width', 'target_backends'} & set(__import__('absl.flags').flags.FLAGS)",
        "hasattr(__import__('tensorflow').keras.layers, 'LocallyConnected1D')",
        "hasattr(__import__('tensorflow').compat.v2.keras.layers, 'LocallyConnected1D')",
        "__import__('tensorflow').test.main.__globals__['_googletest'].main.__name__ != 'main'",
    ],
)
def test_nothing_is_left_behind(executor, folder, leak):
    build(executor, folder, "table_test/TableTest.test_layer")
    assert not executor.call(eval, leak)


def test_the_flags_become_targets():
    words = [
        "--model=X",
        "-target_backends",
        " TF, iree_vmvx,tf,",
        "--reference_backend=tflite",
        "--artifacts_dir=a",
    ]
    assert harness_flags(words) == HarnessFlags("tensorflow,iree:vmvx", "litert", Path("a"))
    assert harness_flags(["--target=tf"]) == HarnessFlags()


@pytest.mark.parametrize(
    "word",
    ["--target_backends", "--target_backends=", "--reference_backend=iree", "--target_backends=iree_vulkan"],
)
def test_a_bad_backend_is_refused(word):
    with pytest.raises(UsageError):
        harness_flags([word])
