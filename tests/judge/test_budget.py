"""What the budget allows and refuses, on small real graphs."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import parser

from opdiff import OnnxCase
from opdiff.core.case import Call
from opdiff.core.model_format import open_graph
from opdiff.engine.expect import expectations
from opdiff.formats.onnx import onnx_model
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy
from opdiff.judge.compare import judge

tf = lazy("tensorflow")
f32 = np.float32
NORMAL = np.random.default_rng(0).standard_normal((32, 32)).astype(f32)


class Budget:
    """Of a model with one output."""

    def __init__(self, model, inputs, precision=None, stored=None):
        self.calls = [Call(inputs)]
        ((self.name, computed),) = open_graph(model).run(inputs).items()
        self.value = computed if stored is None else stored
        self.expected = expectations(model, self.calls, [{self.name: self.value}], precision, None)
        self.allowed, self.rule = self.expected[0][self.name].allowed, self.expected[0][self.name].rule

    def verdict(self, got):
        return judge(
            self.calls, self.expected, [{self.name: np.asarray(got).astype(self.value.dtype)}]
        ).verdict


def onnx_budget(function, *values, **options):
    case = OnnxCase("test", 21)
    names = [case.input(f"x{index}", values=np.asarray(value)) for index, value in enumerate(values)]
    program = case.finish(function(case.op, *names))
    return Budget(program.model, program.calls[0].inputs, **options)


def tensorflow_model(function, value):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(value.dtype, value.shape, "x")
        y = function(x)
    return graphdef.from_graph(graph.as_graph_def(), {"x": x}, {"y": y})


@pytest.mark.parametrize("op", ["Transpose", "Relu", "Abs", "Neg", "Floor", "Sign", "ReduceMax", "Round"])
def test_exact_operators_get_no_budget(op):
    budget = onnx_budget(lambda ops, x: getattr(ops, op)(x), NORMAL)
    assert (budget.rule, budget.allowed) == ("exact", None)


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.integers(-40, 40))
def test_the_budget_scales_with_the_inputs(exponent):
    def function(ops, x):
        return ops.Relu(ops.Sub(ops.MatMul(x, NORMAL), x))

    scale = f32(2.0**exponent)
    np.testing.assert_allclose(
        onnx_budget(function, NORMAL * scale).allowed / scale,
        onnx_budget(function, NORMAL).allowed,
        1e-3,
        1e-20,
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, f32, np.float64])
def test_each_type_gets_a_few_ulps_and_small_elements_do_not_hide(dtype):
    budget = onnx_budget(lambda ops, x: ops.Mul(x, x), np.array([100.5, 0.0301], dtype))
    value, ulp = budget.value.astype(float), float(ml_dtypes.finfo(dtype).eps)
    assert budget.verdict(value * (1 + ulp)) == "pass"
    assert budget.verdict(value * [1, 1 + 40 * ulp]) == "mismatch"


def test_a_floor_may_go_either_way_only_where_the_budget_reaches():
    budget = onnx_budget(lambda ops, x: ops.Floor(ops.Div(x, f32(0.1))), f32([0.7, 0.75]))
    assert [budget.verdict(got) for got in ([6, 7], [7, 7], [7, 6])] == ["pass", "pass", "mismatch"]


def test_exact_ties_stay_exact_through_exact_arithmetic():
    budget = onnx_budget(
        lambda ops, x: ops.QuantizeLinear(ops.Mul(x, f32(3)), f32(1), np.int8(1)), f32([0.5, 1.5])
    )
    assert (budget.value.tolist(), budget.allowed) == ([3, 5], None)


def test_a_contested_argmax_carries_into_what_it_selects():
    def function(ops, x):
        return ops.Gather(f32([10, 20, 30]), ops.ArgMax(ops.Exp(x), axis=1, keepdims=0))

    budget = onnx_budget(function, f32([[1, 0, 1.0000001], [1, 0, 1.001]]))
    assert [budget.verdict(got) for got in ([10, 30], [30, 30], [30, 10])] == ["pass", "pass", "mismatch"]


def test_equality_is_open_only_where_the_bounds_overlap():
    budget = onnx_budget(lambda ops, x, y: ops.Equal(ops.Sqrt(x), y), f32([2, 2]), f32([1.4142137, 1.415]))
    assert budget.allowed.tolist() == [1, 0]


def test_moving_an_input_invents_no_nan_at_the_edge_of_a_domain():
    for function, x in [
        (lambda ops, x: ops.Acos(x), f32([1, -1, 1.0000001])),
        (lambda ops, x: ops.Pow(x, f32(3)), f32([-2, 0, 3])),
        (lambda ops, x: ops.Sqrt(ops.Mul(x, x)), f32([0, 2, 3])),
    ]:
        budget = onnx_budget(function, x)
        assert budget.allowed.max() < 0.01
        assert budget.verdict([np.nan, *budget.value[1:]]) == "mismatch"


def test_a_mask_made_of_the_lowest_float_does_not_widen_the_budget():
    def function(ops, x, mask):
        return ops.Softmax(ops.Add(x, ops.Mul(ops.Sub(f32(1), mask), np.finfo(f32).min)))

    assert onnx_budget(function, NORMAL, np.tri(32, dtype=f32)).allowed.max() < 1e-4


def test_subnormals_may_flush():
    assert onnx_budget(lambda ops, x: ops.Mul(x, f32(1e30)), f32([1e-40, 1.5])).verdict([0, 1.5e30]) == "pass"
    assert onnx_budget(lambda ops, x: ops.Mul(x, x), f32([1e-20, 1.5])).verdict([0, 2.25]) == "pass"


def test_a_narrow_type_may_be_wider_inside():
    casts = onnx_budget(lambda ops, x: ops.MatMul(ops.Cast(ops.Cast(x, to=np.float16), to=f32), x), NORMAL)
    assert casts.verdict(NORMAL @ NORMAL) == "pass"
    overflows = onnx_budget(lambda ops, x: ops.Sqrt(ops.Mul(x, x)), np.float16([300, 2.5]))
    assert [overflows.verdict(got) for got in ([300, 2.5], [np.inf, 2.5], [300, 3])] == [
        "pass",
        "pass",
        "mismatch",
    ]
    assert onnx_budget(lambda ops, x: ops.Cast(x, to=np.float16), NORMAL).rule == "exact"


def test_a_target_that_computes_in_bfloat16_gets_that_budget():
    def rounded(value):
        return value.astype(ml_dtypes.bfloat16).astype(f32)

    budget = onnx_budget(lambda ops, x: ops.MatMul(x, NORMAL.T.copy()), NORMAL * 3, precision="bfloat16")
    assert budget.rule == "budget (bfloat16)"
    assert budget.verdict(rounded(rounded(NORMAL * 3) @ rounded(NORMAL.T))) == "pass"
    assert budget.verdict(budget.value * 1.1) == "mismatch"


@pytest.mark.parametrize(
    ("function", "x", "other"),
    [
        (lambda ops, x: ops.Cast(x, to=np.int8), f32([300, 3]), [127, 3]),
        (lambda ops, x: ops.Add(x, x), np.int8([100, 3]), [127, 6]),
        (lambda ops, x: ops.Max(x, f32(1)), f32([np.nan, 3]), [1, 3]),
        (lambda ops, x: ops.ReduceProd(x, [1], keepdims=0), np.int32([[2**20] * 2, [2, 3]]), [7, 6]),
    ],
)
def test_only_unspecified_elements_may_differ(function, x, other):
    budget = onnx_budget(function, x)
    assert (budget.rule, budget.verdict(other)) == ("exact where specified", "pass")
    assert budget.verdict(np.array(other) - 1) == "mismatch"


def test_random_values_are_held_to_their_range():
    budget = onnx_budget(lambda ops, x: ops.Add(ops.RandomUniformLike(x, low=2.0, high=3.0), x), f32([0, 10]))
    verdicts = [budget.verdict(got) for got in ([2, 12.99], [2.5, 13.1], [np.nan, 12.5])]
    assert (budget.rule, verdicts) == ("range", ["pass", "mismatch", "mismatch"])


def test_an_answer_that_is_all_rounding_is_inconclusive():
    budget = onnx_budget(lambda ops, x: ops.Sin(ops.Mul(x, f32(1e12))), NORMAL)
    assert budget.verdict(budget.value) == "inconclusive"


def test_stored_values_are_the_centre_and_may_have_few_decimals():
    typed = onnx_budget(lambda ops, x: ops.Sqrt(x), f32([2, 3]), stored=f32([1.4142, 1.7321]))
    assert typed.verdict(np.sqrt([2, 3])) == "pass"
    other = onnx_budget(lambda ops, x: ops.Sqrt(x), f32([2, 3]), stored=f32([1.415, 1.7321]))
    assert other.verdict(np.sqrt([2, 3])) == "mismatch"


def test_a_loop_bound_is_not_moved():
    text = """<ir_version: 10, opset_import: ["": 21]> g (float n) => (float y) {
        zero = Constant<value = float {0}>()  yes = Constant<value = bool {1}>()
        y = Loop<body = b (int64 i, bool go, float count) => (bool again, float next) {
            one = Constant<value = float {1}>()  next = Add(count, one)
            again = Less(next, n) }>("", yes, zero) }"""
    budget = Budget(onnx_model.from_proto(parser.parse_model(text)), {"n": np.array(5, f32)})
    assert [budget.verdict(got) for got in (5, 6)] == ["pass", "mismatch"]


def test_complex_values():
    x = (NORMAL + 1j * NORMAL.T).astype(np.complex64)
    budget = Budget(tensorflow_model(lambda x: tf.matmul(tf.exp(x), x), x), {"x": x})
    precise = np.exp(x.astype(complex)) @ x
    assert [budget.verdict(got) for got in (precise, precise * (1 + 1e-4j))] == ["pass", "mismatch"]


def test_without_a_view_of_the_operators_the_rule_says_so():
    model = replace(tensorflow_model(lambda x: tf.exp(x * 9), NORMAL), stateful=True)
    calls, precise = [Call({"x": NORMAL})], np.exp(NORMAL.astype(float) * 9).astype(f32)

    def run(calls):
        return [{"y": np.exp(call.inputs["x"] * 9)} for call in calls]

    def missing(calls):
        raise ImportError

    for reference, rule in [(run, "budget (inputs only)"), (missing, "budget (precision only)")]:
        expected = expectations(model, calls, run(calls), None, reference)
        right, wrong = (judge(calls, expected, [{"y": got}]) for got in (precise, precise * f32(1.001)))
        assert (right.rule, right.verdict, wrong.verdict) == (rule, "pass", "mismatch")


def test_a_cast_that_is_left_out_keeps_the_error_before_it():
    budget = onnx_budget(lambda op, x: op.Cast(op.Cast(op.Tanh(x), to=np.float16), to=f32), NORMAL)
    assert budget.verdict(np.tanh(NORMAL) * f32(1 + 5e-7)) == "pass"


def test_a_recurrent_cell_with_small_outputs_gets_ulps_of_its_gates():
    def gru(op, x, w, r):
        return op.GRU(x, w, r, hidden_size=1)

    budget = onnx_budget(gru, f32([[[7]]]), np.ones((1, 3, 1), f32), np.ones((1, 3, 1), f32))
    assert budget.value.item() < 1e-3
    assert [budget.verdict(budget.value + each) for each in (1e-7, 1e-5)] == ["pass", "mismatch"]


def test_a_single_element_may_be_scaled_before_its_mean_is_subtracted():
    x, bias, factor = f32([[[1.7]]]), f32([0.9]), 1 / np.sqrt(f32(1e-5))
    budget = onnx_budget(lambda op, *operands: op.InstanceNormalization(*operands), x, f32([1]), bias)
    folded = x * factor + (bias - x * factor)
    assert folded != bias
    assert [budget.verdict(each) for each in (folded, folded + 1e-3)] == ["pass", "mismatch"]


@pytest.mark.parametrize("size", range(2, 12))
def test_a_dynamic_quantizer_may_go_either_way_at_an_exact_tie(size):
    x = np.resize(f32([1, -1, 0.3]), size)
    budget = onnx_budget(lambda op, x: op.DynamicQuantizeLinear(x, outputs=3)[0], x)
    assert budget.verdict(np.where(x == 1, 509 - budget.value.astype(int), budget.value)) == "pass"


def test_all_the_terms_of_a_sum_may_jump_one_way():
    budget = onnx_budget(lambda op, x: op.ReduceSum(op.Floor(op.Sqrt(x)), [1]), np.full((40, 12), 9, f32))
    assert [budget.verdict(np.full((40, 1), each)) for each in (24, 36)] == ["pass", "pass"]


def test_an_exponential_next_to_the_smallest_normal_number_may_be_flushed():
    budget = onnx_budget(lambda op, x: op.Softmax(x), f32([0, -87, -80]))
    assert [budget.verdict(budget.value * each) for each in ([1, 0, 1], [1, 1, 0])] == ["pass", "mismatch"]


def test_a_fake_quantized_zero_has_the_rounding_of_its_range():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [2], "x")
        y = tf.quantization.fake_quant_with_min_max_args(x, -2.1, 2.3)
    budget = Budget(graphdef.from_graph(graph.as_graph_def(), {"x": x}, {"y": y}), {"x": f32([0, 0])})
    assert [budget.verdict([0, each]) for each in (3e-7, 1e-4)] == ["pass", "mismatch"]
