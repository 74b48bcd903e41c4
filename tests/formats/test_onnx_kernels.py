"""Our kernels against ONNX Runtime on seeded draws, and on cases worked out from their definitions."""

import math
import zlib

import numpy as np
import pytest
from onnx_operator_uses import FAMILIES, Draw, Use

from opdiff.formats.onnx.reference.activations import erf

DRAWS = 40


def assert_alike(ours, theirs, use):
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine.shape, mine.dtype) == (other.shape, other.dtype), use.node
        if mine.dtype.kind == "f":
            np.testing.assert_allclose(
                mine, other, 1e-4, 2e-5 * max(1, abs(other).max()), err_msg=str(use.node)
            )
        elif use.op.startswith("QLinear"):
            np.testing.assert_allclose(np.int32(mine), other, atol=1, err_msg=str(use.node))
        else:
            np.testing.assert_array_equal(mine, other, str(use.node))


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_agree_with_onnx_runtime(family):
    draw = Draw(zlib.crc32(family.__name__.encode()))
    for _ in range(DRAWS):
        use = family(draw)
        assert_alike(use.ours(), use.theirs(), use)


def test_same_padding_counts_the_dilation_at_any_size():
    x = Draw(0).floats(1, 1, 40_001)
    attributes = {"kernel_shape": [3], "dilations": [2], "strides": [2], "auto_pad": "SAME_LOWER"}
    padded = np.pad(x[0, 0], 2, constant_values=-np.inf)
    wanted = np.max([padded[:-4:2], padded[2:-2:2], padded[4::2]], 0)
    np.testing.assert_array_equal(Use("MaxPool", [x], attributes).ours()[0][0, 0], wanted)


def test_an_average_keeps_nan_and_infinities_to_their_windows():
    x = np.float32([[[1, np.nan, 3, 5, np.inf, 2, 4]]])
    (y,) = Use("AveragePool", [x], {"kernel_shape": [2], "pads": [1, 0]}).ours()
    np.testing.assert_array_equal(y.ravel(), [1, np.nan, np.nan, 4, np.inf, np.inf, 3])


def test_sizes_give_exact_coordinates():
    x = np.arange(14, dtype=np.float32)
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    (y,) = Use("Resize", [x, None, None, np.int64([46])], attributes).ours()
    assert y.tolist() == [at * 14 // 46 for at in range(46)]


def test_half_precision_is_summed_in_a_wider_type():
    ones = np.ones((1, 1, 4096), np.float16)
    assert Use("AveragePool", [ones], {"kernel_shape": [4096]}).ours()[0].item() == 1
    assert Use("ConvTranspose", [ones, ones]).ours()[0].max() == 4096


def test_the_batch_may_come_first_in_a_recurrent_layer():
    d = Draw(1)
    x, w, r, h = d.floats(5, 3, 2), d.floats(2, 12, 2), d.floats(2, 12, 4), d.floats(2, 3, 4)
    attributes, lengths = {"hidden_size": 4, "direction": "bidirectional"}, np.int32([5, 1, 3])
    y, last = Use("GRU", [x, w, r, None, lengths, h], attributes, outputs=("y", "h")).theirs()
    inputs = [x.swapaxes(0, 1), w, r, None, lengths, h.swapaxes(0, 1)]
    use = Use("GRU", inputs, {**attributes, "layout": 1}, outputs=("y", "h"))
    assert_alike(use.ours(), [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)], use)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_right_to_the_last_places(dtype):
    x = np.concatenate([np.linspace(-7, 7, 20_001), np.geomspace(1e-30, 1, 999), [np.inf, np.nan]]).astype(
        dtype
    )
    np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], 2 * np.finfo(dtype).eps)
