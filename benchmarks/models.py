"""Checks `opdiff check` on real models, clean and with planted faults, and prints what it said of each.

    python benchmarks/models.py [minilm] [mobilenet] [--keep DIR]

MiniLM is downloaded from Hugging Face. Exits with status 1 if any verdict or culprit is not the right one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from opdiff.frameworks import WORKER_ENVIRONMENT

OPDIFF = Path(sys.executable).with_name("opdiff")
MODES = ("", ":float16", ":dynamic-range", ":int8", ":int16x8")


def check(title, folder, arguments, verdict, culprits=()):
    """Runs the command and prints one line for each target. Returns whether all are as they should be."""
    command = [OPDIFF, "check", *arguments, "--no-cache", "--timeout", "600", "--json", "results.json"]
    (folder / "results.json").unlink(missing_ok=True)
    start, peak = time.monotonic(), 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max([peak, *(each.memory_info().rss for each in process.children(recursive=True))])
        time.sleep(0.05)
    print(f"{title}: {time.monotonic() - start:.1f} s, largest process {peak >> 20} MiB", flush=True)
    right = True
    for result in json.loads((folder / "results.json").read_bytes())["results"]:
        named = [node for culprit in result["culprits"] for node in culprit["nodes"]]
        good = result["verdict"] == verdict and named == list(culprits)
        print(f"  {'ok   ' if good else 'WRONG'} {result['target']}: {describe(result, named)}", flush=True)
        right &= good
    return right


def describe(result, named):
    layers = result.get("layers", ())
    steps = [layer["steps"] for layer in layers if layer.get("steps") is not None]
    facts = [
        result["verdict"],
        *(f"culprit {name.partition(';')[0]}" for name in named[:5]),
        *(
            [f"{sum(each['verdict'] == 'pass' for each in layers)} of {len(layers)} operators right"]
            if layers
            else []
        ),
        *([f"at most {max(steps):g} steps"] if steps else []),
        *(f"SQNR {cost['sqnr']:.1f} dB" for cost in result.get("quantization", ())),
    ]
    return ", ".join(facts)


def with_changed_constant(source, target, op, old, new, skip):
    """Changes a scalar operand of one node, after `skip` others like it, and returns that node's name."""
    import onnx

    model = onnx.load(source)
    stored = {each.name: each for each in model.graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}

    def reads_it(node):
        value = onnx.numpy_helper.to_array(stored[node.input[1]]) if node.input[1] in stored else np.zeros(0)
        return value.size == 1 and np.isclose(value.item(), old, rtol=1e-4, atol=0)

    node = [each for each in model.graph.node if each.op_type == op and reads_it(each)][skip]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(new, np.float32), "planted"))
    node.input[1] = "planted"
    onnx.save(model, target)
    return node.name


def minilm(folder):
    from huggingface_hub import hf_hub_download

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (folder / "minilm.onnx").write_bytes(Path(source).read_bytes())
    epsilon = with_changed_constant(source, folder / "epsilon.onnx", "Add", 1e-12, 1e-5, skip=6)
    divisor = with_changed_constant(source, folder / "divisor.onnx", "Div", 32**0.5, 2 * 32**0.5, skip=3)
    against = ["minilm.onnx", "-t", "onnxruntime", "--against"]
    yield check("MiniLM", folder, ["minilm.onnx", "-t", "onnxruntime,openvino,iree"], "pass")
    yield check(
        "MiniLM by operator", folder, ["minilm.onnx", "-t", "onnxruntime,openvino", "--per-op"], "pass"
    )
    yield check(
        "MiniLM, one epsilon changed", folder, [*against, "epsilon.onnx", "--per-op"], "mismatch", [epsilon]
    )
    yield check("MiniLM, one divisor doubled", folder, [*against, "divisor.onnx"], "mismatch", [divisor])


def save_mobilenet(folder):
    """With random weights, and the batch statistics of images like those that opdiff will generate."""
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(weights=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    images = np.random.default_rng(0).uniform(-1, 1, (8, 224, 224, 3)).astype(np.float32)
    model(images, training=True)
    model.save(folder / "mobilenet.keras")
    model.export(folder / "exported", verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "exported"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images)
    (folder / "int8.tflite").write_bytes(converter.convert())


def with_wrong_scale(source, target, side):
    """Makes one convolution's output scale, or that of its weights, 5 % larger. Returns its name."""
    from opdiff.formats.tflite import tflite_model

    model = tflite_model.parse(tflite_model.read(source))
    graph = model.subgraphs[0]
    convolutions = [
        each for each in graph.operators if type(each.builtinOptions).__name__ == "Conv2DOptionsT"
    ]
    operator = convolutions[len(convolutions) // 2]
    for index in operator.outputs if side == "output" else operator.inputs[1:]:
        graph.tensors[index].quantization.scale = graph.tensors[index].quantization.scale * np.float32(1.05)
    target.write_bytes(tflite_model.serialize(model))
    return tflite_model.tensor_names(graph)[operator.outputs[0]]


def mobilenet(folder):
    if not (folder / "int8.tflite").exists():
        save_mobilenet(folder)
    for mode in MODES:
        yield check("MobileNetV2", folder, ["mobilenet.keras", "-t", f"litert{mode}"], "pass")
    yield check("MobileNetV2's int8 file", folder, ["int8.tflite", "-t", "litert"], "pass")
    for side, model in (("output", "int8.tflite"), ("weight", "mobilenet.keras")):
        name = with_wrong_scale(folder / "int8.tflite", folder / f"{side}.tflite", side)
        arguments = [model, "--against", f"{side}.tflite", "-t", "litert"]
        yield check(f"{model} against one {side} scale 5 % off", folder, arguments, "mismatch", [name])


def main():
    known = {"minilm": minilm, "mobilenet": mobilenet}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models in this folder")
    args = parser.parse_args()
    if set(args.models) - known.keys():
        parser.error(f"choose from {', '.join(known)}")
    os.environ.update(WORKER_ENVIRONMENT)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        outcomes = [each for name in args.models or known for each in known[name](folder)]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
