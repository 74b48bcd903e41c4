"""Converted files whose inputs or outputs have another type than the model's."""

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import opdiff

W = np.random.default_rng(0).normal(0, 0.3, (16, 8)).astype(np.float32)
DENSE = "g (float[N, 16] x) => (float[N, 8] y) { m = MatMul(x, w) y = %s(m) }"
PIXELS = np.random.default_rng(1).integers(0, 256, (4, 16)).astype(np.float32)


def checked(model, against, **options):
    (result,) = opdiff.check(model, against=against, targets="onnxruntime", **options)
    return result.verdict, [culprit.ops for culprit in result.culprits]


@pytest.mark.parametrize(("op", "want"), [("Tanh", ("pass", [])), ("Sigmoid", ("mismatch", [("Tanh",)]))])
def test_a_float16_interface(onnx_from, op, want):
    half = convert_float_to_float16(onnx_from(DENSE % op, w=W))
    assert checked(onnx_from(DENSE % "Tanh", w=W), half) == want


@pytest.mark.parametrize("entrance", ["Cast<to = 1>(x)", "DequantizeLinear(x, one)"])
@pytest.mark.parametrize(("op", "verdict"), [("Relu", "pass"), ("Abs", "mismatch")])
def test_bytes_in_place_of_floats(onnx_from, entrance, op, verdict):
    text = f"g (uint8[N, 16] x) => (float[N, 8] y) {{ f = {entrance} m = MatMul(f, w) y = {op}(m) }}"
    copy = onnx_from(text, w=W, one=np.float32(1))
    assert checked(onnx_from(DENSE % "Relu", w=W), copy, inputs=PIXELS)[0] == verdict


@pytest.mark.parametrize(
    "end",
    ["Cast<to = 2>(s)", "Cast<to = 10>(s)", "QuantizeLinear(s, step)"],
    ids=["uint8", "float16", "scaled"],
)
@pytest.mark.parametrize(("top", "verdict"), [(200, "pass"), (190, "mismatch")])
def test_outputs_in_a_narrower_type(onnx_from, end, top, verdict):
    text = "g (float[64] x) => (%s[64] y) { p = Sigmoid(x) s = Mul(p, top) y = %s }"
    dtype = "float16" if "10" in end else "uint8"
    copy = onnx_from(text % (dtype, end), top=np.float32(top), step=np.float32(0.8))
    assert checked(onnx_from(text % ("float", "Identity(s)"), top=np.float32(200)), copy)[0] == verdict


def test_indices_in_32_bits(onnx_from):
    text = "g (%s[N] ids) => (float[N, 8] y) { y = Gather(w, ids) }"
    assert checked(onnx_from(text % "int64", w=W), onnx_from(text % "int32", w=W))[0] == "pass"
