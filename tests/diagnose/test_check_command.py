import numpy as np
import onnx
import pytest

RELU = "g (float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"
X = np.float32([[-1, 0, 1, 2]])


def refusal(outcome):
    assert (outcome.status, outcome.results, outcome.err.count("\n")) == (2, [], 1)
    return outcome.err


def test_golden_outputs_replace_the_reference_and_a_tolerance_the_budget(cli, saved, tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "y.json").write_text('{"y": [[0, 0, 1, 2.01]]}')
    words = ["check", saved(RELU), "-t", "onnxruntime", "--inputs", tmp_path / "x.npy"]
    assert cli(*words).status == 0
    wrong = cli(*words, "--expected", tmp_path / "y.json")
    assert (wrong.status, wrong.results[0]["verdict"], wrong.results[0]["suspect"]) == (
        1,
        "mismatch",
        "reference",
    )
    assert "--expected" in wrong.results[0]["command"]
    assert cli(*words, "--expected", tmp_path / "y.json", "--atol", "0.1").status == 0


def test_an_old_model_with_external_data_says_what_was_done_to_it(cli, onnx_from, tmp_path):
    text = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { a = Mul(x, w) y = Softmax(a) }"
    model = onnx_from(text, opset=11, w=np.float32([1, 2, 3, 4]))
    onnx.save(model, tmp_path / "old.ONNX", save_as_external_data=True, location="data", size_threshold=0)
    outcome = cli("check", tmp_path / "old.ONNX", "-t", "onnxruntime,iree")
    assert outcome.status == 0
    assert "opset raised from 11" in outcome.out
    (tmp_path / "data").unlink()
    assert "external data 'data' is missing" in refusal(cli("check", tmp_path / "old.ONNX"))


@pytest.mark.parametrize(
    ("name", "keep", "problem"),
    [
        ("a.onnx", 0, "is empty"),
        ("a.onnx", 30, "cut short"),
        ("a.tflite", None, "not a TFLite model"),
        ("a.keras", None, "not a Keras file"),
        ("a.h5", None, "not a Keras file"),
        ("a.bin", None, "no kind of model that opdiff reads"),
    ],
)
def test_a_bad_model_file(cli, saved, tmp_path, name, keep, problem):
    (tmp_path / name).write_bytes(saved(RELU).read_bytes()[:keep])
    assert problem in refusal(cli("check", tmp_path / name, "-t", "openvino"))


def test_a_custom_operator_is_named_and_not_blamed(cli, saved):
    model = saved("g (float[4] x) => (float[4] y) { a = acme.Frobnicate(x) y = Relu(a) }")
    assert "custom operator Frobnicate" in refusal(cli("check", model, "-t", "onnxruntime", "--per-op"))


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--dim", "M=2"], "unknown dimension 'M'; choose from N"),
        (["--dim", "N=1.5"], "NAME=SIZE"),
        (["--dim", "N=99999999999"], "would have shape"),
        (["--range", "x=2,1"], "LOW at most HIGH"),
        (["--range", "z=0,1"], "unknown input 'z'"),
        (["--expected", "y.npz"], "needs the --inputs"),
        (["--inputs", "absent.npz"], "No such file"),
        (["--reproducer", "model.onnx/sub"], "is not a folder"),
        (["--html", "model.onnx"], "would overwrite"),
        (["--against", "wide.onnx"], "--against has the inputs x: float32[N, 5]"),
    ],
)
def test_bad_flags(cli, saved, tmp_path, monkeypatch, flags, problem):
    monkeypatch.chdir(tmp_path)
    saved(RELU.replace("4", "5"), "wide.onnx")
    assert problem in refusal(cli("check", saved(RELU), "-t", "onnxruntime", *flags))
