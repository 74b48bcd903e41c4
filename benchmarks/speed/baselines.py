"""What people run today, for `measure.py` to time: `python baselines.py litert|iree|onnx-runner`."""

import io
import subprocess
import sys
import tempfile
import unittest


def litert():
    """LiteRT's procedure: build, run in a session, save, convert. It never runs the converted model."""
    import numpy as np
    import tensorflow as tf
    from mixed_tensorflow import GRAPHS, GRID

    v1, rng = tf.compat.v1, np.random.default_rng(0)

    def draw(*shape):
        return rng.uniform(-2, 2, shape).astype("float32")

    def convert(graph, shape, quantize):
        inputs = {}

        def new_input():
            name = f"x{len(inputs)}"
            return inputs.setdefault(name, v1.placeholder(tf.float32, shape, name))

        with tf.Graph().as_default(), v1.Session() as session, tempfile.TemporaryDirectory() as folder:
            output = GRAPHS[graph](new_input(), new_input, lambda *size: tf.constant(draw(*size)))
            session.run(output, {each: draw(*shape) for each in inputs.values()})
            v1.saved_model.simple_save(session, f"{folder}/model", inputs, {"output": output})
            converter = tf.lite.TFLiteConverter.from_saved_model(f"{folder}/model")
            if quantize:
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
                # As many samples as opdiff takes. LiteRT's generator takes 100.
                converter.representative_dataset = lambda: ([draw(*shape) for _ in inputs] for _ in range(9))
            converter.convert()

    for params in GRID:
        convert(**params)


def iree():
    """One import and one compile for each case, in series. It never runs the compiled model."""
    import onnx
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer
    from iree.compiler.tools import binaries
    from mixed_onnx import mixed

    flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
    command = [binaries.find_tool("iree-compile"), "-", *flags, "--iree-llvmcpu-target-cpu=host"]
    for case in mixed.cases():
        model = onnx.load_from_string(case.build().model.content)
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
        module = info.create_module(context=ir.Context()).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        subprocess.run(command, input=module.get_asm().encode(), capture_output=True, check=True)


def onnx_runner():
    """ONNX's own runner on its node cases, in one process."""
    import onnx.backend.test
    import onnxruntime.backend

    cases = onnx.backend.test.BackendTest(onnxruntime.backend).test_cases["OnnxBackendNodeModelTest"]
    on_cpu = [cases(name) for name in dir(cases) if name.startswith("test_") and name.endswith("_cpu")]
    outcome = unittest.TextTestRunner(io.StringIO()).run(unittest.TestSuite(on_cpu))
    assert outcome.testsRun > 2000


if __name__ == "__main__":
    {"litert": litert, "iree": iree, "onnx-runner": onnx_runner}[sys.argv[1]]()
