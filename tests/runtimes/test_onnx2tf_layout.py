import pytest

from opdiff.converters import onnx2tf
from opdiff.converters.onnx2tf_layout import Layout, Node, Tensor, layouts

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


@pytest.mark.skipif(
    not onnx2tf.version(), reason="needs `opdiff setup onnx2tf`, and OPDIFF_ONNX2TF set to it"
)
def test_an_output_whose_layout_is_not_known_does_not_pass(cli, write_suite):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(perm=[None, (0, 2, 3, 1), (0, 1, 3, 2)]))
        def cube(case, perm):
            y = case.op.Relu(case.input("x", (2, 3, 3, 3)))
            return case.op.Transpose(y, perm=perm) if perm else y
    """)
    outcome = cli("run", suite, "-t", "tensorflow", "-j", "1")
    assert [each["verdict"] for each in outcome.results] == ["pass", "unsupported", "unsupported"]
