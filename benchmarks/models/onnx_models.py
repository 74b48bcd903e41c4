"""ONNX models that are made here, and copies of any with one planted fault."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdiff.frameworks import lazy

ov = lazy("openvino")


def _save(path, nodes, weights, shape):
    ends = [helper.make_tensor_value_info(name, 1, shape) for name in ("x", nodes[-1].output[0])]
    stored = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, path.stem, ends[:1], ends[1:], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def _chained(steps):
    """Each step is an operator, the names of its weights, and its attributes."""
    names = ["x", *(f"t{at}" for at in range(len(steps)))]
    return [
        helper.make_node(op, [source, *weights], [result], f"{op}_{result}", **attributes)
        for (op, weights, attributes), (source, result) in zip(steps, itertools.pairwise(names), strict=True)
    ]


def save_convolutions(path):
    random = np.random.default_rng(0)
    weights = {f"w{at}": random.normal(0, (2 / 576) ** 0.5, (64, 64, 3, 3)) for at in range(10)}
    steps = [step for name in weights for step in (("Conv", [name], {"pads": [1] * 4}), ("Relu", [], {}))]
    _save(path, _chained(steps), weights, [1, 64, 512, 512])


def save_chain(path, nodes):
    """Rotations, so that no depth makes its values grow or vanish."""
    random, weights, steps = np.random.default_rng(0), {}, []
    for at in range(nodes // 4):
        weights |= {
            f"w{at}": np.linalg.qr(random.normal(size=(16, 16)))[0],
            f"b{at}": random.normal(0, 0.1, 16),
        }
        steps += [("MatMul", [f"w{at}"], {}), ("Add", [f"b{at}"], {}), ("Abs", [], {}), ("Neg", [], {})]
    _save(path, _chained(steps), weights, [4, 16])


def save_with_image_size(source, path):
    """The export leaves every axis open, and would be checked on small images."""
    model = onnx.load(source)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim[1:], (3, 224, 224), strict=True):
        axis.dim_value = size
    onnx.save(model, path)


def save_as_ir(source, path):
    """With OpenVINO's default of float16 weights."""
    ov.save_model(ov.convert_model(source), path)
    return path


def _all_nodes(graph):
    for node in graph.node:
        yield node
        for body in (each.g for each in node.attribute if each.HasField("g")):
            yield from _all_nodes(body)


def plant(source, path, op, factor, slot=1):
    """Scales the weights at this input of the middle one of such nodes, and returns that node's name."""
    model = onnx.load(source)
    stored = {each.name: each for each in model.graph.initializer}
    nodes = [node for node in _all_nodes(model.graph) if node.op_type == op and node.input[slot] in stored]
    node = nodes[len(nodes) * 5 // 8]
    value = numpy_helper.to_array(stored[node.input[slot]])
    node.input[slot] = "planted"
    model.graph.initializer.append(
        numpy_helper.from_array(np.asarray(value * factor, value.dtype), "planted")
    )
    onnx.save(model, path)
    return node.name
