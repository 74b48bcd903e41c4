"""The first place where two graphs part, in loops too, and the optimizer's pass that is at fault."""

import numpy as np
import pytest

import opdiff

RNG = np.random.default_rng(0)
LAYERS = 12
WEIGHTS = {
    "mean": np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1),
    "deviation": np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1),
    "order": np.int64([2, 1, 0]),
} | {f"k{at}": RNG.normal(0, 0.2, (6, 6 if at else 3, 3, 3)).astype("f") for at in range(LAYERS)}
PREPARING = "centred = Sub(x, mean) t0 = Div(centred, deviation)"


def network(front, name="t"):
    layers = (
        f"{name}c{at} = Conv<pads = [1, 1, 1, 1]>({name}{at}, k{at}) {name}{at + 1} = Elu({name}c{at})"
        for at in range(LAYERS)
    )
    body = f"{front} {' '.join(layers)} y = Neg({name}{LAYERS})"
    return f"g (float[1,3,12,12] x) => (float[1,6,12,12] y) {{ {body} }}"


@pytest.mark.parametrize(
    "front",
    [
        "b = Gather<axis = 1>(x, order) c = Sub(b, mean) u0 = Div(c, deviation)",
        "c = Sub(x, mean) d = Div(c, deviation) u0 = Gather<axis = 1>(d, order)",
        "c = Sub(x, deviation) u0 = Div(c, mean)",
        "u0 = Sub(x, mean)",
        "u0 = Identity(x)",
    ],
)
def test_other_preprocessing_is_named_at_the_front(onnx_from, front):
    model, copy = onnx_from(network(PREPARING), **WEIGHTS), onnx_from(network(front, "u"), **WEIGHTS)
    (result,) = opdiff.check(model, against=copy, targets="onnxruntime")
    named = {node for culprit in result.culprits for node in culprit.nodes}
    assert result.verdict == "mismatch" and named and named <= {"centred", "t0", "tc0"}


LOOP = """g (float[4,8] x) => (float[4,8] y) { y = Loop(steps, yes, x)
    <body = b (int64 at, bool on, float[4,8] s) => (bool still, float[4,8] t)
    { still = Identity(on) m = MatMul(s, w) a = %s(m) t = Add(a, x) }> }"""
SCAN = """g (float[5,4,8] x) => (float[4,8] y) { y = Scan(start, x) <num_scan_inputs = 1,
    body = b (float[4,8] s, float[4,8] e) => (float[4,8] t) { m = MatMul(s, w) a = %s(m) t = Add(a, e) }> }"""


@pytest.mark.parametrize("text", [LOOP, SCAN], ids=["Loop", "Scan"])
def test_a_fault_in_a_loop_is_named_once(onnx_from, tmp_path, text):
    constants = {"steps": np.int64(5), "yes": True, "start": np.ones((4, 8), "f")}
    w = np.random.default_rng(1).normal(0, 0.3, (8, 8)).astype("f")
    model, copy = (onnx_from(text % op, w=w, **constants) for op in ("Tanh", "Softsign"))
    (result,) = opdiff.check(model, against=copy, targets="onnxruntime", reproducer=tmp_path)
    assert [culprit.ops for culprit in result.culprits] == [("Tanh",)]
    assert any("reproduces the fault" in note for note in result.notes)


def test_the_pass_at_fault_is_named_with_a_setting_that_works(onnx_from):
    """ONNX Runtime merges two roundings in a row into one, though the first is the coarser."""
    text = """g (float[64] x) => (float[64] y) { n = Neg(x) q = QuantizeLinear(n, coarse, zero)
        d = DequantizeLinear(q, coarse, zero) r = QuantizeLinear(d, fine, zero)
        e = DequantizeLinear(r, fine, zero) y = Neg(e) }"""
    model = onnx_from(text, coarse=np.float32(0.5), fine=np.float32(0.01), zero=np.int8(0))
    (result,) = opdiff.check(model, targets="onnxruntime")
    assert (result.verdict, result.suspect) == ("mismatch", "optimizer")
    assert "DoubleQDQPairsRemover is at fault" in result.advice
    assert opdiff.check(model, targets=result.advice.rpartition("-t ")[2])[0].verdict == "pass"
