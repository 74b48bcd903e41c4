"""The catalog's ONNX families."""
