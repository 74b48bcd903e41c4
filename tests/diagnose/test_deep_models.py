"""Faults that the outputs of a deep or half-precision model would hide."""

import importlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import opdiff

WIDTH = 32
X = np.random.default_rng(0).normal(size=(4, WIDTH))


@pytest.fixture
def residual(saved, tmp_path):
    """Writes a residual network whose third branch is scaled by `gain`, and its input."""

    def write(dtype, gain=1.0, depth=12, head="y = Identity(x{})", output="{}[4, 32] y"):
        rng, real = np.random.default_rng(1), {"float16": "float16", "float32": "float"}[dtype]
        weights = {f"w{at}": rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(dtype) for at in range(depth)}
        weights |= {f"k{at}": np.array(gain if at == 2 else 1, dtype) for at in range(depth)}
        layer = "m{0} = MatMul(x{0}, w{0}) t{0} = Tanh(m{0}) b{0} = Mul(t{0}, k{0}) x{1} = Add(x{0}, b{0})"
        body = " ".join([*(layer.format(at, at + 1) for at in range(depth)), head.format(depth)])
        np.save(tmp_path / "x.npy", X.astype(dtype))
        text = f"g ({real}[4, 32] x0) => ({output.format(real)}) {{ {body} }}"
        return saved(text, f"{dtype}-{gain}.onnx", **weights)

    return write


@pytest.fixture
def check(cli, tmp_path):
    return lambda *words: cli("check", *words, "-t", "onnxruntime", "--inputs", tmp_path / "x.npy").results[0]


def test_a_tight_pass_says_so_and_goes_no_further(residual, check):
    result = check(residual("float32"))
    assert (result["verdict"], result["layers"]) == ("pass", [])
    assert 1e-7 < result["sensitivity"] < 1e-3


def test_a_coarse_pass_goes_on_by_operator(residual, check):
    result = check(residual("float16"))
    assert result["verdict"] == "pass" and result["sensitivity"] > 0.01
    assert [layer["verdict"] for layer in result["layers"]] == ["pass"] * 48
    assert np.median([layer["sensitivity"] for layer in result["layers"]]) < result["sensitivity"] / 5
    assert any("each operator was also judged alone" in note for note in result["notes"])


def test_a_layer_that_is_two_per_cent_off_is_named(residual, check):
    result = check(residual("float16"), "--against", residual("float16", 0.98))
    assert (result["verdict"], result["sensitivity"]) == ("mismatch", None)
    assert [culprit["nodes"] for culprit in result["culprits"]] == [["b2"]]


def test_a_class_index_does_not_hide_it(residual, check):
    ranked = {"head": "y = ArgMax<axis = 1>(x{})", "output": "int64[4, 1] y"}
    result = check(residual("float32", **ranked), "--against", residual("float32", 0.9999, **ranked))
    assert [culprit["nodes"] for culprit in result["culprits"]] == [["b2"]]


def test_a_tolerance_that_was_asked_for_decides_alone(residual, check):
    result = check(residual("float16"), "--against", residual("float16", 0.98), "--atol", "1")
    assert (result["verdict"], result["layers"]) == ("pass", [])


def test_the_sensitivity_is_the_median_budget_over_the_root_mean_square(saved, check, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([3, -3, 3, -3]))
    model = saved("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    assert check(model)["sensitivity"] == 0
    assert check(model, "--atol", "0.03", "--rtol", "0")["sensitivity"] == pytest.approx(0.01)


def test_a_target_is_not_wrong_for_being_more_accurate_than_the_reference(saved, check, tmp_path):
    # NumPy adds along the first axis in float16, where the sum stops growing at 2048.
    np.save(tmp_path / "x.npy", np.random.default_rng(0).uniform(0.5, 1, (20000, 2)).astype(np.float16))
    text = "g (float16[20000, 2] x) => (float16[2] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    model = saved(text, axes=np.int64([0]))
    assert check(model)["verdict"] == "pass"
    wrong = saved(
        text.replace("y = ", "s = ").replace(" }", " y = Add(s, s) }"), "twice.onnx", axes=np.int64([0])
    )
    assert check(model, "--against", wrong)["verdict"] == "mismatch"


@pytest.fixture
def networks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("judge_networks")


@pytest.mark.parametrize("family", ["residual", "lstm"])
def test_a_rewritten_copy_whose_names_mislead_is_judged_by_its_values(networks, family):
    part = networks.Part((getattr(networks, family),), (0,))
    chosen = [each for each in networks.networks(part) if "float16, rewritten" in each.name][:2]
    for pair, verdict in zip(chosen, ("pass", "mismatch"), strict=True):
        model, against = (onnx.load_from_string(each.read()) for each in (pair.model, pair.against))
        (result,) = opdiff.check(model, against=against, inputs=pair.inputs, targets="onnxruntime")
        assert (result.verdict, len(result.culprits)) == (verdict, verdict == "mismatch"), result.culprits


@pytest.mark.parametrize(("gain", "culprits"), [(1.0, []), (0.97, [["b2"]])])
def test_a_float16_copy_is_held_against_the_float32_model_layer_by_layer(residual, check, gain, culprits):
    path = residual("float32", gain)
    copy = path.with_name("copy.onnx")
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), copy)
    result = check(residual("float32"), "--against", copy)
    assert [culprit["nodes"] for culprit in result["culprits"]] == culprits
    assert (result["verdict"], len(result["layers"])) == ("mismatch" if culprits else "pass", 48)


def test_a_weight_that_the_converter_keeps_from_vanishing_is_no_fault(saved, check, tmp_path):
    np.save(tmp_path / "x.npy", np.float32([9, 9]))
    model = saved("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=np.float32([1e-9, 0.3]))
    onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), tmp_path / "copy.onnx")
    assert check(model, "--against", tmp_path / "copy.onnx")["verdict"] == "pass"


def test_a_renamed_layer_that_is_just_wrong_is_not_cleared_by_its_reader(saved, check, tmp_path):
    rng = np.random.default_rng(1)
    weights = {"g": np.ones(WIDTH, np.float16), "w": rng.normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float16)}
    text = """g (float16[4, 32] x) => (float16[4, 32] y) {{
        {0} = LayerNormalization<epsilon = {1}>(x, g) y = MatMul({0}, w) }}"""
    model = saved(text.format("n", 1e-5), "right.onnx", **weights)
    faulty = saved(text.format("renamed", 0.016), "faulty.onnx", **weights)
    np.save(tmp_path / "x.npy", X.astype(np.float16))
    assert [each["nodes"] for each in check(model, "--against", faulty)["culprits"]] == [["n"]]
