"""Modules with variables: weights, state across calls, and several entry points."""

import itertools
from typing import Any

import numpy as np

from opdiff import ModuleCase, grid, module_suite
from opdiff.catalog.tf.common import tf


@module_suite(grid(widths=[(6, 8, 3), (5, 17, 9, 2)]), ops=["MatMul", "Relu", "Softmax"])
def mlp(case: ModuleCase, widths: tuple[int, ...]) -> Any:
    module = tf.Module()
    module.weights = [tf.Variable(case.array(shape) / 2) for shape in itertools.pairwise(widths)]
    module.biases = [tf.Variable(case.array((width,))) for width in widths[1:]]

    def predict(x: Any) -> Any:
        for layer, (weights, bias) in enumerate(zip(module.weights, module.biases, strict=True)):
            x = tf.matmul(tf.nn.relu(x) if layer else x, weights) + bias
        return tf.nn.softmax(x)

    module.predict = tf.function(predict, input_signature=[tf.TensorSpec((None, widths[0]))])
    for batch in (3, 1, 8):
        case.call("predict", case.array((batch, widths[0])))
    return module


@module_suite(grid(dtype=["float32", "int32"]), ops=["AssignAddVariableOp", "AssignVariableOp"])
def counter(case: ModuleCase, dtype: str) -> Any:
    module = tf.Module()
    module.count = tf.Variable(np.array(3, dtype))
    signature = [tf.TensorSpec((), dtype)]
    module.add = tf.function(lambda step: module.count.assign_add(step).value(), input_signature=signature)
    module.reset = tf.function(lambda start: module.count.assign(start).value(), input_signature=signature)
    for entry, value in [("add", 1), ("add", 5), ("reset", -2), ("add", 7)]:
        case.call(entry, np.array(value, dtype))
    return module
