import pickle

import numpy as np
import pytest
from onnx.helper import make_node

from opdiff.core.errors import UsageError
from opdiff.core.target import Target
from opdiff.formats.onnx import onnx_model
from opdiff.formats.onnx.onnx_node import run_node
from opdiff.runtimes.onnxruntime import OnnxRuntime

X = np.float32([1, 2, 3, 4])
CLIP = make_node("Clip", ["x", "", "high"], ["y"])


def run(model, inputs):
    return OnnxRuntime().load(model, Target("onnxruntime")).call("main", inputs)


def model_for(node, inputs, **options):
    models = []
    run_node(lambda model, feeds: models.append(model) or run(model, feeds), node, inputs, **options)
    return models[0]


def test_outputs_go_by_name_and_position_and_cross_processes():
    outputs = run_node(run, make_node("Split", ["x", "sizes"], ["count", "b:0"]), [X, [1, 3]])
    outputs = pickle.loads(pickle.dumps(outputs))
    assert [each.tolist() for each in outputs] == [[1], [2, 3, 4]]
    assert outputs["b:0"] is outputs[1]
    assert outputs["count"] is outputs[0]


@pytest.mark.parametrize("inputs", [[X, 2], [X, None, 2.0], {"x": X, "high": np.float32(2)}])
def test_an_omitted_input_needs_no_value_and_numbers_take_their_peers_type(inputs):
    assert run_node(run, CLIP, inputs).y.tolist() == [1, 2, 2, 2]


def test_strings_are_bytes_and_sequences_are_lists():
    assert run_node(run, make_node("Identity", ["x"], ["y"]), [["é"]]).y.tolist() == ["é".encode()]
    longer = run_node(run, make_node("SequenceInsert", ["s", "x"], ["y"]), [[X[:1], X[:2]], X]).y
    assert [each.tolist() for each in longer] == [[1], [1, 2], [1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("node", "options", "opset"),
    [
        (make_node("Relu", ["x"], ["y"]), {}, 21),
        (make_node("Relu", ["x"], ["y"]), {"opset": 9}, 9),
        (make_node("ReduceMax", ["x"], ["y"], axes=[0]), {}, 17),
        (make_node("Gelu", ["x"], ["y"]), {"near": 15}, 20),
    ],
)
def test_the_opset_is_the_nearest_that_allows_the_node(node, options, opset):
    assert onnx_model.opset_of(onnx_model.parse(model_for(node, [X], **options))) == opset


def test_inputs_stay_inputs_though_their_values_give_the_outputs_shape():
    signature = model_for(make_node("Reshape", ["x", "to"], ["y"]), [X, [2, -1]]).signature()
    assert [spec.name for spec in signature.inputs] == ["x", "to"]
    assert signature.outputs[0].shape == (2, 2)


@pytest.mark.parametrize(
    ("node", "inputs", "opset"),
    [(CLIP, [X], None), (CLIP, {"x": X}, None), (CLIP, X, None), (CLIP, [X, 2], 0), ("Clip", [X], None)],
)
def test_bad_arguments_are_refused(node, inputs, opset):
    with pytest.raises(UsageError):
        run_node(run, node, inputs, opset=opset)
