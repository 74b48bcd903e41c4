"""Real quantized models pass; the same models with a wrong scale or zero point do not."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from opdiff import OnnxCase
from opdiff.converters.tflite import TFLiteConverter
from opdiff.core.case import Call
from opdiff.core.model_format import open_graph
from opdiff.core.target import Target
from opdiff.engine.expect import expectations, for_converted
from opdiff.formats.tensorflow import graphdef
from opdiff.formats.tflite import tflite_model
from opdiff.frameworks import lazy
from opdiff.judge.compare import judge
from opdiff.runtimes.litert import LiteRT

tf = lazy("tensorflow")
f32 = np.float32
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2, 6, 6, 16)).astype(f32)
W = RNG.standard_normal((3, 3, 16, 8)).astype(f32)
GRAPHS = {
    "conv": lambda x: tf.nn.conv2d(x, W, 1, "SAME"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, W[..., :1], [1] * 4, "SAME"),
    # LiteRT gives a 16-bit sum its input's range, so these terms have opposite signs and stay inside it.
    "sum": lambda x: tf.reduce_sum(tf.concat([tf.nn.relu(x[:1]), -tf.nn.relu(x[1:])], 0), 0),
    "l2norm": lambda x: tf.nn.l2_normalize(x, -1),
    "softmax": lambda x: tf.nn.softmax(x * 4),
}
INTEGER_CASES = [(name, mode) for name in GRAPHS for mode in ("int8", "int16x8")]


@cache
def converted(name, mode):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, X.shape, "x")
        y = GRAPHS[name](x)
    model = graphdef.from_graph(graph.as_graph_def(), {"x": x}, {"y": y})
    return model, TFLiteConverter().convert(model, {"mode": mode}, [{"x": X}])


def budget(model, quantized, x):
    calls = [Call({"x": x})]
    expected = for_converted(
        model, quantized, calls, expectations(model, calls, [open_graph(model).run({"x": x})], None, None)
    )
    (name,) = expected[0]
    return lambda got: judge(calls, expected, [{name: np.asarray(got, f32)}])


def on_litert(model, x=X):
    return LiteRT().load(model, Target("litert")).call("main", {"x": x})["y"]


def output_step(model):
    graph = open_graph(model)
    return float(graph.quantization(graph.nodes[-1].inputs[0]).scale)


def with_scales(model, factor):
    parsed = tflite_model.parse(model)
    for tensor in parsed.subgraphs[0].tensors:
        if parsed.buffers[tensor.buffer].data is not None and tensor.quantization.scale is not None:
            tensor.quantization.scale = tensor.quantization.scale * f32(factor)
    return replace(model, content=tflite_model.serialize(parsed))


@pytest.mark.parametrize(("name", "mode"), INTEGER_CASES)
def test_right_kernels_pass_and_wrong_results_do_not(name, mode):
    model, quantized = converted(name, mode)
    verdict, right = budget(model, quantized, X), on_litert(quantized)
    # The converter has no 16-bit L2_NORMALIZATION, and leaves it in float.
    rule = "budget" if (name, mode) == ("l2norm", "int16x8") else "budget (quantized)"
    assert (verdict(right).verdict, verdict(right).rule) == ("pass", rule)
    assert verdict(right * 0).verdict == "mismatch"
    assert verdict(right * 1.1).verdict == "mismatch"
    if mode == "int8":  # 16-bit tensors have no zero point.
        assert verdict(right + 4 * output_step(quantized)).verdict == "mismatch"
        assert verdict(right - 4 * output_step(quantized)).verdict == "mismatch"


@pytest.mark.parametrize("name", ["conv", "depthwise"])
@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_a_wrong_scale_in_the_file_does_not_excuse_itself(name, mode):
    model, quantized = converted(name, mode)
    tampered = with_scales(quantized, 0.9)
    assert budget(model, tampered, X)(on_litert(tampered)).verdict == "mismatch"


@pytest.mark.parametrize(("mode", "fault"), [("float16", 1.001), ("dynamic-range", 1.1)])
def test_narrowed_weights(mode, fault):
    model, quantized = converted("conv", mode)
    verdict, right = budget(model, quantized, X), on_litert(quantized)
    assert [verdict(got).verdict for got in (right, right * fault)] == ["pass", "mismatch"]


def test_two_hybrid_kernels_may_quantize_their_input_differently():
    hybrid = converted("conv", "dynamic-range")[1]
    verdict, right = budget(hybrid, hybrid, X), on_litert(hybrid)
    assert [verdict(got).verdict for got in (right, right * 1.1)] == ["pass", "mismatch"]


def test_inputs_far_outside_the_calibration_may_saturate_and_the_rule_says_so():
    model, quantized = converted("conv", "int8")
    judgement = budget(model, quantized, X * 2)(on_litert(quantized, X * 2))
    assert judgement.verdict == "pass"
    assert "outside the calibrated range" in judgement.rule


ROWS, COLUMNS = X.reshape(-1, 16), W.reshape(16, -1)
WEIGHT_STEP = f32(np.abs(COLUMNS).max() / 127)
STORED = np.rint(COLUMNS / WEIGHT_STEP).astype(np.int8)


def onnx_product(function):
    case = OnnxCase("test", 21)
    return case.finish(case.op.Identity(function(case.op, case.input("x", values=ROWS)))).model


def qdq(ops, x, scale=1.0, zero_point=0):
    step, out = f32(1 / 127), f32(np.abs(ROWS @ COLUMNS).max() / 127)
    rounded = ops.DequantizeLinear(ops.QuantizeLinear(x, step, np.int8(0)), step, np.int8(0))
    product = ops.MatMul(rounded, ops.DequantizeLinear(STORED, WEIGHT_STEP))
    return ops.DequantizeLinear(
        ops.QuantizeLinear(product, out, np.int8(0)), f32(out * scale), np.int8(zero_point)
    )


def dynamic(ops, x, scale=1.0):
    stored, step, zero_point = ops.DynamicQuantizeLinear(x, outputs=3)
    product = ops.Cast(ops.MatMulInteger(stored, STORED, zero_point), to=f32)
    return ops.Mul(product, ops.Mul(step, f32(WEIGHT_STEP * scale)))


def in_float16(ops, x, scale=1.0):
    return ops.Cast(ops.MatMul(ops.Cast(x, to=np.float16), (COLUMNS * scale).astype(np.float16)), to=f32)


@pytest.mark.parametrize(
    ("function", "fault", "verdict"),
    [
        (qdq, {}, "pass"),
        (qdq, {"scale": 1.1}, "mismatch"),
        (qdq, {"zero_point": 4}, "mismatch"),
        (dynamic, {}, "pass"),
        (dynamic, {"scale": 1.1}, "mismatch"),
        (in_float16, {}, "pass"),
        (in_float16, {"scale": 1.02}, "mismatch"),
    ],
)
def test_converted_onnx_models(function, fault, verdict):
    model = onnx_product(lambda ops, x: ops.MatMul(x, COLUMNS))
    against = onnx_product(lambda ops, x: function(ops, x, **fault))
    named = replace(against.signature().outputs[0], name=model.signature().outputs[0].name)
    against = replace(against, signatures=(replace(against.signature(), outputs=(named,)),))
    # On the reference, since ONNX Runtime's 8-bit kernels saturate on some processors.
    (got,) = open_graph(against).run({"x": ROWS}).values()
    assert budget(model, against, ROWS)(got).verdict == verdict


def test_a_scatter_that_forgets_a_zero_point_of_one_step_is_seen(cli):
    (result,) = cli("run", "--case", "tf/scatter[op=ScatterNd,places=rows]", "-t", "litert:int8").results
    assert result["verdict"] == "mismatch", "the pinned LiteRT fills with the integer 0"
