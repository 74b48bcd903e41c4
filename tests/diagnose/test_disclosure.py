"""A reproducer says what its files keep of the original."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf

import opdiff
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.diagnose.disclosure import statements
from opdiff.diagnose.models import format_of

TREE = """y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
    nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
    nodes_values = [0.1234, 0.0, 0.0], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
    target_weights = [{0}.0, {0}.5]>(x)"""
KEEPING = {
    "attribute": f"g (float[3, 1] x) => (float[3, 1] y) {{{{ {TREE} }}}}",
    "attribute keys_int64s, attribute values_strings": """g (int64[3] x) => (string[3] y) {{
        y = ai.onnx.ml.LabelEncoder<keys_int64s = [77], values_strings = ["Ada"],
            default_string = "{0}">(x) }}""",
    "integer constants": "g (int32[3] x) => (int32[3] y) <int32[3] w = {{{0}, 8, 9}}> {{ y = Mul(x, w) }}",
    "strings": 'g (int64[3] x) => (string[3] y) <string[2] w = {{"{0}", "{0}b"}}> {{ y = Gather(w, x) }}',
    "weights": """g (float[3] x, bool c) => (float[3] y) {{ y = If(c) <
        then_branch = a () => (float[3] p) {{ w = Constant<value = float[3] {{{0}, 8, 9}}>() p = Mul(x, w) }},
        else_branch = b () => (float[3] q) {{
            k = Constant<value = float[3] {{{0}, 7, 6}}>() q = Mul(x, k) }}> }}""",
}


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]> {text}')


def said(result):
    """The statement, which the notes and the report share."""
    assert result.reproducer, result
    (note,) = (each for each in result.notes if each.startswith(result.reproducer))
    statement = note.removeprefix(f"{result.reproducer}: ")
    assert statement in Path(result.reproducer, "report.md").read_text()
    return statement


def kinds(path):
    return {each.kind for each in model_format(format_of(path)).stored_data(path)}


@pytest.mark.parametrize("kind", KEEPING)
def test_data_that_is_no_float_initializer_is_named(kind, tmp_path):
    model, other = (parsed(KEEPING[kind].format(number)) for number in (2, 3))
    (result,) = opdiff.check(model, against=other, targets="onnxruntime", reproducer=tmp_path)
    for file in ("model.onnx", "original.onnx"):
        assert f"{file} holds the original's {kind}" in said(result)
    assert "ORIGINAL WEIGHTS" in said(result) and "no weights" not in said(result)


def test_shapes_and_comments_raise_no_alarm(tmp_path):
    text = "g (float[3, 2] x) => (float[2, 3] y) <int64[2] s = {{2, 3}}> {{ a = {}(x) y = Reshape(a, s) }}"
    model, other = (parsed(text.format(op)) for op in ("Sin", "Cos"))
    other.graph.node[0].doc_string = "from /home/ada/secret.py"
    other.graph.node[0].metadata_props.add(key="stack", value="secret")
    (result,) = opdiff.check(model, against=other, targets="onnxruntime", reproducer=tmp_path / "bugs")
    assert "holds no weights" in said(result) and "ORIGINAL" not in said(result)
    assert b"secret" not in Path(result.reproducer, "model.onnx").read_bytes()
    onnx.save(model, tmp_path / "whole.onnx")
    assert kinds(tmp_path / "whole.onnx") == set()


def test_functions_sparse_tensors_and_metadata_are_searched(tmp_path):
    model = parsed("""g (float[2] x) => (float[2] y) { y = own.f(x) }
        <domain: "own", opset_import: ["": 20]>
        f (x) => (y) { w = Constant<value = int8[2] {1, 2}>() y = Add(x, w) }""")
    one = [onnx.numpy_helper.from_array(np.array([1], dtype)) for dtype in (np.float32, np.int64)]
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*one, [2]))
    model.metadata_props.add(key="owner", value="Ada")
    onnx.save(model, tmp_path / "model.onnx")
    assert kinds(tmp_path / "model.onnx") == {"integer constants", "sparse tensors", "metadata"}


@pytest.mark.parametrize(
    ("dtype", "wanted"),
    [("float32", "The weights are random"), ("int32", "model holds the original's integer")],
)
def test_a_tensorflow_reproducer_is_read_back(tmp_path, dtype, wanted):
    weights, spec = np.arange(3, 6).astype(dtype), [tf.TensorSpec([3], dtype, "x")]
    model, other = (
        tf.function(f, input_signature=spec, autograph=False)
        for f in (lambda x: x + weights, lambda x: x - weights)
    )
    (result,) = opdiff.check(model, against=other, targets="tensorflow", reproducer=tmp_path)
    assert wanted in said(result)
    assert ("ORIGINAL RUN" in said(result)) == (dtype == "int32")


def test_a_model_that_cannot_be_cut_keeps_its_variables_and_assets(tmp_path):
    (tmp_path / "words").write_text("Ada")
    module = tf.Module()
    module.total, module.words = tf.Variable([1.0, 2.0]), tf.saved_model.Asset(str(tmp_path / "words"))
    serve = tf.function(lambda x: module.total.assign_add(x), autograph=False)
    tf.saved_model.save(module, tmp_path / "model", serve.get_concrete_function(tf.TensorSpec([2], name="x")))
    ones = [np.ones(2, np.float32)]
    (result,) = opdiff.check(
        tmp_path / "model", targets="tensorflow", inputs=ones, expected=ones, reproducer=tmp_path / "bugs"
    )
    assert result.verdict == "mismatch"
    assert "the original's assets, variables" in said(result) and "ORIGINAL RUN" in said(result)


@pytest.mark.parametrize("quantized", [False, True])
def test_a_tflite_file_s_scales_are_data_and_its_shapes_are_not(tmp_path, quantized):
    function = tf.function(lambda x: tf.transpose(tf.tanh(x)), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [function.get_concrete_function(tf.TensorSpec([2, 3]))]
    )
    if quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[np.ones((2, 3), np.float32)]]
    (tmp_path / "model.tflite").write_bytes(converter.convert())
    assert kinds(tmp_path / "model.tflite") == ({"quantization scales"} if quantized else set())


def test_a_file_that_cannot_be_searched_counts_as_the_original(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\xff")
    assert "ORIGINAL WEIGHTS" in statements(tmp_path, [Model("onnx", tmp_path / "model.onnx", ())], None)[0]
