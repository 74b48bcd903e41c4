"""Reading users' models, and building our own."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff.converters.diagnostics import mlir_diagnostic
from opdiff.core.errors import Unsupported, UsageError
from opdiff.core.tensors import as_dtype
from opdiff.engine.executor import Executor
from opdiff.engine.settings import Settings
from opdiff.formats import bits, nesting
from opdiff.formats.onnx import onnx_model, onnx_opsets
from opdiff.formats.tensorflow import saved_model
from opdiff.formats.tflite import tflite_model

quick = settings(derandomize=True, max_examples=60, deadline=None)


def onnx_proto(op="Add", opset=17):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 4]) for name in "xy")
    weights = onnx.numpy_helper.from_array(np.ones(4, np.float32), "w")
    node = onnx.helper.make_node(op, ["x", "w"] if op == "Add" else ["x"], ["y"])
    graph = onnx.helper.make_graph([node], "g", [x], [y], [weights])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])


def tflite_bytes():
    schema = tflite_model.schema
    tensors = [schema.TensorT(shape=[1, 2], shapeSignature=[-1, 2], name="same") for _ in range(2)]
    graph = schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(inputs=[0], outputs=[1])])
    code = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.ABS)
    return tflite_model.serialize(schema.ModelT(3, [code], [graph], buffers=[schema.BufferT()]))


def test_a_tflite_model_is_described_even_if_its_names_repeat():
    model = tflite_model.from_bytes(tflite_bytes())
    (given_spec,), (made_spec,) = model.signature().inputs, model.signature().outputs
    assert model.ops == ("ABS",)
    assert (given_spec.dtype, given_spec.shape) == ("float32", (None, 2))
    assert given_spec.tensor != made_spec.tensor


@pytest.mark.parametrize(
    ("module", "whole"),
    [(onnx_model, onnx_proto().SerializeToString()), (tflite_model, tflite_bytes())],
    ids=["onnx", "tflite"],
)
def test_a_file_cut_anywhere_is_refused_or_read_the_same(tmp_path, module, whole):
    path = tmp_path / "model"
    path.write_bytes(whole)
    right, refused = module.read(path), 0
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        try:
            assert module.read(path).signatures == right.signatures
        except UsageError:
            refused += 1
    assert refused > 0.9 * len(whole)


@pytest.mark.parametrize(
    ("location", "words"), [("absent.bin", "missing"), ("../w.bin", "outside"), ("short.bin", "cut short")]
)
def test_bad_external_data_is_named(tmp_path, location, words):
    (tmp_path / "model").mkdir()
    (tmp_path / "w.bin").write_bytes(bytes(16))
    (tmp_path / "model" / "short.bin").write_bytes(bytes(15))
    proto = onnx_proto()
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location, 0, 16)
    proto.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "model" / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(UsageError, match=words):
        onnx_model.read(tmp_path / "model" / "m.onnx")


def test_an_opset_is_lowered_only_if_the_meaning_stays():
    lowered, note = onnx_opsets.lowered(onnx_model.from_proto(onnx_proto("Add", 20)), "ai.onnx", 15)
    assert (onnx_model.opset_of(onnx_model.parse(lowered)), note) == (15, "opset 20 to 15")
    with pytest.raises(Unsupported, match="Gelu"):
        onnx_opsets.lowered(onnx_model.from_proto(onnx_proto("Gelu", 20)), "ai.onnx", 19)


def test_equal_modules_give_equal_bytes():
    program = """
import numpy as np, tensorflow as tf
from opdiff.formats.tensorflow import saved_model

class Looping(tf.Module):
    def __init__(self):
        self.step = tf.Variable(1.0)

    @tf.function
    def climb(self, x):
        return tf.while_loop(lambda at: at < 3.0, lambda at: [at + self.step], [x])

first, second = (saved_model.from_module(Looping(), [("climb", (np.float32(0),), {})])[0] for _ in "12")
assert first.content == second.content
assert not first.stateful and "AddV2" in first.ops
"""
    with Executor(Settings()) as executor:
        assert executor.call(exec, program, {}) is None


def test_a_folder_without_a_graph_is_no_saved_model(tmp_path):
    with Executor(Settings()) as executor, pytest.raises(UsageError, match=r"holds no saved_model\.pb"):
        executor.call(saved_model.read, tmp_path)


@quick
@given(
    st.recursive(
        st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text("a_/0", max_size=2), inner)
    )
)
def test_flattening_loses_no_leaf(value):
    def leaves(item):
        if isinstance(item, int):
            return [item]
        items = [item[key] for key in sorted(item)] if isinstance(item, dict) else item
        return [leaf for each in items for leaf in leaves(each)]

    assert list(nesting.flatten(value, "x").values()) == leaves(value)


@quick
@given(st.sampled_from(["int4", "uint4", "int2", "bfloat16"]), st.lists(st.integers(-2, 1), max_size=9))
def test_packed_bytes_are_those_of_onnx(dtype, values):
    array = np.array(values, np.int8).astype(as_dtype(dtype))
    data = bits.to_bytes(array)
    assert data == onnx.numpy_helper.from_array(array).raw_data
    assert bits.from_bytes(data, dtype, array.shape).tolist() == array.tolist()


def test_a_diagnostic_keeps_the_reason_and_the_node():
    log = (
        'noise\nloc(fused["Erf:", "block/erf"]): error: \'tf.Erf\' op is odd\nerror: failed while converting'
    )
    assert mlir_diagnostic(log) == "'tf.Erf' op is odd (at block/erf)"
