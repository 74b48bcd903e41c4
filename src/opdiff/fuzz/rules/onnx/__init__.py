"""The rules for ONNX."""
