"""What a conditional or a loop runs is judged as if its nodes stood in the graph."""

import numpy as np
import pytest
from small_models import judged

f32 = np.float32


def branching(body, condition="c", result="y"):
    return (
        f"{result} = If({condition}) <then_branch = a () => (float[] p) {{ {body} }},"
        " else_branch = b () => (float[] q) { q = Neg(x) }>"
    )


@pytest.mark.parametrize("nested", [False, True])
def test_what_cancels_in_a_branch_keeps_its_error(nested):
    body = "one = Constant<value_float = 1.0>() e = Exp(x) p = Sub(e, one)"
    body = branching(body, result="r") + " p = Identity(r)" if nested else body
    found = judged(branching(body), [1e-4, 2e-4], c=True)
    found.check([found.right["y"] + 1.2e-7], [found.right["y"] + 1e-5])


def test_what_is_open_stays_so_in_a_branch_and_after_it():
    found = judged(branching("p = Max(x, k)", result="m") + " y = Neg(m)", [1, np.nan], c=True, k=f32(4))
    found.check([[-4, np.nan], [-4, -4]], [[-4, -77]])


def test_a_branch_that_rounds_nothing_is_exact():
    x = f32([1.1, 2.3])
    judged(branching("p = Exp(x)"), x, c=False).check([-x], [np.nextafter(-x, 0)])


def test_two_branches_may_use_one_name():
    first, second = (f"t = {op}(x) p = Identity(t)" for op in ("Abs", "Neg"))
    body = f"{branching(first, result='u')} {branching(second, result='v')} y = Concat<axis=0>(u, v)"
    judged(body, [2], c=True).check([[2, -2]], [[2, 2]])


def test_a_condition_that_rounding_decides_allows_either_branch():
    body = "e = Exp(x) c = Greater(e, k) " + branching("n = Neg(x) p = Mul(n, m)")
    judged(body, [1], k=np.exp(f32(1)), m=f32(1.01)).check([[-1], [-1.01]], [[-2]])


def looping(body, condition='""', again="d = Identity(c)"):
    return (
        f"y = Loop(n, {condition}, x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w)"
        f" {{ {body} {again} }}>"
    )


def test_a_function_in_a_loop_has_its_own_rule():
    found = judged(looping("s = Sub(v, k) w = Sigmoid(s)"), [0.3], n=2, k=f32(12))
    found.check([found.right["y"] + 1e-7], [found.right["y"] + 4e-6])


def test_what_is_open_stays_so_in_a_loop():
    judged(looping("w = Relu(v)"), [1, np.nan], n=3).check([[1, np.nan], [1, 0]], [[1, 5]])


def test_the_bound_of_a_loop_that_converges_does_not_grow():
    body = "r = Sub(one, v) p = Mul(v, r) w = Mul(p, k)"
    found = judged(looping(body), [0.2, 0.7], n=60, k=f32(2.5), one=f32(1))
    found.check([found.right["y"] * (1 + 1e-6)], [found.right["y"] * (1 + 1e-4)])


def test_a_loop_ends_where_its_condition_says():
    text = looping("w = Add(v, x)", "go", "d = Less(w, k)")
    judged(text, [1], n=9, go=True, k=f32(3.5)).check([[4]], [[3], [5]])


@pytest.mark.parametrize("opset", [11, 21])
def test_a_scan_keeps_each_error_with_its_element(opset):
    text = """y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], body = b (float[] e) => (float[] o) { o = Exp(e) }>"""
    found = judged(text, f32([[-20, 0, 9], [1, 2, 3]]), opset=opset)
    found.check([found.right["y"] * (1 + 5e-7)], [found.right["y"] * [1, 1, 1.0001]])
