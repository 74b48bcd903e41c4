"""Copies from ONNX Runtime's own quantizers: stock ones pass, and destroyed ones say why."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import opdiff

RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(0, 1, (16, 3, 8, 8)).astype("f")
CNN = """g (float[N,3,8,8] x) => (float[N,10] y) { [conv] c = Conv<pads = [1, 1, 1, 1]>(x, k) r = Relu(c)
    f = Flatten(r) [hidden] h = MatMul(f, w) t = Tanh(h) [logits] y = MatMul(t, v) }"""
WEIGHTS = {
    "k": RNG.normal(0, 0.2, (8, 3, 3, 3)).astype("f"),
    "w": RNG.normal(0, 0.05, (512, 32)).astype("f"),
    "v": RNG.normal(0, 0.2, (32, 10)).astype("f"),
}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = [{"x": x}]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized(model, samples, **options):
    quantization.quantize_static(model, copy := model.with_name("int8.onnx"), Samples(samples), **options)
    return copy


def check(model, copy, **more):
    return opdiff.check(model, against=copy, **{"targets": "onnxruntime", "inputs": {"x": IMAGES}, **more})[0]


FORMS = {
    "QDQ": {},
    "per channel": {"per_channel": True},
    "QOperator": {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
    },
    "16 bits": {"activation_type": quantization.QuantType.QInt16},
}


@pytest.mark.parametrize("form", FORMS)
def test_stock_quantization_is_a_cost_and_no_fault(saved, form):
    model = saved(CNN, **WEIGHTS)
    copy = quantized(model, IMAGES, **FORMS[form])
    result = check(model, copy)
    assert result.verdict == "pass", result.message
    assert {each.node for each in result.losses} >= {"conv", "logits"}
    assert opdiff.check(copy, targets="onnxruntime")[0].verdict == "pass"


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("factor", "why"), [(1 / 255, "outside the calibrated range"), (1000, "has steps of")]
)
def test_calibration_on_the_wrong_range_is_a_mismatch(saved, form, factor, why):
    model = saved(CNN, **WEIGHTS)
    result = check(model, quantized(model, IMAGES * factor, **FORMS[form]))
    assert (result.verdict, result.rule) == ("mismatch", "lost answer")
    assert why in result.message and result.culprits[0].nodes == ("x",)


def test_min_sqnr_moves_the_line_both_ways(saved):
    model = saved(CNN, **WEIGHTS)
    assert check(model, quantized(model, IMAGES), min_sqnr=90).rule == "--min-sqnr"
    assert check(model, quantized(model, IMAGES * 1000), min_sqnr=-20).rule != "lost answer"


def test_an_outlier_that_set_a_scale_is_named_and_reproduced(saved, tmp_path):
    text = """g (float[N,3,8,8] x) => (float[N,8,4,4] y) { c = Conv<pads = [1, 1, 1, 1]>(x, k)
        [padded] p = Pad(c, pads, lowest) y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(p) }"""
    model = saved(text, k=WEIGHTS["k"], pads=np.int64([0, 0, 1, 1] * 2), lowest=np.float32(-1e6))
    result = check(model, quantized(model, IMAGES), reproducer=tmp_path / "bugs")
    assert result.verdict == "mismatch" and "an outlier" in result.message
    script = subprocess.run([sys.executable, Path(result.reproducer, "reproduce.py")], capture_output=True)
    assert b"REPRODUCED" in script.stderr


def test_the_layers_to_keep_in_float_reach_the_sqnr_in_the_real_quantizer(saved):
    weights = {**WEIGHTS, "k": WEIGHTS["k"].copy(), "w": WEIGHTS["w"].copy()}
    # One dead channel, whose large weights set the scale of the others.
    weights["k"][0], weights["w"][0, 0] = -0.1, 4
    model = saved(CNN, **weights)
    result = check(model, quantized(model, IMAGES), min_sqnr=25)
    assert result.verdict == "mismatch" and result.losses[0].node == "hidden"
    assert result.keep_in_float.nodes == ("hidden",) and "keep hidden in float" in result.advice
    assert check(model, quantized(model, IMAGES, nodes_to_exclude=["hidden"]), min_sqnr=25).verdict == "pass"


def test_dynamic_quantization_passes_and_a_wrong_scale_in_it_is_named(saved):
    model = saved(CNN, **WEIGHTS)
    copy = model.with_name("dynamic.onnx")
    quantization.quantize_dynamic(model, copy, weight_type=quantization.QuantType.QUInt8)
    assert check(model, copy).verdict == "pass"
    proto = onnx.load(copy)
    scale = next(each for each in proto.graph.initializer if each.name == "w_scale")
    scale.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(1.2), "w_scale")
    )
    (culprit,) = check(model, proto).culprits
    assert all(node.startswith(("hidden", "f_")) for node in culprit.nodes)


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_float16_copy_passes(onnx_from, keep_io_types):
    half = convert_float_to_float16(onnx_from(CNN, **WEIGHTS), keep_io_types=keep_io_types)
    assert check(onnx_from(CNN, **WEIGHTS), half).verdict == "pass"


def test_the_node_where_float16_overflows_is_named(onnx_from):
    text = "g (float[N,3,8,8] x) => (float[N,8,6,6] y) { c = Conv(x, k) [square] s = Mul(c, c) y = Neg(s) }"
    model, half = (onnx_from(text, k=WEIGHTS["k"] * 900) for _ in range(2))
    result = check(model, convert_float_to_float16(half))
    assert result.verdict == "mismatch" and result.culprits[0].nodes == ("square",)
    assert "float16" in result.message


def test_an_epsilon_that_vanishes_in_float16_is_named(onnx_from):
    text = "g (float[N,3,8,8] x) => (float[N,3,8,8] y) { [guard] a = Add(x, tiny) y = Log(a) }"
    model = onnx_from(text, tiny=np.float32(1e-10))
    half = onnx_from(text.replace("float", "float16"), tiny=np.float16(1e-10))
    result = check(model, half, inputs={"x": IMAGES.round()})
    assert result.verdict == "mismatch" and "epsilon of 1e-10" in result.message
    assert result.culprits[0].nodes == ("guard",)
