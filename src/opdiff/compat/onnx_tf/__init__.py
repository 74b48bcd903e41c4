"""Test files written for onnx-tensorflow."""
