import numpy as np
import pytest

import opdiff
from opdiff.diagnose.request import Request, build
from opdiff.formats.onnx import onnx_model

ENCODER = """g (int64[batch, sequence] ids, int64[batch, sequence] kind, int64[batch, sequence] keep)
    => (float[batch, sequence] y) {
    w = Gather(words, ids) k = Gather(kinds, kind) e = Add(w, k)
    m = Cast<to = 1>(keep) n = Sub(one, m) y = Sub(e, n) }"""
TABLES = {"words": np.arange(1000, dtype=np.float32), "kinds": np.float32([1, 2]), "one": np.float32(1)}


def calls_for(proto, tmp_path, **asked):
    program, _ = build(Request(onnx_model.from_proto(proto), **asked), None, tmp_path)
    return [call.inputs for call in program.calls]


def test_indices_span_their_tables_and_masks_are_masks(onnx_from, tmp_path):
    calls = calls_for(onnx_from(ENCODER, **TABLES), tmp_path)
    assert len({inputs["ids"].shape for inputs in calls}) == 2
    for inputs in calls:
        assert min(inputs["ids"].shape) > 1
        assert inputs["ids"].min() >= 0 and 500 < inputs["ids"].max() < 1000
        assert set(inputs["kind"].flat) == set(inputs["keep"].flat) == {0, 1}
        assert inputs["keep"][:, 0].all() and (np.diff(inputs["keep"]) <= 0).all()


def test_sizes_and_ranges_can_be_chosen(onnx_from, tmp_path):
    asked = {"dims": {"seq": [1, 32], "batch": [4]}, "ranges": {"ids": (5, 6)}}
    calls = calls_for(onnx_from(ENCODER, **TABLES), tmp_path, **asked)
    assert [inputs["ids"].shape for inputs in calls] == [(4, 1), (4, 32)]
    assert set(calls[1]["ids"].flat) == {5, 6}


def test_sizes_and_values_that_the_model_rejects_are_passed_over(onnx_from, tmp_path):
    model = onnx_from(
        "g (float[1, 1, H, W] x) => (float[1, 16, A, B] y) { l = Log(x) y = SpaceToDepth<blocksize = 4>(l) }"
    )
    calls = calls_for(model, tmp_path)
    assert [inputs["x"].shape[2:] for inputs in calls] == [(32, 32), (64, 64)]
    assert all(inputs["x"].min() > 0 for inputs in calls)


@pytest.mark.parametrize(
    ("body", "k", "reason"),
    [
        ("y = Mul(x, k)", 1e-20, "vanishes"),
        ("a = Mul(x, k) y = Sigmoid(a)", 1e9, "is a saturated Sigmoid"),
        ("a = Sub(x, k) r = Relu(a) y = Add(r, k)", 5, "never changes"),
    ],
)
def test_outputs_that_show_nothing_are_inconclusive(onnx_from, body, k, reason):
    model = onnx_from(f"g (float[16] x) => (float[16] y) {{ {body} }}", k=np.float32(k))
    (result,) = opdiff.check(model, targets="onnxruntime")
    assert result.verdict == "inconclusive" and reason in result.message


def test_a_range_can_make_them_show_something(onnx_from):
    model = onnx_from("g (float[16] x) => (float[16] y) { a = Sub(x, k) y = Relu(a) }", k=np.float32(5))
    assert opdiff.check(model, targets="onnxruntime", ranges={"x": (0, 10)})[0].verdict == "pass"
