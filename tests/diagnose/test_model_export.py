"""`opdiff export MODEL`."""

import json
import zipfile

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from opdiff.frameworks import lazy

W = np.random.default_rng(0).normal(0, 0.3, (32, 16)).astype("f")
DENSE = "g (float[N,32] x) => (float[N,16] y) { m = MatMul(x, w) y = %s(m) }"


def unpacked(bundle, folder):
    zipfile.ZipFile(bundle).extractall(folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    return manifest, *manifest["cases"]


def run_as_a_device(folder, case, gain):
    place = folder / case["folder"]
    session = ort.InferenceSession(place / case["model"]["file"])
    for at, call in enumerate(case["calls"]):
        (x,) = call["inputs"]
        (y,) = session.run(None, {"x": np.fromfile(place / x["file"], x["dtype"]).reshape(x["shape"])})
        (y * y.dtype.type(gain)).tofile(place / f"call{at}_output0.bin")


def test_a_bundle_stands_alone_and_names_no_folder(cli, onnx_from, tmp_path):
    (tmp_path / "private").mkdir()
    model, bundle = tmp_path / "private/net.onnx", tmp_path / "net.zip"
    onnx.save(onnx_from(DENSE % "Tanh", w=W), model, save_as_external_data=True, location="weights")
    assert cli("export", model, "-t", "onnxruntime,openvino", "-o", bundle).status == 0
    (tmp_path / "private/weights").unlink()
    assert b"private" not in bundle.read_bytes()
    verdicts = cli("run", bundle).verdicts()
    assert verdicts == {("net.onnx", "onnxruntime"): "pass", ("net.onnx", "openvino"): "pass"}


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.1, "mismatch")])
def test_a_device_is_judged_in_its_file_s_own_types(cli, saved, tmp_path, half, gain, verdict):
    model, bundle, against = saved(DENSE % "Tanh", w=W), tmp_path / "net.zip", tmp_path / "copy.onnx"
    onnx.save(convert_float_to_float16(onnx.load(model)) if half else onnx.load(model), against)
    assert cli("export", model, "--against", against, "-t", "onnxruntime", "-o", bundle).status == 0
    manifest, case = unpacked(bundle, tmp_path / "device")
    assert manifest["format"] == (2 if half else 1)
    run_as_a_device(tmp_path / "device", case, gain)
    assert [each["verdict"] for each in cli("run", bundle, "--actual", tmp_path / "device").results] == [
        verdict
    ]
    assert cli("run", bundle).status == 0


def test_the_answers_are_the_model_s_and_not_the_converted_file_s(cli, saved, tmp_path):
    model, wrong = saved(DENSE % "Tanh", w=W), saved(DENSE % "Softsign", "wrong.onnx", w=W)
    cli("export", model, "--against", wrong, "-t", "onnxruntime", "-o", tmp_path / "net.zip")
    assert [each["verdict"] for each in cli("run", tmp_path / "net.zip").results] == ["mismatch"]


def test_given_inputs_are_the_calls(cli, saved, tmp_path):
    np.save(tmp_path / "x.npy", W.T)
    words = ["--inputs", tmp_path / "x.npy", "--format", "onnx", "-o", tmp_path / "out"]
    assert cli("export", saved(DENSE % "Tanh", w=W), *words).status == 0
    (stored,) = tmp_path.glob("out/*/test_data_set_*/input_0.pb")
    assert np.array_equal(onnx.numpy_helper.to_array(onnx.load_tensor(stored)), W.T)
    assert cli("run", tmp_path / "out", "-t", "onnxruntime").status == 0


@pytest.mark.parametrize(
    "words",
    [("-t", "litert,litert:int8"), ("-t", "tensorflow"), ("--format", "tflite-zip"), ("--format", "onnx")],
)
def test_a_keras_model(cli, tmp_path, words):
    keras = lazy("keras")
    keras.utils.set_random_seed(0)
    keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, "tanh")]).save(tmp_path / "net.keras")
    assert cli("export", tmp_path / "net.keras", *words, "-o", tmp_path / "net.zip").status == 0
    if "onnx" in words:
        zipfile.ZipFile(tmp_path / "net.zip").extractall(tmp_path / "out")
    replayed = cli(
        "run", *((tmp_path / "out", "-t", "onnxruntime") if "onnx" in words else [tmp_path / "net.zip"])
    )
    assert (replayed.status, {each["verdict"] for each in replayed.results}) == (0, {"pass"})


def test_calls_that_show_nothing_are_not_exported(cli, saved, tmp_path):
    outcome = cli("export", saved(DENSE % "Tanh", w=W * 0), "-t", "onnxruntime", "-o", tmp_path / "net.zip")
    assert outcome.status == 2 and "vanishes" in outcome.err
    assert not (tmp_path / "net.zip").exists()


@pytest.mark.parametrize(
    "words", [("MODEL", "onnx/cast"), ("MODEL", "--quick"), ("onnx/cast", "--dim", "N=2")]
)
def test_a_model_s_flags_and_a_suite_s_do_not_mix(cli, saved, tmp_path, words):
    words = [saved(DENSE % "Tanh", w=W) if word == "MODEL" else word for word in words]
    outcome = cli("export", *words, "-t", "onnxruntime", "-o", tmp_path / "net.zip")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
