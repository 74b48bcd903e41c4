import pytest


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
