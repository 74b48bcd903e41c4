"""Keras's MobileNetV2. As a script it is the baseline, which loads the model and converts it.

python mobilenet.py DIR [MODE]
"""

import sys
from pathlib import Path

import numpy as np


def images():
    return np.random.default_rng(0).uniform(-1, 1, (8, 224, 224, 3)).astype(np.float32)


def save(folder):
    """With random weights, and the batch statistics of images like those that opdiff will generate."""
    import keras

    keras.utils.set_random_seed(0)
    # With random weights, each of a softmax's thousand probabilities would be below one step of 8 bits.
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images(), training=True)
    model.save(folder / "mobilenet.keras")


def convert(folder, mode):
    import keras
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_keras_model(keras.saving.load_model(folder / "mobilenet.keras"))
    if mode != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode.startswith("int"):
        converter.representative_dataset = lambda: ([image[None]] for image in images())
    if mode == "int16x8":
        operators = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [operators]
    (folder / f"{mode}.tflite").write_bytes(converter.convert())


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


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2]) if sys.argv[2:] else save(Path(sys.argv[1]))
