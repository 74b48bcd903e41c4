"""A result goes by what really ran, and an option that took no effect gets no pass."""

import shlex
import sys

import numpy as np
import onnx
import pytest

import opdiff
from opdiff.core.target import Target
from opdiff.runtimes.onnxruntime import OnnxRuntime
from opdiff.runtimes.openvino import OpenVino

WEIGHTS = np.random.default_rng(0).uniform(1, 2, (16, 16)).astype(np.float32)
PRODUCT = "g (float[16, 16] x) => (float[16, 16] y) { y = MatMul(x, w) }"
SCALING = "g (float[16, 16] x) => (float[16, 16] y) { y = Mul(x, v) }"
BOTH = """g (float[16, 16] x, float[16, 16] u) => (float[16, 16] z, float[16, 16] y) {
    y = MatMul(x, w) z = Mul(u, v) }"""
MIXED = """
    import tensorflow as tf

    @opdiff.onnx_suite(grid(opset=[14, 18]))
    def native(case, opset):
        return case.op.Neg(case.input("x", [3]))

    @opdiff.tensorflow_suite(grid(dtype=["float32", "int32"]))
    def converted(case, dtype):
        x = case.input("x", [3], dtype)
        return tf.maximum(x, x - 1) if dtype == "int32" else tf.sin(x / 64)
"""


def model(text, off=1.0):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {text}')
    for name, value in (("w", WEIGHTS), ("v", WEIGHTS * np.float32(off))):
        if f"{name})" in text:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return proto


@pytest.fixture(scope="module")
def mixed(write_suite):
    return write_suite(MIXED)


@pytest.fixture(scope="module")
def tflite(tmp_path_factory):
    """One model's files, by mode."""
    import tensorflow as tf

    folder = tmp_path_factory.mktemp("tflite")
    function = tf.function(lambda x: x @ WEIGHTS).get_concrete_function(tf.TensorSpec([1, 16]))
    for mode in ("float", "int8"):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
        if mode == "int8":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([np.full((1, 16), x, np.float32)] for x in (-1, 1))
        (folder / f"{mode}.tflite").write_bytes(converter.convert())
    return {path.stem: path for path in folder.iterdir()}


@pytest.mark.parametrize("text", [SCALING, BOTH], ids=["whole model", "one output"])
def test_what_stayed_in_float32_gets_no_bfloat16_budget(text):
    # OpenVINO narrows nothing that lies between float32 inputs and outputs without a product.
    right, wrong = (
        opdiff.check(model(text), against=model(text, off), targets="openvino:bf16")[0] for off in (1, 1.002)
    )
    assert (right.verdict, wrong.verdict) == ("pass", "mismatch")


