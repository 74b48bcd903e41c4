import re

import numpy as np
import pytest

import opdiff
from opdiff.frameworks import lazy

keras = lazy("keras")
tf = lazy("tensorflow")


@pytest.mark.parametrize(
    ("target", "suspect", "evidence"),
    [
        ("faulty:value", "runtime", "onnxruntime:no-opt agrees with onnx-reference"),
        ("faulty:value:optimizing", "optimizer", "no-opt:optimizing:value agrees with onnx-reference"),
    ],
)
def test_a_wrong_target_is_the_suspect(cli, sizes, target, suspect, evidence):
    finding = cli("run", sizes, "-t", target).results[1]
    assert (finding["verdict"], finding["suspect"]) == ("mismatch", suspect)
    assert evidence in finding["evidence"]


def test_an_outvoted_reference_is_the_suspect_but_the_mismatch_stands(cli, sizes):
    outcome = cli("run", sizes, "-t", "onnxruntime", "--reference", "faulty:value")
    finding = outcome.results[1]
    assert outcome.status == 1
    assert (finding["verdict"], finding["suspect"]) == ("mismatch", "reference")
    assert "openvino agrees with onnxruntime" in finding["evidence"]
    assert "--reference faulty:value" in finding["command"]


def test_a_wrong_conversion_is_the_converter_s(cli):
    outcome = cli("run", "tf/floor_division", "-k", "int32", "-t", "onnxruntime:opset=17")
    wrong = [result for result in outcome.results if result["verdict"] != "pass"]
    assert wrong, "the pinned tf2onnx truncates where it should floor"
    assert {(result["verdict"], result["suspect"]) for result in wrong} == {("mismatch", "converter")}
    assert "the converted model on onnx-reference agrees with onnxruntime:opset=17" in wrong[0]["evidence"]


def test_a_fault_on_the_way_into_iree_is_the_converter_s(cli):
    (result,) = cli("run", "--case", "tf/chain[graph=not-less,values=nonfinite]", "-t", "iree").results
    assert (result["verdict"], result["suspect"]) == ("mismatch", "converter"), "not (a < b) became a >= b"
    assert "the converted model on tensorflow:xla agrees with iree" in result["evidence"]


def test_a_model_with_variables_and_dynamic_shapes_is_lowered_anew_for_xla(tmp_path):
    module = tf.Module()
    module.bound = tf.Variable([0.5, 2.0])
    function = tf.function(lambda x: {"y": tf.logical_not(x < module.bound)})
    tf.saved_model.save(module, str(tmp_path), function.get_concrete_function(tf.TensorSpec([None, 2])))
    (result,) = opdiff.check(tmp_path, targets="iree", inputs={"x": np.float32([[1, 1], [np.nan, 3]])})
    assert (result.verdict, result.suspect) == ("mismatch", "converter"), "not (a < b) became a >= b"
    assert "the model converted anew for tensorflow:xla agrees with iree" in result.evidence


def test_xla_agrees_with_tensorflow_on_a_right_lowering():
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(4, "tanh"), keras.layers.Softmax()])
    (result,) = opdiff.check(model, targets="tensorflow:via=stablehlo", dims={"batch": 2})
    assert result.verdict == "pass", result.message


def test_a_rewriting_that_all_converters_share_does_not_outvote_the_reference(cli):
    case = "tf/binary_special[op=RealDiv,values=extremes,constant=right]"
    (result,) = cli("run", "--case", case, "-t", "litert").results
    assert (result["verdict"], result["suspect"]) == ("mismatch", "converter"), "x / c became x * (1 / c)"
    assert "openvino agrees with litert" in result["evidence"]


def test_one_other_runtime_does_not_outvote_the_reference(cli):
    case = "onnx/top_k_values[op=TopK,dtype=uint32,values=top_bit]"
    (result,) = cli("run", "--case", case, "-t", "openvino").results
    assert "iree agrees with openvino" in result["evidence"], "both read the top bit as a sign"
    assert result["suspect"] == "runtime"


def test_the_evidence_says_how_far_each_side_is_from_float64(cli, sizes):
    evidence = cli("run", sizes, "-t", "faulty:value").results[1]["evidence"]
    errors = re.search(r"in float64, the reference is up to (\S+) off and the target (\S+)", evidence)
    assert float(errors[1]) < 2e-7 and 1e-3 < float(errors[2]) < 4e-3
