"""A whole framework as a plug-in: a JSON list of NumPy calls, with a converter to ONNX that has one fault."""

import inspect
import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

import opdiff
from opdiff import (
    Function,
    Graph,
    GraphBuilder,
    ModelFormat,
    Node,
    Semantics,
    Signature,
    TensorSpec,
    suite_decorator,
)

MEANINGS = {
    "add": Function.ADD,
    "exp": Function.EXP,
    "matmul": Function.MATMUL,
    "sinh": Function.SINH,
    "tanh": Function.TANH,
}


def toy_suite(*grids, **options):
    return suite_decorator("toy", grids, options)


def model_of(program):
    """`program` has the shapes of its "inputs" and "outputs", its "constants", and its "calls"."""
    inputs, outputs = (
        tuple(TensorSpec(name, "float32", tuple(shape), name) for name, shape in program[side].items())
        for side in ("inputs", "outputs")
    )
    ops = tuple(dict.fromkeys(function for _, function, _ in program["calls"]))
    return opdiff.Model("toy", json.dumps(program).encode(), (Signature("main", inputs, outputs),), ops)


class ToyGraph(Graph):
    def __init__(self, model):
        program = json.loads(model.read())
        self.format, self.signature = "toy", model.signature()
        self.constants = {name: np.float32(value) for name, value in program["constants"].items()}
        self.nodes = [
            Node(name, op, tuple(read), (name,), semantics=Semantics(MEANINGS.get(op, Function.UNKNOWN)))
            for name, op, read in program["calls"]
        ]

    def evaluate(self, node, inputs):
        return [np.asarray(getattr(np, node.op)(*inputs))]

    def extract(self, nodes, values, outputs, *, frozen=(), dynamic=False):
        made = {name for node in nodes for name in node.outputs}
        read = list(dict.fromkeys(name for node in nodes for name in node.inputs if name not in made))
        fixed = [name for name in read if name in self.constants or name in frozen]
        return model_of(
            {
                "inputs": {name: values[name].shape for name in read if name not in fixed},
                "constants": {name: {**self.constants, **values}[name].tolist() for name in fixed},
                "calls": [[node.name, node.op, node.inputs] for node in nodes],
                "outputs": {name: values[name].shape for name in outputs},
            }
        )


class ToyCase(GraphBuilder):
    def __init__(self, case_id):
        super().__init__(case_id)
        self.program, self.values = {"inputs": {}, "constants": {}, "calls": []}, {}

    def call(self, function, *operands):
        name = f"{function}_{len(self.values)}"
        self.program["calls"].append([name, function, operands])
        self.values[name] = getattr(np, function)(*(self.values[each] for each in operands))
        return name

    def _placeholder(self, name, shape, dtype):
        self.program["inputs"][name], self.values[name] = shape, np.zeros(shape)
        return name

    def _constant(self, array):
        name = f"constant_{len(self.values)}"
        self.program["constants"][name], self.values[name] = array.tolist(), array
        return name

    def _model(self, returned):
        return model_of({**self.program, "outputs": {returned: self.values[returned].shape}})


class Toy(ModelFormat):
    title, suffix, reads = "Toy", ".toy", "a .toy file"
    reference = opdiff.Target("numpy")
    suite_decorator = "toy_suite"

    def read(self, path, scratch):
        return model_of(json.loads(path.read_bytes()))

    def graph(self, model, entry):
        return ToyGraph(model)

    @contextmanager
    def builder(self, case_id, params, seed):
        yield ToyCase(case_id)


class NumPySession(opdiff.Session):
    def __init__(self, model):
        self.graph = ToyGraph(model)

    def call(self, entry, inputs):
        return self.graph.run(inputs)


class NumPy(opdiff.Runtime):
    formats = ("toy",)

    def load(self, model, target):
        return NumPySession(model)


def to_onnx(program):
    import numpy as np
    from onnx import helper, numpy_helper

    names = {"matmul": "MatMul", "sinh": "Tanh", "arctan": "Atan"}
    nodes = [helper.make_node(names.get(op, op.title()), read, [name]) for name, op, read in program["calls"]]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, 1, shape) for name, shape in program[side].items()]
        for side in ("inputs", "outputs")
    )
    constants = [numpy_helper.from_array(np.float32(v), name) for name, v in program["constants"].items()]
    graph = helper.make_graph(nodes, "toy", inputs, outputs, constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9
    ).SerializeToString()


class ToOnnx(opdiff.Converter):
    packages, sources, produces = ("onnx",), ("toy",), "onnx"

    def convert(self, model, settings, calibration):
        return replace(model, format="onnx", content=to_onnx(json.loads(model.read())))

    def script(self, model, settings):
        writing = "Path(result).write_bytes(to_onnx(json.loads(Path(source).read_text())))"
        return ["import json", inspect.getsource(to_onnx), writing]
