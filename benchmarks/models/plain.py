"""The baseline: loads a model on ONNX Runtime, optimized and not, and runs each on one sample."""

import sys

import numpy as np
import onnxruntime as ort

for level in (ort.GraphOptimizationLevel.ORT_ENABLE_ALL, ort.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    session, feeds = ort.InferenceSession(sys.argv[1], options), {}
    for each in session.get_inputs():
        shape = [size if isinstance(size, int) else 16 if axis else 1 for axis, size in enumerate(each.shape)]
        feeds[each.name] = np.ones(shape, np.float32 if "float" in each.type else np.int64)
    session.run(None, feeds)
