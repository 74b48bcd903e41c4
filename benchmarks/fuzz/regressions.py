"""Faults that came or went with a release. Run by name, each says whether the installed release is right.

python regressions.py NAME
"""

import os
import sys

import numpy as np
import onnx.parser

# Each one's case in the catalog and its target.
REGRESSIONS = {
    "gemm": ("onnx/folded_transpose[layer=Gemm,side=left,perm=(0,1)]", "onnxruntime"),
    "slice": ("onnx/fuzzed[graph=slice_of_dequantized]", "onnxruntime"),
    "norm": ("onnx/fuzzed[graph=norm_of_small_values]", "openvino"),
}


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}').SerializeToString()


def on_onnxruntime(text, x):
    import onnxruntime

    return onnxruntime.InferenceSession(model(text)).run(None, {"x": x})[0]


def gemm():
    """A Transpose that changes nothing is folded into the Gemm as if it swapped the axes."""
    x = np.float32([[1, 2], [3, 4]])
    text = "g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1,0,0,1}> {"
    return np.array_equal(on_onnxruntime(text + "t = Transpose<perm=[0,1]>(x) y = Gemm(t, w)}", x), x)


def dequantized_slice():
    """The optimizer makes a graph that it then refuses."""
    constants = "float s = {0.5}, int8 z = {0}, int64[1] a = {0}, int64[1] b = {1}"
    text = f"g (int8[2] x) => (float[1] y) <{constants}> {{t = DequantizeLinear(x, s, z) y = Slice(t, a, b)}}"
    try:
        return on_onnxruntime(text, np.int8([4, 6])).tolist() == [2]
    except Exception as error:
        if "output_dtype" not in str(error):
            raise
        return False


def norm():
    """An epsilon that the operator does not have shrinks the result."""
    import openvino

    core, text = openvino.Core(), "g (float[2] x) => (float[2] y) {y = LpNormalization(x)}"
    compiled = core.compile_model(core.read_model(model(text)), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.allclose(compiled(np.float32([3e-4, 4e-4]))[0], [0.6, 0.8], 1e-3)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None
    print("right" if {"gemm": gemm, "slice": dequantized_slice, "norm": norm}[sys.argv[1]]() else "wrong")
