"""Precision belongs to a tensor, and to the function that makes it."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from small_models import Judged, judged, onnx_text

from opdiff.formats.onnx import onnx_model

f16, f32 = np.float16, np.float32
X = {"x": np.linspace(0.5, 2, 8, dtype=f32)}
SIDE = "e = Exp(x) s = Mul(x, w)"
HALF_SIDE = "e = Exp(x) h = Cast<to=10>(x) p = Mul(h, w) s = Cast<to=1>(p)"


def test_an_unused_float16_weight_widens_nothing():
    found = Judged(onnx_text("y = Exp(x)", X), X, onnx_text("y = Exp(x)", X, unused=f16([1])))
    found.check([found.right["y"]], [found.right["y"] * 1.0005])


def test_a_float16_branch_widens_only_its_own_output():
    found = Judged(onnx_text(SIDE, X, "es", w=f32(1.1)), X, onnx_text(HALF_SIDE, X, "es", w=f16(1.1)))
    wide, side = found.right.values()
    assert (found.verdict(wide, side * 1.0005), found.verdict(wide * 1.0005, side)) == ("pass", "mismatch")


def test_a_float16_branch_widens_only_its_own_elements():
    joined = " y = Concat<axis=0>(e, s)"
    found = Judged(onnx_text(SIDE + joined, X, w=f32(1.1)), X, onnx_text(HALF_SIDE + joined, X, w=f16(1.1)))
    right = found.right["y"]
    found.check([right * np.repeat([1, 1.0005], 8)], [right * np.repeat([1.0005, 1], 8)])


def test_a_copy_is_narrowed_though_its_original_had_a_float16_weight_too():
    original = onnx_text(SIDE, X, "s", w=f32(1.1), unused=f16([1]))
    found = Judged(original, X, onnx_text(HALF_SIDE, X, "s", w=f16(1.1)))
    assert found.verdict(found.right["s"] * 1.0005) == "pass"


@pytest.mark.parametrize(("term", "verdict"), [(1, "pass"), (2, "mismatch")])
def test_only_one_plus_an_exponential_makes_a_sigmoid(term, verdict):
    found = judged("e = Exp(x) s = Add(e, b) y = Reciprocal(s)", [0, 16], b=f32(term))
    assert found.verdict(found.right["y"] * [1, 4]) == verdict


@pytest.mark.parametrize("first", ["Softmax", "Exp"])
def test_a_half_that_underflows_may_be_kept_wider(first):
    found = judged(f"s = {first}(x) y = Ceil(s)", f16([-0.5, -40, -1]))
    found.check([[1, 0, 1], [1, 1, 1]], [[1, 2, 1], [0, 0, 1]])


def test_a_half_that_is_zero_by_its_factors_stays_zero():
    judged("p = Mul(x, k) y = Ceil(p)", f16([0, 1.3]), k=f16(1.1)).check([[0, 2]], [[1, 2]])


@pytest.mark.parametrize(
    ("function", "pole"),
    [("Tan(p)", np.pi / 2), ("Atanh(p)", 0.9995), ("Reciprocal(d)", 1.001), ("Log(d)", 1.001)],
)
def test_a_bound_that_spans_a_pole_is_none_and_stays_so_in_a_sum(function, pole):
    body = f"p = Mul(x, k) s = Sub(p, one) d = Abs(s) t = {function} y = ReduceSum(t, last)"
    x = f16(np.array([[pole, 0.3], [0.4, 0.3]]) / 1.1)
    found = judged(body, x, k=f16(1.1), one=f16(1), last=np.int64([-1]))
    second = found.right["y"][1, 0]
    found.check([[-60000, second]], [[found.right["y"][0, 0], second * 1.2]])


@pytest.mark.parametrize(
    ("function", "ulps"),
    [("Elu", 18), ("Softplus", 18), ("Gelu", 18), ("Tanh", 16), ("Sigmoid", 10), ("Exp", 2)],
)
def test_float16_gets_the_ulps_that_webnn_gives_each_function(function, ulps):
    found = judged(f"y = {function}(x)", f16([1.25]))
    right = found.right["y"].astype(float)
    found.check([right * (1 + ulps * 2**-10)], [right * (1 + (ulps + 7) * 2**-10)])


def test_bfloat16_does_not_get_them():
    judged("y = Elu(x)", np.array([1.25], ml_dtypes.bfloat16)).check([1.26], [1.4])


def test_a_documented_default_gets_its_budget_and_a_note_where_it_applies(cli, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {"x": np.zeros((2, 64), f32)}
    weights = {"w": rng.integers(-127, 128, (64, 16), np.int8), "s": np.full(16, 0.01, f32)}
    proto = onnx_model.parse(
        onnx_text("d = DequantizeLinear<axis=1>(w, s) y = MatMul(x, d)", inputs, **weights)
    )
    onnx.save(proto, tmp_path / "model.onnx")
    outcome = cli("check", tmp_path / "model.onnx", "-t", "onnxruntime,onnxruntime:no-opt")
    found = {
        each["target"]: (each["verdict"], "MatMulNBits" in str(each["notes"])) for each in outcome.results
    }
    assert found == {"onnxruntime": ("pass", True), "onnxruntime:no-opt": ("pass", False)}


@pytest.mark.parametrize(("level", "verdict"), [(0, "mismatch"), (4, "pass")])
def test_an_accuracy_level_lets_a_product_round_its_input(level, verdict):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.uniform(-1, 1, (2, 64)).astype(f32)}
    weights = {"w": rng.integers(0, 256, (16, 2, 16), np.uint8), "s": np.full(32, 0.1, f32)}
    body = (
        f"y = com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32, accuracy_level={level}>(x, w, s)"
    )
    proto = onnx_model.parse(onnx_text(body, inputs, **weights))
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model = onnx_model.from_proto(proto)
    found, rounded = Judged(model, inputs), Judged(model, {"x": np.rint(inputs["x"] * 127) / 127})
    assert (found.verdict(rounded.right["y"]), found.verdict(found.right["y"] * 1.2)) == (verdict, "mismatch")
