import numpy as np
import onnx
import pytest


def _onnx_from(text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "acme": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    if all(node.domain != "acme" for node in model.graph.node):
        del model.opset_import[1]
    return model


@pytest.fixture(scope="session")
def onnx_from():
    """A ModelProto from ONNX's text syntax, with weights by name."""
    return _onnx_from


@pytest.fixture
def saved(tmp_path):
    """Like `onnx_from`, but writes the model and returns its path."""

    def save(text, name="model.onnx", **weights):
        onnx.save(_onnx_from(text, **weights), tmp_path / name)
        return tmp_path / name

    return save
