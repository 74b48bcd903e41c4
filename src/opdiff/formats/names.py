"""The names of the built-in formats, for the tools and adapters that deal in them."""

from enum import StrEnum


class Format(StrEnum):
    GRAPHDEF = "graphdef"  # a TensorFlow graph without variables
    SAVED_MODEL = "savedmodel"  # a folder, or the bytes of a zip of one
    ONNX = "onnx"
    ORT = "ort"  # ONNX Runtime's own
    OPENVINO_IR = "openvino-ir"  # an .xml file with its .bin, or the bytes of a zip of both
    TFLITE = "tflite"
    TORCH = "torch"  # a module, live
    PT2 = "pt2"  # an exported program whose arguments and results are flat tensors
    PTE = "pte"  # ExecuTorch's
    JAX = "jax"  # a function, live
    STABLEHLO = "stablehlo"
    TORCH_MLIR = "torch-mlir"  # ONNX's operators in the Torch dialect
    ATEN_MLIR = "aten-mlir"  # PyTorch's
    TOSA = "tosa"
    VMFB = "vmfb"
