"""The rules for quantized models that the budget of the whole cannot judge."""

import numpy as np
import onnx
import pytest

HEAD = "g (float[4, 16] x) => (float[4, 16] y)"
DEPTH = 10


@pytest.mark.parametrize(("sign", "verdict"), [(1, "pass"), (-1, "mismatch")])
def test_a_model_without_a_float_equivalent_gets_the_coarse_budget(cli, saved, sign, verdict):
    weights = np.random.default_rng(0).uniform(-1, 1, (16, 16)).astype(np.float32)
    model = saved(HEAD + "{ y = MatMul(x, w) }", w=weights)
    text = """{
        step = Reciprocal(steps) w = DequantizeLinear(stored, step) y = MatMul(x, w)
    }"""
    stored = np.rint(sign * weights * 127).astype(np.int8)
    quantized = saved(HEAD + text, "quantized.onnx", stored=stored, steps=np.float32(127))
    (result,) = cli("check", model, "--against", quantized, "-t", "onnxruntime").results
    assert (result["verdict"], result["rule"]) == (verdict, "budget (quantized, coarse)")


@pytest.fixture
def deep(saved):
    """The words that check a model whose every layer magnifies the rounding before it, with one Cosh."""

    def layers(name, rounding="d{0} = Identity(s{0})", **weights):
        layer = "m{0} = Mul({1}, k) s{0} = Sin(m{0}) " + rounding
        nodes = " ".join(layer.format(at, f"d{at - 1}" if at else "c") for at in range(DEPTH))
        return saved(
            f"{HEAD} {{ c = Cosh(x) {nodes} y = Neg(d{DEPTH - 1}) }}", name, k=np.float32(3), **weights
        )

    rounding = "q{0} = QuantizeLinear(s{0}, step, zero) d{0} = DequantizeLinear(q{0}, step, zero)"
    quantized = layers("int8.onnx", rounding, step=np.float32(1 / 127), zero=np.int8(0))
    return ["check", layers("float.onnx"), "--against", quantized]


def test_operators_decide_where_rounding_allows_any_output(cli, deep):
    outcome = cli(*deep, "-t", "onnxruntime")
    (result,) = outcome.results
    assert (outcome.status, result["verdict"], result["rule"]) == (0, "pass", "by operator")
    assert any(note.startswith("judged operator by operator") for note in result["notes"])


def test_a_quantized_model_that_computes_something_else_is_told_where(cli, deep):
    quantized = onnx.load(deep[-1])
    next(node for node in quantized.graph.node if node.output == ["s5"]).op_type = "Cos"
    onnx.save(quantized, deep[-1])
    (result,) = cli(*deep, "-t", "onnxruntime").results
    assert result["verdict"] == "mismatch"
    assert [culprit["nodes"] for culprit in result["culprits"]] == [["s5"]]


def test_one_wrong_operator_fails_such_a_model(cli, deep):
    outcome = cli(*deep, "-t", "fusing")
    (result,) = outcome.results
    assert (outcome.status, result["verdict"]) == (1, "mismatch")
    assert [culprit["ops"] for culprit in result["culprits"]] == [["Cosh"]]
