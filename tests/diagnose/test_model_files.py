"""ONNX models in the forms in which they are shipped. Each gets a verdict, a culprit and a reproducer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import openvino as ov
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import opdiff
from opdiff.converters.iree_import import MOST_WEIGHTS_AS_TEXT

RNG = np.random.default_rng(0)
CNN = """g (float[N,3,16,16] x) => (float[N,10] y) { c = Conv<pads = [1, 1, 1, 1]>(x, k) r = Relu(c)
    d = Conv(r, j) e = Conv<group = 16, pads = [1, 1, 1, 1]>(d, i) s = Add(e, r)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s) f = Flatten(p) l = Gemm(f, w) y = %s(l) }"""
WEIGHTS = {
    "k": RNG.normal(0, 0.2, (16, 3, 3, 3)).astype("f"),
    "j": RNG.normal(0, 0.2, (16, 16, 1, 1)).astype("f"),
    "i": RNG.normal(0, 0.2, (16, 1, 3, 3)).astype("f"),
    "w": RNG.normal(0, 0.03, (1024, 10)).astype("f"),
}


def linked(proto, folder):
    """As the Hugging Face cache stores a model."""
    for each in ("snapshot", "blobs"):
        (folder / each).mkdir()
    onnx.save(proto, folder / "snapshot/model.onnx", save_as_external_data=True, location="model.onnx_data")
    for blob, name in enumerate(("model.onnx", "model.onnx_data")):
        (folder / "snapshot" / name).rename(folder / "blobs" / str(blob))
        (folder / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    return folder / "snapshot/model.onnx"


def optimized(name, level):
    def write(proto, folder):
        options = ort.SessionOptions()
        options.graph_optimization_level, options.optimized_model_filepath = level, str(folder / name)
        ort.InferenceSession(proto.SerializeToString(), options)
        return folder / name

    return write


def as_ir(compressed):
    def write(proto, folder):
        ov.save_model(ov.Core().read_model(proto.SerializeToString()), folder / "model.xml", compressed)
        return folder / "model.xml"

    return write


def with_float16_edges(proto, folder):
    onnx.save(convert_float_to_float16(proto), folder / "half.onnx")
    return folder / "half.onnx"


def with_byte_input(proto, folder):
    proto.graph.node[0].input[0] = "cast"
    proto.graph.node.insert(0, onnx.helper.make_node("Cast", ["x"], ["cast"], to=onnx.TensorProto.FLOAT))
    proto.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    onnx.save(proto, folder / "bytes.onnx")
    return folder / "bytes.onnx"


LEVELS = ort.GraphOptimizationLevel
FORMS = {
    "linked": (linked, "onnxruntime"),
    "fused": (optimized("fused.onnx", LEVELS.ORT_ENABLE_EXTENDED), "onnxruntime"),
    "blocked layout": (optimized("blocked.onnx", LEVELS.ORT_ENABLE_ALL), "onnxruntime"),
    "ort": (optimized("model.ort", LEVELS.ORT_ENABLE_EXTENDED), "onnxruntime"),
    "ir": (as_ir(False), "openvino"),
    "compressed ir": (as_ir(True), "openvino"),
    "float16": (with_float16_edges, "onnxruntime"),
    "uint8": (with_byte_input, "onnxruntime"),
}


def reproduces(result):
    script = subprocess.run([sys.executable, Path(result.reproducer, "reproduce.py")], capture_output=True)
    return b"REPRODUCED" in script.stderr and script.returncode == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_right_file_passes(onnx_from, tmp_path, form):
    write, target = FORMS[form]
    copy = write(onnx_from(CNN % "Softsign", **WEIGHTS), tmp_path)
    (result,) = opdiff.check(onnx_from(CNN % "Softsign", **WEIGHTS), against=copy, targets=target)
    assert result.verdict == "pass", result.message


@pytest.mark.parametrize("form", FORMS)
def test_a_wrong_file_gets_a_culprit_and_a_reproducer(onnx_from, tmp_path, form):
    write, target = FORMS[form]
    model, copy = onnx_from(CNN % "Softsign", **WEIGHTS), write(onnx_from(CNN % "Atan", **WEIGHTS), tmp_path)
    (result,) = opdiff.check(model, against=copy, targets=target, reproducer=tmp_path / "bugs")
    assert [culprit.ops for culprit in result.culprits] == [("Softsign",)]
    assert reproduces(result)


@pytest.mark.parametrize("form", ["linked", "fused", "blocked layout"])
def test_a_file_passes_by_itself(onnx_from, tmp_path, form):
    path = FORMS[form][0](onnx_from(CNN % "Softsign", **WEIGHTS), tmp_path)
    (result,) = opdiff.check(path, targets="onnxruntime")
    assert result.verdict == "pass", result.message


CLASSIFIER = """<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]>
    g (float[N,2] x) => (string[N] label, seq(map(string, float)) odds) {
    label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["a", "b", "c"], post_transform = "%s",
        coefficients = [1.0, -0.5, -0.7, 0.9, 0.2, -1.1], intercepts = [0.1, 0.0, -0.1]>(x)
    odds = ai.onnx.ml.ZipMap<classlabels_strings = [%s]>(p) }"""


@pytest.mark.parametrize(
    ("wrong", "op"),
    [(("LOGISTIC", '"a", "b", "c"'), "LinearClassifier"), (("SOFTMAX", '"b", "a", "c"'), "ZipMap")],
)
def test_a_classifier_with_strings_and_maps(tmp_path, wrong, op):
    model, copy = (
        onnx.parser.parse_model(CLASSIFIER % each) for each in (("SOFTMAX", '"a", "b", "c"'), wrong)
    )
    assert opdiff.check(model, targets="onnxruntime")[0].verdict == "pass"
    (result,) = opdiff.check(model, against=copy, targets="onnxruntime", reproducer=tmp_path)
    assert result.verdict == "mismatch" and op in result.culprits[0].ops
    assert reproduces(result)


@pytest.mark.parametrize("form", ["linked", "ort", "ir"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_is_cut_short_gets_one_line(cli, saved, tmp_path, form, kept):
    write, target = FORMS[form]
    model = saved(CNN % "Softsign", "original.onnx", **WEIGHTS)
    copy = write(onnx.load(model), tmp_path)
    largest = max(copy.parent.glob("model.*"), key=lambda each: each.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: int(largest.stat().st_size * kept)])
    outcome = cli("check", model, "--against", copy, "-t", target)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)


def test_a_model_too_large_for_the_memory_is_refused_before_it_runs(cli, saved):
    model = saved("g (float[16384,16384] x) => (float[16384,16384] y) { y = Neg(x) }")
    outcome = cli("check", model, "-t", "onnxruntime", "--memory", "2G")
    assert outcome.status == 2 and "needs at least 6,145 MiB, and --memory allows 2,048 MiB" in outcome.err


def test_iree_takes_large_weights_as_bytecode_from_an_old_opset(onnx_from, tmp_path):
    weights = np.random.default_rng(0).normal(0, 0.02, (2200, 2048)).astype("f")
    proto = onnx_from(
        "g (float[2,2200] x) => (float[2,2048] y) { m = MatMul(x, w) y = Softmax(m) }", w=weights
    )
    proto.opset_import[0].version = 11
    (result,) = opdiff.check(linked(proto, tmp_path), targets="iree")
    assert weights.nbytes > MOST_WEIGHTS_AS_TEXT and result.verdict == "pass", result.message
    assert any("opset raised from 11" in note for note in result.notes)
