import numpy as np
import pytest

from opdiff.converters.environments import ONNX2TF
from opdiff.converters.onnx2tf_layout import Layout, Node, Tensor, layouts
from opdiff.core.case import Call
from opdiff.core.expectation import Expectation
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.engine.open_layout import judge_in_either_layout

CUBE = (1, 3, 3, 3)


def after(*ops, sizes=CUBE, made=CUBE):
    """The layout at the end of a chain of operators. onnx2tf marks what Conv gives."""
    tensors = {"0": Tensor(CUBE, CUBE)} | {
        str(at + 1): Tensor(CUBE, CUBE, op == "Conv") for at, op in enumerate(ops)
    }
    tensors[str(len(ops))] = Tensor(sizes, made, ops[-1] == "Conv")
    nodes = [Node(op, [str(at), "weights"], [str(at + 1)]) for at, op in enumerate(ops)]
    return layouts(["0"], nodes, tensors)[str(len(ops))]


@pytest.mark.parametrize(
    ("ops", "layout"),
    [
        ("Relu", Layout.FED_LAST),
        ("Conv Sum", Layout.LAST),
        ("Conv Transpose Relu", Layout.FIRST),
        ("Relu Transpose", Layout.UNKNOWN),
        ("Reshape Relu", Layout.UNKNOWN),
        ("Transpose Conv", Layout.LAST),
        ("Conv Einsum", Layout.UNKNOWN),
    ],
)
def test_equal_sizes_leave_the_layout_to_the_operators(ops, layout):
    assert after(*ops.split()) is layout


@pytest.mark.parametrize(
    ("sizes", "made", "layout"),
    [
        ((1, 3, 4, 5), (1, 4, 5, 3), Layout.LAST),
        ((1, 3, 4, 5), (1, 3, 4, 5), Layout.FIRST),
        ((1, 3, 4, 5), (1, 5, 4, 3), Layout.FIRST),
        ((None, 3, None, None), (None, None, None, 3), Layout.LAST),
        ((None, None, None), (None, None, None), Layout.UNKNOWN),
        ((7, 1, 1), (7, 1, 1), Layout.EITHER),
    ],
)
def test_a_shape_that_tells_decides(sizes, made, layout):
    assert after("Einsum", sizes=sizes, made=made) is layout


@pytest.mark.parametrize(
    ("order", "verdict"), [((0, 1, 2), "inconclusive"), ((0, 2, 1), "inconclusive"), ((1, 0, 2), "mismatch")]
)
def test_an_open_layout_is_never_a_pass_and_still_shows_a_fault(order, verdict):
    right = np.arange(27).reshape(3, 3, 3)
    spec = TensorSpec("y", "int64", right.shape, "y", other_order=(0, 2, 1))
    loaded = [Model("tflite", b"", (Signature(MAIN, (), (spec,)),))]
    expected, actual = [{"y": Expectation(right)}], [{"y": right.transpose(order)}]
    assert judge_in_either_layout([Call({})], expected, actual, loaded).verdict == verdict


@pytest.mark.skipif(
    not ONNX2TF.versions(), reason="needs `opdiff setup onnx2tf`, and OPDIFF_ONNX2TF set to it"
)
def test_an_output_whose_layout_is_not_known_does_not_pass(cli, write_suite):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(perm=[None, (0, 2, 3, 1), (0, 1, 3, 2)]))
        def cube(case, perm):
            x = case.input("x", (2, 3, 3, 3))
            return case.op.Transpose(x, perm=perm) if perm else case.op.Relu(x)
    """)
    outcome = cli("run", suite, "-t", "tensorflow,litert", "-j", "1")
    assert (
        [each["verdict"] for each in outcome.results[::2]]
        == [each["verdict"] for each in outcome.results[1::2]]
        == ["pass", "inconclusive", "mismatch"]
    )
