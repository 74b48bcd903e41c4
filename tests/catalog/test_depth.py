import math
import operator

import ml_dtypes
import numpy as np
import pytest

from opdiff.catalog import depth
from opdiff.catalog.onnx.schemas import FLOATS, INTEGERS
from opdiff.core.tensors import as_dtype
from opdiff.formats.onnx.builder import OnnxCase


def drawn(name, dtype, shape=(5, 7)):
    return depth.draw(name)(np.random.default_rng(0), shape, as_dtype(dtype))


@pytest.mark.parametrize(
    ("name", "dtype", "claim"),
    [
        ("zeros", "float32", lambda x: set(np.signbit(x[x == 0])) == {True, False}),
        ("nan", "float16", lambda x: np.isnan(x).any() and np.isfinite(x).any() and not np.isinf(x).any()),
        ("infinite", "float32", lambda x: x.min() == -np.inf and x.max() == np.inf),
        (
            "huge",
            "float32",
            lambda x: np.isfinite(x).all() and float(x.max()) ** 2 > 3.5e38 and x.min() < -88,
        ),
        ("huge", "float16", lambda x: np.isfinite(x).all() and x.max() > 256),
        ("tiny", "float32", lambda x: ((1 + x == 1) & (x != 0)).any()),
        ("halves", "float32", lambda x: {0.5, 1.5, -2.5, 2**23 + 1, 0.5 - 2**-25} <= set(x.tolist()[0])),
        ("ties", "float32", lambda x: (x == x.max()).sum() > 1 and x.min() < x.max()),
        ("negative", "int8", lambda x: x.max() < 0),
        ("top_bit", "uint8", lambda x: (x.view("int8") < 0).any() and (x.view("int8") > 0).any()),
        ("top_bit", "uint64", lambda x: (x.view("int64") < 0).any()),
        ("beyond_24", "int32", lambda x: (x.astype("float32").astype("int32") != x).any()),
        ("beyond_32", "int64", lambda x: (x.astype("int32") != x).any() and abs(x).max() < 2**53),
        ("beyond_53", "int64", lambda x: (x.astype("float64").astype("int64") != x).any()),
        ("extremes", "int16", lambda x: (x.min(), x.max()) == (-32768, 32767)),
        ("all_neg_inf", "float32", lambda x: (x == -np.inf).all()),
    ],
)
def test_values_are_what_their_name_claims(name, dtype, claim):
    assert claim(drawn(name, dtype, (1, 35)))


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_each_draw_has_the_shape_and_dtype_asked_for(dtype):
    for name in depth.VALUES[1:]:
        if depth.fits(name, dtype):
            for shape in [(), (2, 0), (5, 7)]:
                values = drawn(name, dtype, shape)
                assert (values.shape, values.dtype) == (shape, as_dtype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_special_value_is_subnormal(dtype):
    values = np.concatenate([depth.special(name, dtype) for name in depth.VALUES]).astype("float64")
    assert np.nanmin(np.abs(values[values != 0])) == float(ml_dtypes.finfo(as_dtype(dtype)).tiny)


def test_a_dtype_without_such_values_is_left_out_or_refused():
    assert [each["dtype"] for each in depth.values_grid(["int8", "uint8", "float32"], ["top_bit"])] == [
        "uint8"
    ]
    with pytest.raises(ValueError, match="int32 has no beyond_32 values"):
        drawn("beyond_32", "int32")
    with pytest.raises(ValueError, match="no values named 'large'"):
        depth.fits("large", "int32")


def test_pairs_leave_out_only_what_is_open():
    def pairs(exact):
        return set(zip(*(each.tolist() for each in depth.pairs("extremes", "int32", exact)), strict=True))

    everything, lowest = pairs(None), -(2**31)
    by_zero = {(a, b) for a, b in everything if b == 0}
    assert everything - pairs(operator.mod) == by_zero
    assert everything - pairs(operator.floordiv) == by_zero | {(lowest, -1)}
    assert all(lowest <= math.prod(pair) < -lowest for pair in pairs(operator.mul))


@pytest.mark.parametrize("broadcast", depth.BROADCASTS)
def test_operands_broadcast_in_every_call(broadcast):
    case = OnnxCase("case", 21)
    program = case.finish(case.op.Add(*depth.operands(case, broadcast)))
    shapes = [np.broadcast(*call.inputs.values()).shape for call in program.calls]
    assert (len(set(shapes)) > 1) == broadcast.startswith("dynamic")


@pytest.mark.parametrize(("constant", "fed"), [("none", "ab"), ("left", "b"), ("right", "a"), ("both", "")])
def test_constant_operands_are_not_fed(constant, fed):
    case = OnnxCase("case", 21)
    program = case.finish(case.op.Add(*depth.operands(case, "row", constant=constant)))
    assert list(program.calls[0].inputs) == list(fed)
