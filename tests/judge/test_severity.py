import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff.core.case import Call
from opdiff.core.expectation import Expectation
from opdiff.judge import special_values
from opdiff.judge.compare import judge

X = np.float32([[0.5, -1.25, 2], [3.5, -4, 7]])
N = np.int64([3, -7, 12, 40])
NAN, INF = np.nan, np.inf


def difference(want, got, *inputs):
    want = np.asarray(want)
    call = Call({f"x{at}": np.asarray(each) for at, each in enumerate(inputs)})
    return judge([call], [{"y": Expectation(want)}], [{"y": np.asarray(got, want.dtype)}]).difference


@pytest.mark.parametrize(
    ("want", "got", "inputs", "severity"),
    [
        (X, X * 1.01, [X], "wrong"),
        (X, X * 1.001, [X], "precision"),
        (X, X[None], [X], "wrong"),
        (X, np.where(X > 5, NAN, X), [X], "wrong"),
        (N * 1000, N * 1000 + 1, [N], "wrong"),
        (np.uint8([100, 1]), [228, 1], [np.uint8([200, 2])], "wrong"),
        # One huge answer excuses no other, and a right NaN makes no edge of a wrong number.
        ([1e12, 1.0, 2.0], [1e12, 1.5, 2.0], [], "wrong"),
        ([NAN, 1.0], [NAN, 2.0], [[NAN, 1.0]], "wrong"),
        ([NAN, 1.0], [0.0, 2.0], [[NAN, 1.0]], "wrong"),
        ([NAN, 1.0], [0.0, 1.0001], [[-1.0, 1.0]], "edge"),
        ([1.0, 1.0], [NAN, 1.0], [[INF, 1.0]], "edge"),
        ([0.3, 1.0], [0.9, 1.0], [[1e20, 1.0]], "edge"),
        ([2**40 + 1, 5], [1, 5], [], "edge"),
        (np.zeros((2, 0)), np.zeros((0, 2)), [np.zeros((2, 0))], "edge"),
        (np.zeros(0), np.zeros(4), [5.0], "wrong"),
    ],
)
def test_severity(want, got, inputs, severity):
    assert difference(want, got, *inputs).severity == severity


@pytest.mark.parametrize(
    ("want", "got", "form"),
    [
        (N, N + (N < 0), "off by one"),
        (X, -X, "sign flipped"),
        (X, X.clip(-2, 2), "saturated"),
        (N << 31 | 5, (N << 31 | 5).astype(np.int32), "truncated to 32 bits"),
        (np.int32([2**24 + 1, 3]), [2**24, 3], "rounded to float32"),
        (X / np.float64(3) + np.zeros(3), X / np.float32(3), "rounded to float32"),
        (X, X.T, "transposed"),
        (X[:, :2], X[:, :2].T, "transposed"),
        (X, X[:, ::-1], "reversed"),
        (X, X * 0, "all zeros"),
        (X, X * 0.75, "scaled by 0.75"),
        (X, X + 0.125, "offset by 0.125"),
        (X, X[None], "an axis too many"),
        (X > 0, X <= 0, "inverted"),
        ([NAN, 1.0], [3.0, 1.0], "NaN lost"),
        (X, np.sin(X), ""),
    ],
)
def test_form(want, got, form):
    assert difference(want, got).form == form


def test_the_gravest_output_is_the_one_on_record():
    want = {"slight": Expectation(X, np.full(X.shape, 1e-12)), "plain": Expectation(X, np.full(X.shape, 0.1))}
    found = judge([Call({})], [want], [{"slight": X * np.float32(1.0001), "plain": X + 1}])
    assert (found.difference.output, found.difference.severity) == ("plain", "wrong")


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint64", "complex64", "bool"]),
    st.data(),
)
def test_any_bits_get_a_severity_without_a_warning(dtype, data):
    size = data.draw(st.integers(1, 6)) * np.dtype(dtype).itemsize
    top = 1 if dtype == "bool" else 255
    byte = st.sampled_from([0, top]) | st.integers(0, top)
    want, got = (
        np.uint8(data.draw(st.lists(byte, min_size=size, max_size=size))).view(dtype) for _ in range(2)
    )
    found = difference(want, got, got)
    assert found is None or found.severity in ("wrong", "edge", "precision")


def test_only_special_values_are_replaced_and_keep_their_signs():
    """Otherwise a fault on small or negative numbers would vanish with them, and pass for an edge."""
    given = np.float32([-1e-9, -1e-4, 2, -INF, NAN])
    tamed = special_values.without(given, special_values.EDGES)
    assert (tamed[1:3] == given[1:3]).all()
    assert (np.sign(tamed).tolist(), special_values.kinds_in(tamed)) == ([-1, -1, 1, -1, 1], ())
