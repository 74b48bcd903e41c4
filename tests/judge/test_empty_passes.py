"""A pass that could not have been a mismatch is inconclusive."""

import numpy as np
import onnx
import pytest

import opdiff
from opdiff.core.case import Call
from opdiff.core.expectation import Expectation
from opdiff.core.result import Layer, Verdict
from opdiff.diagnose.findings import Findings
from opdiff.judge.compare import judge

ONES = np.ones(3, np.float32)
GOOD = Expectation(ONES, ONES * 1e-6, "budget")
BLIND = Expectation(ONES, ONES * 2, "budget")
NAN = Expectation(ONES * np.nan)


@pytest.mark.parametrize(
    ("calls", "verdict"),
    [
        ([{"a": GOOD}, {"a": GOOD}], "pass"),
        ([{"a": Expectation(np.float32([np.nan, 1]))}], "pass"),
        ([{"a": GOOD, "b": Expectation(ONES * 0)}], "pass"),
        ([{"a": NAN}], "inconclusive"),
        ([{"a": GOOD, "b": NAN}], "inconclusive"),
        ([{"a": GOOD, "b": BLIND}], "inconclusive"),
        ([{"a": GOOD}, {"a": BLIND}], "inconclusive"),
    ],
)
def test_each_output_of_each_call_must_show_something(calls, verdict):
    actual = [{name: each.value for name, each in call.items()} for call in calls]
    assert judge([Call({})] * len(calls), calls, actual).verdict == verdict


def test_stored_answers_that_are_all_nan_show_nothing():
    text = '<ir_version: 9, opset_import: ["": 18]> g (float[3] x) => (float[3] y) { y = Sqrt(x) }'
    model = onnx.parser.parse_model(text)
    (result,) = opdiff.check(model, inputs=[-ONES], expected=[NAN.value], targets="onnxruntime")
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize("second", ["pass", "inconclusive"])
def test_operators_decide_only_if_each_of_them_does(second):
    layers = {"a": Layer("a", "ADD", Verdict.PASS), "b": Layer("b", "MUL", Verdict(second))}
    assert Findings(layers=layers).is_clear is (second == "pass")


def test_a_suite_may_test_for_nan_and_so_may_its_bundle(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(meant=[True, False]), all_nan=lambda params: params["meant"])
        def roots(case, meant):
            return case.op.Sqrt(case.input("x", values=[-1.0, -2.0]))
    """)
    cli("export", suite, "-t", "onnxruntime", "-o", tmp_path / "cases.zip")
    for source in (suite, tmp_path / "cases.zip"):
        assert list(cli("run", source, "-t", "onnxruntime").verdicts().values()) == ["pass", "inconclusive"]
