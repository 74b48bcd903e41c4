"""Kernels written from the specification, for what onnx.reference lacks, misreads or is slow on."""
