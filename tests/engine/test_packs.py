from collections import Counter

import pytest

from opdiff.engine import executor

SUITE = """
import tensorflow as tf

MODES = grid(quantize=[None, "int8"])

@opdiff.tensorflow_suite(grid(op=["tanh", "square", "floor", "digamma"], size=[3, 4, 5]) * MODES)
def unary(case, op, size):
    return getattr(tf.math, op)(case.input("x", (size,), values=opdiff.uniform(1, 3 * size)))

@opdiff.tensorflow_suite(grid(size=[6, 7]))
def wrong_in_onnx(case, size):
    return case.input("a", (size,), "int32", opdiff.ascending(-20, 2)) // case.input("b", (), "int32", 7)

@opdiff.tensorflow_suite(grid(size=[2, 3]))
def same_constant(case, size):
    return case.input("x", (size,)) * case.constant(1.5)
"""


@pytest.fixture
def conversions(monkeypatch):
    """The number of outputs of each model that is handed to a converter."""
    seen = []
    original = executor.Executor._convert_once

    def spy(self, name, model, *rest):
        seen.append(len(model.signature().outputs))
        return original(self, name, model, *rest)

    monkeypatch.setattr(executor.Executor, "_convert_once", spy)
    return seen


def test_packing_changes_nothing_but_the_number_of_conversions(cli, write_suite, conversions):
    def run(*flags):
        conversions.clear()
        results = cli("run", suite, "-t", "litert,onnxruntime", "-j", "1", "--no-cache", *flags).results
        told = ("case", "target", "verdict", "stage", "message", "ran", "suspect", "budget_used")
        return [{key: result[key] for key in told} for result in results], list(conversions)

    suite = write_suite(SUITE)
    (packed, few), (alone, many) = run(), run("--no-pack")
    assert packed == alone
    assert {"pass", "mismatch", "unsupported"} <= Counter(result["verdict"] for result in alone).keys()
    assert max(many) == 1 < max(few)
    assert len(few) < len(many)


def test_cases_with_an_equal_constant_stay_apart(cli, write_suite, conversions):
    outcome = cli("run", write_suite(SUITE), "-k", "same_constant", "-t", "litert", "-j", "1", "--no-cache")
    assert outcome.status == 0
    assert conversions == [1, 1]
