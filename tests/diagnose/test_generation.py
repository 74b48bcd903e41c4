"""Generated inputs reach the faults that uniform noise of one size would miss."""

import numpy as np
import onnx
import pytest

import opdiff

RNG = np.random.default_rng(0)
W = RNG.normal(0, 0.3, (8, 8)).astype("f")


@pytest.fixture
def pair(onnx_from):
    """Checks `text % right` against itself and against `text % wrong`. Returns the second result."""

    def check(text, right, wrong, **weights):
        model, copy = onnx_from(text % right, **weights), onnx_from(text % wrong, **weights)
        (same,) = opdiff.check(model, against=model, targets="onnxruntime")
        assert same.verdict == "pass", same.message
        (result,) = opdiff.check(model, against=copy, targets="onnxruntime")
        assert result.verdict == "mismatch", result.notes
        return result

    return check


def ops(result):
    return [op for culprit in result.culprits for op in culprit.ops]


def test_a_mask_is_as_long_as_past_and_new_together(pair):
    text = """g (float[b,new,8] x, float[b,old,8] past, int64[b,total] mask) => (float[b,new,8] y) {
        all = Concat<axis = 1>(past, x) t = Transpose<perm = [0, 2, 1]>(all) s = MatMul(x, t)
        f = Cast<to = 1>(mask) u = Unsqueeze(f, axis) padding = Sub(one, u) bias = Mul(padding, %s)
        a = Add(s, bias) p = Softmax(a) y = MatMul(p, all) }"""
    constants = {"axis": np.int64([1]), "one": np.float32(1), "low": np.float32(-99), "nil": np.float32(0)}
    assert ops(pair(text, "low", "nil", **constants)) == ["Mul"]


def test_two_names_for_one_size_are_not_left_at_one(pair):
    text = """g (float[n,8] a, float[m,8] b) => (float[n,8] y) { s = Add(a, b) y = Softmax<axis = %d>(s) }"""
    assert ops(pair(text, 0, 1)) == ["Softmax"]


def test_lengths_fit_their_sequences_and_leave_padding(pair):
    text = """g (float[t,n,8] x, int32[n] lengths) => (float[1,n,8] y) {
        all, y = RNN<hidden_size = 8>(x, w, w, , %s) }"""
    assert ops(pair(text, "lengths", "", w=W[None])) == ["RNN"]


@pytest.mark.parametrize(
    ("inputs", "condition"),
    [
        (", bool flag", "c = Identity(flag)"),
        ("", "s = ReduceMean<keepdims = 0>(x) c = Greater(s, forty)"),
        (", int64 mode", "c = Equal(mode, twelve)"),
        ("", "s = Shape<end = 1>(x) c = Greater(s, twelve)"),
    ],
)
@pytest.mark.parametrize("branches", [("%s", "Relu"), ("Relu", "%s")])
def test_a_fault_is_named_inside_either_branch(pair, inputs, condition, branches):
    text = f"""g (float[n,8] x{inputs}) => (float[n,8] y) {{ {condition} m = MatMul(x, w) y = If(c) <
        then_branch = a () => (float[n,8] p) {{ q = Neg(m) p = {branches[0]}(q) }},
        else_branch = b () => (float[n,8] r) {{ u = Neg(m) r = {branches[1]}(u) }}> }}"""
    result = pair(text, "Sin", "Cos", w=W, forty=np.float32(40), twelve=np.int64(12))
    assert ops(result) == ["Sin"]


def test_a_branch_that_is_never_taken_is_noted(onnx_from):
    model = onnx_from("""g (float[4] x) => (float[4] y) { s = ReduceSum<keepdims = 0>(x) c = IsNaN(s)
        y = If(c) <then_branch = a () => (float[4] p) { p = Neg(x) },
                   else_branch = b () => (float[4] q) { q = Abs(x) }> }""")
    (result,) = opdiff.check(model, targets="onnxruntime")
    assert result.verdict == "pass" and any("other branch of y" in note for note in result.notes)


