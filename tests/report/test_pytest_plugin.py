import subprocess
import sys

import numpy as np
import pytest
from onnx import parser

import opdiff

SUITE = """
import opdiff

@opdiff.onnx_suite(opdiff.grid(n=[1, 4]))
def roots(case, n):
    return case.op.Sqrt(case.input("x", [n], values=opdiff.uniform(1, 9)))

again = [roots]

def test_of_the_users_own():
    assert roots.name == "roots"
"""
KNOWN = """
[[known]]
reason = "a little high"
target = ["faulty:value", "faulty:shape", "faulty"]
case = "roots[n=4]"
verdict = "mismatch"
symptom = "values"
"""


@pytest.fixture
def run_pytest(tmp_path, environment):
    (tmp_path / "test_roots.py").write_text(SUITE)

    def run(*words):
        command = [sys.executable, "-m", "pytest", "-q", "-rA", "-p", "no:hypothesispytest", *words]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_items_failures_and_last_failed(run_pytest):
    targets = ["--opdiff-target", "onnxruntime,faulty:segfault"]
    out = run_pytest(*targets)
    assert "1 failed, 4 passed" in out
    assert "FAILED test_roots.py::roots[n=4-faulty:segfault]" in out
    assert "native last words" in out
    assert "-t faulty:segfault --case 'roots[n=4]'" in out
    again = run_pytest(*targets, "--lf", "-x").splitlines()[-1]
    assert "1 failed" in again
    assert "passed" not in again


def test_known_failures_are_strict_xfails_under_xdist(run_pytest, tmp_path):
    (tmp_path / "known.toml").write_text(KNOWN)
    targets = "--opdiff-target=faulty:value,faulty:shape,faulty"
    out = run_pytest(targets, "--opdiff-known=known.toml", "-n2", "-k", "not own")
    assert "2 failed, 3 passed, 1 xfailed" in out
    assert "XFAIL test_roots.py::roots[n=4-faulty:value] - a little high" in out
    assert "[XPASS(strict)] a little high" in out


def test_a_catalog_suite_by_name(run_pytest):
    out = run_pytest("--opdiff-suite=onnx/tile", "--opdiff-target=onnxruntime", "-k", "tile", "-m", "opdiff")
    assert "PASSED opdiff::onnx/tile[" in out
    assert "3 deselected" in out


def test_a_mistyped_target_is_one_line(run_pytest):
    assert run_pytest("--opdiff-target=onxruntime").strip().endswith("did you mean 'onnxruntime'?")


def test_other_projects_import_nothing(run_pytest, tmp_path):
    (tmp_path / "test_roots.py").write_text("""
import sys

def test_modules():
    assert {name for name in sys.modules if "opdiff" in name} == {"opdiff", "opdiff.pytest_plugin"}
    assert not {"numpy", "onnx", "tensorflow", "rich"} & sys.modules.keys()
""")
    # Other packages' plugins may import anything.
    assert "1 passed" in run_pytest("--disable-plugin-autoload", "-p", "opdiff.pytest_plugin")


def test_assert_same():
    model = parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        roots (float[3] x) => (float[3] y) { [root] y = Sqrt(x) }
    """)
    inputs = {"x": np.array([1, 4, 9], np.float32)}
    opdiff.assert_same(model, inputs, targets="onnxruntime")
    with pytest.raises(AssertionError, match=r"(?s)on faulty:value: mismatch.*expected 3.0.*culprit: root"):
        opdiff.assert_same(model, inputs, targets=["onnxruntime", "faulty:value"])
    opdiff.assert_same(model, inputs, targets="faulty:value", rtol=0.01)


def test_suites_without_a_name_are_collected_and_a_target_with_no_case_fails(run_pytest, tmp_path):
    (tmp_path / "test_roots.py").write_text(
        "import opdiff\nfor op in ('Abs', 'Neg'):\n"
        "    opdiff.onnx_suite(name=op)(lambda case: case.node(op, case.input('x', [2])))"
    )
    assert "2 failed, 2 passed" in run_pytest("--opdiff-target", "onnxruntime,litert")


COUNTED = """
import tensorflow as tf
from tflite.testing.zip_test_utils import *

def graph(p):
    x = tf.compat.v1.placeholder(tf.float32, [p["rows"], 3], name="x")
    return [x], [tf.squeeze(x, 0)]

def feed(p, sess, inputs, outputs):
    values = [create_tensor_data(tf.float32, inputs[0].shape.as_list())]
    return values, sess.run(outputs, dict(zip(inputs, values)))

@register_make_test_function()
def make_right_tests(options):
    make_zip_of_tests(options, [{"rows": [1, 2, 3]}], graph, feed, expected_tf_failures=2)

@register_make_test_function()
def make_wrong_tests(options):
    make_zip_of_tests(options, [{"rows": [1, 2, 3]}], graph, feed, expected_tf_failures=1)
"""


def test_a_count_of_rejections_is_checked_for_a_part_of_a_suite_too(cli, run_pytest, tmp_path):
    (tmp_path / "counted.py").write_text(COUNTED)
    for name, status in (("right", 0), ("wrong", 1)):
        assert (
            cli("run", tmp_path / "counted.py", "-t", "tensorflow", "-k", f"{name}[rows=2").status == status
        )
    out = run_pytest("--opdiff-suite", "counted.py", "--opdiff-target", "tensorflow", "-k", "right or wrong")
    assert "2 failed, 2 passed, 2 skipped" in out
