import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.core.case import Call
from opdiff.core.expectation import Expectation, Tolerance
from opdiff.core.tensors import as_array, as_sequence
from opdiff.judge.compare import judge
from opdiff.judge.tolerance import fixed

QUICK = settings(derandomize=True, max_examples=60, deadline=None, database=None)
f32 = np.float32


def judged(want, got, allowed=None, rule="budget", inputs=None):
    allowed = None if allowed is None else np.broadcast_to(np.asarray(allowed, float), np.shape(want))
    expectation = Expectation(np.asarray(want), allowed, "exact" if allowed is None else rule)
    return judge([Call(inputs or {})], [{"y": expectation}], [{"y": np.asarray(got)}])


@pytest.mark.parametrize(
    ("want", "got", "symptom"),
    [
        (np.zeros((3, 1)), np.zeros((1, 3)), "shape"),
        (np.zeros(1), np.zeros(()), "shape"),
        (np.zeros(2, f32), np.zeros(3), "dtype"),
        (as_sequence([f32([1])]), f32([1]), "structure"),
        (as_sequence([f32([1])]), as_sequence([f32([1]), f32([1])]), "structure"),
        (as_sequence([f32([1])]), as_sequence([f32([2])]), "values"),
        (np.array(None), f32(0), "structure"),
        (as_array(["a"]), as_array(["a\0"]), "values"),
        (np.int64([2**62]), np.int64([2**62 + 1]), "values"),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 2]), "values"),
        (np.array([1], ml_dtypes.int4), np.array([2], ml_dtypes.int4), "values"),
        (f32([1, np.nan]), f32([9, 0]), "non-finite"),
        (f32([np.inf]), f32([-np.inf]), "non-finite"),
        (np.complex64([np.inf + 1j]), np.complex64([np.inf + 2j]), "non-finite"),
    ],
)
def test_each_symptom_is_a_mismatch(want, got, symptom):
    judgement = judged(want, got)
    assert (judgement.verdict, judgement.difference.symptom) == ("mismatch", symptom)
    assert 1 < judgement.budget_used < np.inf


def test_a_missing_output_is_named():
    judgement = judge([Call({})], [{"y": Expectation(f32([1]))}], [{"z": f32([1])}])
    assert judgement.message == "expected outputs ['y'], got ['z']"


def test_the_message_has_the_count_and_the_worst_element():
    want = f32([[1, 2], [3, 4]])
    judgement = judged(want, f32([[1, 2.5], [5, 4.125]]), 0.25, inputs={"x": f32([7, 8])})
    assert judgement.message == "y: 2 of 4 wrong; worst at [1, 0]: expected 3.0, got 5.0, allowed 0.25"
    assert (judgement.budget_used, judgement.rule) == (8, "budget")
    assert judgement.difference.picture == ("01", "10")


def test_operands_are_shown_for_an_elementwise_result():
    judgement = judged(
        np.int32([[-4, 3]]), np.int32([[-3, 3]]), inputs={"x": np.int32([[-7, 7]]), "d": np.int32(2)}
    )
    assert judgement.difference.elements[0].operands == {"x": "-7", "d": "2"}


def test_a_large_picture_is_folded():
    got = np.zeros((100, 1000))
    got[-1, -1] = 50
    picture = judged(np.zeros_like(got), got, 1).difference.picture
    assert picture == ("0" * 48,) * 23 + ("0" * 47 + "2",)


def test_zeros_of_either_sign_and_nans_are_equal():
    assert judged(f32([0, np.nan]), f32([-0.0, -np.nan])).verdict == "pass"


def test_only_a_value_at_the_end_of_the_range_may_overflow():
    largest = np.finfo(f32).max
    assert judged(f32([largest]), f32([np.inf]), 1e32).verdict == "pass"
    assert judged(f32([largest / 2]), f32([np.inf]), 1e32).verdict == "mismatch"
    assert judged(f32([-np.inf]), f32([-largest]), 1e32).verdict == "mismatch"


def test_a_budget_that_swallows_the_answer_is_inconclusive_but_hides_no_mismatch():
    assert "all zeros would pass too" in judged(f32([1, 2]), f32([1, 2]), 3).message
    assert judged(f32([1, 2]), f32([1, 2]), 3).verdict == "inconclusive"
    assert judged(f32([1, 2]), f32([1, 9]), 3).verdict == "mismatch"
    assert judged(f32([1, 4]), f32([1, 4]), 3).verdict == "pass"
    assert judged(f32([0, 0]), f32([0, 0]), 3).verdict == "pass"


def test_a_fixed_tolerance_is_the_users_choice_and_leaves_integers_exact():
    expected = [fixed({"x": f32([1]), "n": np.int32([1])}, Tolerance(atol=5), "atol=5")]
    loose = judge([Call({})], expected, [{"x": f32([3]), "n": np.int32([1])}])
    assert (loose.verdict, loose.rule, loose.budget_used) == ("pass", "atol=5", pytest.approx(0.4))
    assert judge([Call({})], expected, [{"x": f32([1]), "n": np.int32([2])}]).verdict == "mismatch"


@QUICK
@given(
    arrays.arrays(arrays.floating_dtypes(endianness="="), arrays.array_shapes(min_dims=0, max_side=3)),
    st.data(),
)
def test_a_fixed_tolerance_agrees_with_numpy(want, data):
    got = data.draw(arrays.arrays(want.dtype, want.shape) | st.just(want.copy()))
    verdict = judge([Call({})], [fixed({"y": want}, Tolerance(0, 0.5), "fixed")], [{"y": got}]).verdict
    with np.errstate(all="ignore"):
        close = np.allclose(got.astype(float), want.astype(float), 0, 0.5, equal_nan=True)
    assert (verdict == "pass") == close


@QUICK
@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1) | st.just(None), st.integers(0, 3))
def test_integer_distances_are_exact(want, got, allowed):
    got = want ^ 2 if got is None else got
    verdict = judged(np.int64([want]), np.int64([got]), allowed).verdict
    assert (verdict == "mismatch") == (abs(want - got) > allowed)
