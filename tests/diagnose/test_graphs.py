import numpy as np
import onnx
import pytest

from opdiff.core.errors import Unsupported
from opdiff.core.model_format import open_graph
from opdiff.formats.onnx import onnx_model
from opdiff.formats.onnx.graph import OnnxGraph
from opdiff.formats.tensorflow import graphdef, saved_model
from opdiff.formats.tflite import tflite_model
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

X = np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4)


def parsed(text, opset=20):
    return onnx_model.from_proto(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    )


def assert_each_node_can_be_cut_out(graph, inputs):
    for node, values in graph.walk(inputs):
        part = open_graph(graph.extract([node], values, node.outputs))
        for name, value in part.run(values).items():
            np.testing.assert_array_equal(value, values[name], strict=True)


def test_onnx_subgraphs_read_outer_tensors_and_dead_nodes_are_dropped():
    graph = open_graph(
        parsed("""g (float[N, 3, 4] x, bool c) => (float[N, 3, 4] y) {
            two = Constant<value_float = 2.0>()
            dead = Neg(x)
            d = Mul(x, two)
            y = If(c) <then_branch = a () => (float[N, 3, 4] t) { t = Abs(d) },
                       else_branch = b () => (float[N, 3, 4] e) { e = Neg(d) }> }""")
    )
    assert [(node.name, node.inputs) for node in graph.nodes] == [("d", ("x", "two")), ("y", ("c", "d"))]
    inputs = {"x": X, "c": np.array(True)}
    np.testing.assert_array_equal(graph.run(inputs)["y"], abs(2 * X))
    assert_each_node_can_be_cut_out(graph, inputs)
    dynamic = graph.extract(graph.nodes[:1], {"x": X, "d": X}, ["d"], dynamic=True)
    assert dynamic.signature().inputs[0].shape == ("N", 3, 4)


def test_only_the_reference_target_has_our_kernels():
    model = parsed(
        "g (int8[2] x) => (float[2] y) { s = Constant<value = float {0.5}>() y = DequantizeLinear(x, s) }", 13
    )
    inputs = {"x": np.array([2, -6], np.int8)}
    assert OnnxGraph(model).run(inputs)["y"].tolist() == [1, -3]
    with pytest.raises(RuntimeError, match="No implementation"):
        OnnxGraph(model, fallback=False).run(inputs)


def test_many_samples_give_what_each_gives_alone():
    with tf.Graph().as_default() as built:
        x = tf.compat.v1.placeholder("float32", X.shape, "x")
        y = tf.matmul(x, X[0].T)
    graph = open_graph(graphdef.from_graph(built.as_graph_def(), {"x": x}, {"y": y}))
    (node,) = (each for each in graph.nodes if "MatMul" in each.op)
    weights = graph.constants[node.inputs[1]]
    first, rejected, last = graph.evaluate_many(node, [X, weights], [{0: -X}, {0: X.T}, {1: 2 * weights}])
    assert rejected is None
    np.testing.assert_array_equal(first, graph.evaluate(node, [-X, weights]))
    np.testing.assert_array_equal(last, graph.evaluate(node, [X, 2 * weights]))


def test_an_old_softmax_flattens_its_input():
    graph = open_graph(parsed("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }", 11))
    np.testing.assert_allclose(graph.run({"x": X})["y"].sum(axis=(1, 2)), 1, rtol=1e-6)


def test_onnx_sequences_and_strings():
    graph = open_graph(
        parsed("""g (string[2] x) => (string[4] y) {
            s = SequenceConstruct(x, x) y = ConcatFromSequence<axis = 0>(s) }""")
    )
    assert graph.run({"x": np.array([b"a", "é".encode()], object)})["y"].tolist() == [b"a", "é".encode()] * 2


def with_a_loop(x):
    left, right = tf.split(tf.maximum(x, 2 * x), 2, axis=2)
    return tf.map_fn(tf.tanh, left) + tf.reshape(right, [-1, 3, 2])


def test_tensorflow_runs_without_grappler_and_keeps_tensor_lists_inside_one_node():
    function = tf.function(with_a_loop, autograph=False).get_concrete_function(
        tf.TensorSpec([None, 3, 4], name="x")
    )
    graph = open_graph(graphdef.from_function(function))
    (result,) = graph.run({"x": X}).values()
    doubled = np.maximum(X, 2 * X)
    np.testing.assert_allclose(result, np.tanh(doubled[..., :2]) + doubled[..., 2:], rtol=1e-6)
    assert not [node.op for node in graph.nodes if node.op.startswith("TensorList")]
    assert_each_node_can_be_cut_out(graph, {"x": X})


def test_a_saved_model_keeps_its_author_s_names_unless_it_has_state():
    module = tf.Module()
    module.weight = tf.Variable(3.0)
    module.scale = tf.function(lambda x: tf.multiply(x, module.weight, name="scaled"), autograph=False)
    module.count = tf.function(lambda x: module.weight.assign_add(x), autograph=False)
    model, (call,) = saved_model.from_module(module, [("scale", (X,), {})])
    graph = open_graph(model, call.entry)
    assert [node.name for node in graph.nodes if node.op == "Mul"] == ["scaled"]
    np.testing.assert_array_equal(graph.run(call.inputs)[model.signature().outputs[0].name], 3 * X)
    with pytest.raises(Unsupported, match="state"):
        open_graph(saved_model.from_module(module, [("count", (np.float32(1),), {})])[0])


@pytest.mark.parametrize("quantized", [False, True])
def test_tflite_node_by_node_equals_the_whole_on_the_reference_kernels(quantized):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    weights = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)

    def body(x):
        y = tf.nn.softmax(tf.reshape(x, [6, 4]) @ weights)
        return y if quantized else tf.while_loop(lambda y: tf.reduce_max(y) < 9, lambda y: [y * 2], [y])[0]

    function = tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec(X.shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    if quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[X]]
    content = converter.convert()
    whole = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    whole.allocate_tensors()
    whole.set_tensor(whole.get_input_details()[0]["index"], X)
    whole.invoke()
    graph = open_graph(tflite_model.from_bytes(content))
    inputs = {graph.signature.inputs[0].name: X}
    (result,) = graph.run(inputs).values()
    np.testing.assert_array_equal(result, whole.get_tensor(whole.get_output_details()[0]["index"]))
    assert_each_node_can_be_cut_out(graph, inputs)
    (softmax,) = (node for node in graph.nodes if node.op == "SOFTMAX")
    scales = graph.quantization(softmax.outputs[0])
    assert (scales.scale, scales.zero_point) == (1 / 256, -128) if quantized else scales is None


def test_the_reference_saturates_and_keeps_types_where_onnx_s_evaluator_does_not():
    text = """g (float[3] x, uint32[2] n) => (int8[3] q, uint32 total) {
        scale = Constant<value = float {0.5}>()  zero = Constant<value = int8 {3}>()
        q = QuantizeLinear(x, scale, zero)  total = ReduceSumSquare<keepdims = 0>(n) }"""
    outputs = open_graph(parsed(text)).run({"x": np.float32([1e15, -1e15, 1]), "n": np.uint32([3, 4])})
    np.testing.assert_array_equal(outputs["q"], np.int8([127, -128, 5]), strict=True)
    np.testing.assert_array_equal(outputs["total"], np.uint32(25), strict=True)
