import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opdiff
from opdiff import grid, pairwise
from opdiff.core.tensors import as_dtype
from opdiff.suites.values import default_draw, generator


def ids(*grids):
    return [case.info.id for case in opdiff.onnx_suite(*grids, name="s")(lambda case, **params: None).cases()]


def test_ids_are_readable_and_duplicates_are_dropped():
    first = grid(shape=[(), [2, 3], (2, 3)], dtype=[np.float32])
    assert ids(first, grid(dtype=[np.float32], shape=[(4,)]), first) == [
        "s[shape=(),dtype=float32]",
        "s[shape=(2,3),dtype=float32]",
        "s[dtype=float32,shape=(4)]",
    ]


def test_values_that_read_alike_are_both_kept():
    assert ids(grid(f=[lambda x: x, lambda x: -x])) == ["s[f=<lambda>]", "s[f=<lambda>~2]"]
    assert ids(grid(x=[1, "1", 1.0, True, object()])) == [
        "s[x=1]",
        "s[x=1~2]",
        "s[x=1.0]",
        "s[x=True]",
        "s[x=object]",
    ]


def test_products_sums_and_filters():
    combined = (grid(a=[1, 2]) + grid(a=[3])) * grid(b={"y", "x"})
    assert ids(combined.where(lambda params: params["a"] != 2)) == [
        "s[a=1,b=x]",
        "s[a=1,b=y]",
        "s[a=3,b=x]",
        "s[a=3,b=y]",
    ]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: grid(a=range(1001), b=range(1000)), "1,001,000 cases"),
        (lambda: grid(a=range(10**12)), "the limit is 1,000,000"),
        (lambda: grid(a=range(2000)) * grid(b=range(2000)), "4,000,000 cases"),
        (lambda: grid(dtype="float32"), "needs a list"),
        (lambda: grid(dtype=[]), "no values"),
    ],
)
def test_a_bad_grid_is_refused_at_once(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()


@settings(derandomize=True, max_examples=40, database=None, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=6))
def test_pairwise_covers_every_pair(sizes):
    rows = [
        list(row.values()) for row in pairwise(**{f"p{at}": range(size) for at, size in enumerate(sizes)})
    ]
    for a, b in itertools.combinations(range(len(sizes)), 2):
        assert len({(row[a], row[b]) for row in rows}) == sizes[a] * sizes[b]


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 50)])
@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float64", "int8", "uint64", "bool", "complex64", "string"]
)
def test_every_dtype_can_be_drawn_in_every_way(name, shape):
    dtype = as_dtype(name)
    for draw in (default_draw(dtype), opdiff.ascending(), opdiff.permutation()):
        array = draw(generator("a"), shape, dtype)
        assert (array.dtype, array.shape) == (dtype, shape)
        assert np.array_equal(array, draw(generator("a"), shape, dtype))
        assert array.size < 2 or len(set(array.flat)) > 1


def test_uniform_integers_reach_both_ends_of_what_the_dtype_holds():
    drawn = opdiff.uniform(-1000, 1000)(generator("a"), (5000,), as_dtype("uint8"))
    assert (drawn.min(), drawn.max()) == (0, 255)
