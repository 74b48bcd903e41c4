"""Modules with variables: weights, state across calls, and several entry points."""

import itertools
from typing import Any

import numpy as np

from opdiff.catalog.tf.common import BOTH, apply, tf
from opdiff.formats.tensorflow.builder import ModuleCase, module_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform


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


@module_suite(grid(op=["AssignSubVariableOp", "ResourceScatterUpdate", "ResourceScatterAdd"]))
def variable_update(case: ModuleCase, op: str) -> Any:
    """A value that was read before a write must not see it."""
    module = tf.Module()
    module.rows = tf.Variable(case.array((4, 3)))

    def update(x: Any) -> Any:
        before = module.rows * 2
        if op == "AssignSubVariableOp":
            module.rows.assign_sub(tf.tile(x, (2, 1)))
        else:
            apply(op, module.rows.handle, [3, 1], x)
        return before, module.rows * 2

    module.update = tf.function(update)
    for _ in range(3):
        case.call("update", case.array((2, 3)))
    return module


@module_suite(grid(constant_ids=BOTH), ops=["ResourceGather"])
def embedding(case: ModuleCase, constant_ids: bool) -> Any:
    module = tf.Module()
    module.table = tf.Variable(case.array((7, 4)))
    fixed = case.array((2, 3), "int32", uniform(0, 6))
    module.look_up = tf.function(lambda ids, x: tf.gather(module.table, fixed if constant_ids else ids) + x)
    case.call("look_up", case.array((2, 3), "int32", uniform(0, 6)), case.array((4,)))
    return module


@module_suite(
    grid(keys=["int64"], values=["string"]),
    grid(keys=["string"], values=["int64"]),
    ops=["LookupTableFindV2", "LookupTableSizeV2"],
)
def hash_table(case: ModuleCase, keys: str, values: str) -> Any:
    items: dict[str, list[Any]] = {
        "int64": [3, -1, 2**40, 0],
        "string": ["a", "two words", "größe", "absent"],
    }
    initializer = tf.lookup.KeyValueTensorInitializer(items[keys][:3], items[values][:3], keys, values)
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(initializer, default_value=items[values][3])
    module.find = tf.function(lambda wanted: (module.table.lookup(wanted), module.table.size()))
    case.call("find", case.array(values=items[keys][::-1]))
    return module