def test_a_bundle_s_bfloat16_budget_holds_only_where_bfloat16_ran(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(size=[64]))
        def smooth(case, size):
            return case.op.Tanh(case.input("x", [size], values=opdiff.uniform(0.1, 1)))
    """)
    assert cli("export", suite, "-t", "openvino:bf16", "-o", tmp_path / "b.zip").status == 0
    (direct,), (replayed,) = (
        cli("run", suite, "-t", "openvino").results,
        cli("run", tmp_path / "b.zip").results,
    )
    assert replayed["ran"]["precision"] == "float32"
    assert replayed["budget_used"] == pytest.approx(direct["budget_used"]) and direct["budget_used"] > 0


@pytest.mark.parametrize("device", ["AUTO", "HETERO", "'HETERO:CPU'", "'AUTO:CPU'"])
def test_a_virtual_device_computes_in_float32(device):
    (result,) = opdiff.check(model(PRODUCT), targets=f"openvino:device={device}")
    assert (result.verdict, result.ran) == ("pass", {"device": "CPU", "precision": "float32"})


def test_device_properties_arrive_and_a_misspelled_one_is_refused():
    target = "openvino:bf16:device=AUTO:properties=NUM_STREAMS=1;{}=f32"
    (result,) = opdiff.check(model(PRODUCT), targets=target.format("INFERENCE_PRECISION_HINT"))
    assert (result.verdict, result.ran["precision"]) == ("pass", "float32")
    (result,) = opdiff.check(model(PRODUCT), targets="openvino:properties=PERFORMANCE_HINT=NONSENSE")
    assert result.verdict != "pass" and "NONSENSE" in result.message
    with pytest.raises(opdiff.UsageError, match="did you mean 'INFERENCE_PRECISION_HINT'"):
        opdiff.check(model(PRODUCT), targets=target.format("INFERENCE_PRECISION"))


def test_hetero_s_first_device_must_run_something():
    target = Target("openvino", {"device": "HETERO:GPU,CPU"})
    assert list(OpenVino().ignored(target, {"device": "CPU"})) == ["device"]
    assert not OpenVino().ignored(target, {"device": "GPU.0, CPU"})


def test_a_provider_that_ran_no_node_gets_no_pass(cli, mixed):
    outcome = cli("run", mixed, "-t", "onnxruntime:provider=Azure:provider-options=a=1;b=2")
    assert (outcome.status, [each["verdict"] for each in outcome.results]) == (1, ["unsupported"] * 4)
    ran = {each["case"]: each["ran"] for each in outcome.results}
    assert {each["provider"] for each in ran.values()} == {"CPUExecutionProvider"}
    assert ran["native[opset=18]"]["cpu_ops"] == "Neg"
    assert "Sin" not in ran["converted[dtype=int32]"]["cpu_ops"]


def test_nor_does_an_operator_that_it_did_not_run():
    (result,) = opdiff.check(model(BOTH), targets="onnxruntime:provider=Azure", per_op=True)
    assert [each.verdict for each in (result, *result.layers)] == ["unsupported"] * 3


@pytest.mark.parametrize(
    ("own", "on_cpu", "counts"),
    [
        ("Conv, Relu", "NonZero", True),
        ("Reshape", "Gather, Shape", True),
        ("MemcpyToHost, Transpose", "Det", False),
    ],
)
def test_a_provider_that_shares_the_model_with_the_cpu_must_compute(own, on_cpu, counts):
    facts = {"provider_ops": own, "cpu_ops": on_cpu}
    assert bool(OnnxRuntime().ignored(Target("onnxruntime", {"provider": "CUDA"}), facts)) != counts


@pytest.mark.parametrize("options", ["provider-options=a=1", "provider=Azure:provider-options=a"])
def test_provider_options_that_could_not_arrive_are_bad_usage(options):
    with pytest.raises(opdiff.UsageError, match="option"):
        opdiff.check(model(PRODUCT), targets=f"onnxruntime:{options}")


@pytest.mark.parametrize(
    ("file", "options", "verdict"),
    [
        ("float", "int8", "unsupported"),
        ("float", "float16", "unsupported"),
        ("float", "unfold-batchmatmul", "unsupported"),
        ("int8", "int16x8", "unsupported"),
        ("int8", "int8:io=uint8", "unsupported"),
        ("int8", "int8", "pass"),
    ],
)
def test_a_ready_made_model_must_be_what_the_options_say(tflite, file, options, verdict):
    (alone,) = opdiff.check(tflite[file], targets=f"litert:{options}")
    (against,) = opdiff.check(tflite["float"], against=tflite[file], targets=f"litert:{options}")
    assert (alone.verdict, against.verdict) == (verdict, verdict)
    assert ("took no effect" in alone.message) == (verdict != "pass")


@pytest.mark.parametrize("options", ["int8", "vmvx"])
def test_a_command_gets_no_pass_for_another_format_s_option(tmp_path, options):
    script = tmp_path / "negate.py"
    script.write_text(
        "import sys, numpy as np; np.save(f'{sys.argv[3]}/0.npy', -np.load(f'{sys.argv[2]}/0.npy'))"
    )
    command = f"command:{shlex.join([sys.executable, str(script)])}"
    negation = model("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    results = opdiff.check(negation, targets=[command, f"{command}:{options}"])
    assert [each.verdict for each in results] == ["pass", "unsupported"]


def test_io_needs_a_calibrated_mode(cli, mixed):
    results = cli("run", mixed, "-k", "converted", "-t", "litert:io=int8").results
    assert [each["verdict"] for each in results] == ["unsupported"] * 2


def test_a_mode_that_the_converter_was_given_holds_also_in_a_bundle(cli, mixed, tmp_path):
    words = (mixed, "-k", "converted", "-t", "litert:dynamic-range,litert:int8")
    assert cli("export", *words, "-o", tmp_path / "b.zip").status == 0
    for outcome in (cli("run", *words), cli("run", tmp_path / "b.zip")):
        assert [each["verdict"] for each in outcome.results] == ["pass"] * 4


def test_an_opset_binds_where_the_result_carries_it_in_its_name(cli, mixed, tmp_path, monkeypatch):
    (tmp_path / "opdiff.toml").write_text('[targets]\nonnxruntime = "onnxruntime:opset=18"')
    monkeypatch.chdir(tmp_path)
    named, typed = (cli("run", mixed, "-t", target) for target in ("onnxruntime", "onnxruntime:opset=18"))
    assert (named.status, typed.status) == (0, 1)
    assert [each["case"] for each in named.results if each.get("notes")] == ["native[opset=14]"]
    assert [each["case"] for each in typed.results if each["verdict"] != "pass"] == ["native[opset=14]"]
    assert cli("export", mixed, "-t", "onnxruntime", "-o", "b.zip").status == 0
    assert cli("run", "b.zip").status == 0