def test_the_scale_of_a_quantized_input_gives_its_range(pair):
    text = """g (float[4,8] x) => (float[4,8] y) { q = QuantizeLinear(x, step, zero)
        d = DequantizeLinear(q, step, zero) y = Min(d, %s) }"""
    limits = {"high": np.float32(900), "low": np.float32(500)}
    assert ops(pair(text, "high", "low", step=np.float32(4), zero=np.uint8(0), **limits))[-1] == "Min"


def with_ml(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20, "ai.onnx.ml": 3]> {text}')


TREE = """g (float[N,2] x) => (float[N,1] y) { %s y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
    nodes_treeids = [0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4], nodes_featureids = [1, 0, 0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "%s", "LEAF", "LEAF"], nodes_values = [700.0, 0.0, -33.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 3, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0], target_treeids = [0, 0, 0],
    target_nodeids = [1, 3, 4], target_ids = [0, 0, 0], target_weights = [1.0, %s, 3.0]>(s) }"""
SCALED = "s = ai.onnx.ml.Scaler<offset = [5.0, -9.0], scale = [0.01, 30.0]>(x)"


@pytest.mark.parametrize(
    ("front", "mode", "leaf"),
    [
        ("s = Identity(x)", "BRANCH_LEQ", 2.5),
        (SCALED, "BRANCH_LEQ", 2.5),
        ("s = Identity(x)", "BRANCH_LT", 2.0),
    ],
)
def test_rows_reach_each_leaf_and_each_threshold(front, mode, leaf):
    model, copy = with_ml(TREE % (front, "BRANCH_LEQ", 2.0)), with_ml(TREE % (front, mode, leaf))
    assert opdiff.check(model, targets="onnxruntime")[0].verdict == "pass"
    assert ops(opdiff.check(model, against=copy, targets="onnxruntime")[0]) == ["TreeEnsembleRegressor"]


@pytest.mark.parametrize("wrong", [("2.0, 1.0", "0.0"), ("1.0, 2.0", "7.0")])
def test_strings_are_the_known_categories_and_an_unknown_one(wrong):
    text = """g (string[N,1] city) => (float[N,1] y) { y = ai.onnx.ml.LabelEncoder<
        keys_strings = ["Oslo", "Lima"], values_floats = [%s], default_float = %s>(city) }"""
    model = with_ml(text % ("1.0, 2.0", "0.0"))
    assert opdiff.check(model, targets="onnxruntime")[0].verdict == "pass"
    assert ops(opdiff.check(model, against=with_ml(text % wrong), targets="onnxruntime")[0]) == [
        "LabelEncoder"
    ]


def test_without_a_valid_input_it_says_which_flag_to_give(onnx_from):
    model = onnx_from(
        "g (float[n] x, int64[2] shape) => (float[a,b] y) { r = Reshape(x, shape) y = MatMul(r, w) }",
        w=np.ones((1013, 2), "f"),
    )
    (result,) = opdiff.check(model, targets="onnxruntime")
    assert result.verdict == "invalid"
    assert "--dim n=16" in result.message and "--inputs inputs.npz with the arrays x, shape" in result.message


NOISY = "g (float[64,8] x) => (float[64,8] y) { m = MatMul(x, w) n = %s(m) a = Add(m, n) y = %s(a) }"


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        (("RandomNormalLike<scale = 2.0>", "Tanh"), "RandomNormalLike"),
        (("RandomUniformLike", "Tanh"), "RandomNormalLike"),
        (("RandomNormalLike", "Softsign"), "Tanh"),
    ],
)
def test_random_operators_are_judged_by_their_draws_and_the_rest_exactly(pair, wrong, named):
    assert named in ops(pair(NOISY, ("RandomNormalLike", "Tanh"), wrong, w=W))
