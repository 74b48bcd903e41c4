"""Where a specification allows several answers, just those are right. Where it allows one, just that is."""

import itertools

import numpy as np
import pytest
from small_models import Judged, judged, onnx_text

from opdiff.converters.tflite import TFLiteConverter
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")
f32, nan, inf = np.float32, np.nan, np.inf
MOST = np.finfo(f32).max
WEIGHTS = {"one": f32(1), "three": f32(3), "none": f32(nan), "two": np.int64([2]), "last": np.int64([-1])}
ROWS = [[1, nan, 3], [4, 5, 6]]
PAST = "AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)"
NEAR = [1, -5, -7, 0, 1.0000001]


@pytest.mark.parametrize(
    ("body", "x", "right", "wrong"),
    [
        ("y = Max(x, three)", [nan, 4], [[nan, 4], [3, 4]], [[-1e6, 4], [inf, 4], [3, nan]]),
        ("y = Min(x, three)", [nan, 4], [[nan, 3], [3, 3]], [[-inf, 3], [0, 3]]),
        ("m = Max(x, none) y = Concat<axis=0>(m, x)", [nan, 4], [[nan, 4, nan, 4]], [[-inf, 4, nan, 4]]),
        ("y = Relu(x)", [nan, nan, 4], [[0, nan, 4], [nan, 0, 4]], [[-1e6, 0, 4], [inf, 0, 4]]),
        ("y = Clip(x, one, three)", [nan, 2], [[nan, 2], [1, 2], [3, 2]], [[2, 2]]),
        ("y = Clip(x, one)", [inf, -inf], [[inf, 1], [MOST, 1]], [[-123, 1], [nan, 1], [inf, -MOST]]),
        ("y = ReduceMax(x, last)", ROWS, [[nan, 6], [3, 6]], [[1, 6], [inf, 6], [3, nan]]),
        ("y = ReduceMin(x, last)", ROWS, [[nan, 4], [1, 4]], [[3, 4], [-inf, 4]]),
        ("y = ArgMax<axis=1>(x)", ROWS, [[1, 2], [2, 2]], [[0, 2], [2, 1]]),
        ("y = ArgMin<axis=1>(x)", ROWS, [[1, 0], [0, 0]], [[2, 0]]),
        ("y, i = TopK(x, two)", [1, nan, 3, 2], [[nan, 3], [3, 2]], [[inf, 3], [3, 1]]),
        ("v, y = TopK(x, two)", [1, nan, 3, 2], [[1, 2], [2, 3]], [[0, 2]]),
        ("y = MaxPool<kernel_shape=[2], strides=[2]>(x)", [[[1, nan, 3, 4]]], [[nan, 4], [1, 4]], [[9, 4]]),
        ("y = MaxPool<kernel_shape=[1]>(x)", [[[-inf, 4]]], [[-inf, 4], [-MOST, 4]], [[0, 4], [nan, 4]]),
        (
            f"y = {PAST}",
            [[[1, 2, 3, 4, 5]]],
            [[1.5, 3.5, 5], [1.5, 3.5, 2.5]],
            [[1.5, 3.5, 4], [1.5, 1.75, 5]],
        ),
        # Downstream, each alternative has its own budget.
        ("r = Relu(x) y = Exp(r)", [nan, 0], [[nan, 1], [1.0000001, 1]], [[1.001, 1]]),
        ("r = Relu(x) y = ReduceSum(r, last)", ROWS, [[nan, 15], [4, 15]], [[5, 15], [4, nan]]),
        (
            "m = Max(x, three) t = Transpose(m) y = Add(m, t)",
            [[1, nan], [nan, 4]],
            [[6, nan, 6, 8]],
            [[6, 3, 6, 8]],
        ),
        (f"p = {PAST} y = ReduceSum(p)", [[[1, 2, 3, 4, 5]]], [10, 7.5], [9]),
        # An index is no distance.
        ("e = Exp(x) y = ArgMax(e)", NEAR, [0, 4], [1, 2, 3]),
        ("e = Exp(x) v, y = TopK(e, two)", NEAR, [[0, 4], [4, 0]], [[1, 2], [4, 3]]),
        ("e = Exp(x) i = ArgMax(e) c = Cast<to=1>(i) y = Mul(c, three)", NEAR, [0, 12], [6]),
        # These have one answer.
        ("v, y = TopK(x, two)", [9, -5, -7, 0, 9], [[0, 4]], [[4, 0], [1, 2]]),
        ("v, y = TopK<largest=0>(x, two)", [1, 1, 1], [[0, 1]], [[0, 2]]),
    ],
)
def test_just_the_allowed_answers_pass(body, x, right, wrong):
    judged(body, x, **WEIGHTS).check(right, wrong)


def test_a_mismatch_names_the_alternatives():
    assert (
        "expected nan or 3.0, got 7.0"
        in judged("y = Max(x, three)", [nan, 4], **WEIGHTS).judgement([7, 4]).message
    )


def test_a_stored_answer_may_be_either_alternative():
    inputs = {"x": f32([nan, 4])}
    model = onnx_text("y = Relu(x)", inputs)
    Judged(model, inputs, stored={"y": f32([0, 4])}).check([[0, 4], [nan, 4]], [[1, 4]])


def test_a_resize_to_the_same_size_resamples_or_copies():
    found = judged('y = Resize<mode="linear">(x, "", scales)', [0, 10, 40], scales=f32([1.25]))
    found.check([found.right["y"], [0, 10, 40]], [[0, 10, 35], [0, 1e6, 40]])


def test_the_mean_of_nothing_is_anything():
    body = "m = ReduceMean<keepdims=0>(x, last) y = Concat<axis=0>(m, z)"
    judged(body, np.zeros((2, 0), f32), z=f32([5]), **WEIGHTS).check([[0, nan, 5]], [[0, 0, 6]])


@pytest.mark.parametrize(("opset", "verdict"), [(21, "pass"), (28, "mismatch")])
def test_an_oversized_shift_is_specified_from_opset_28(opset, verdict):
    found = judged('y = BitShift<direction="LEFT">(x, by)', np.uint8([1, 1]), "y", opset, by=np.uint8([9, 1]))
    assert [found.verdict(got) for got in ([0, 2], [2, 2])] == ["pass", verdict]


UNSORTED = "v, i = TopK<sorted=0>(x, k)"
SCORES = [[5, 1, 9, 7], [2, 8, 4, 6]]


def test_unsorted_results_come_in_any_order_but_agree():
    found = judged(UNSORTED, SCORES, "vi", k=np.int64([3]))
    assert found.verdict([5, 9, 7, 4, 6, 8], [0, 2, 3, 2, 3, 1]) == "pass"
    assert found.verdict([9, 7, 5, 4, 6, 8], [0, 2, 3, 2, 3, 1]) == "mismatch"
    assert found.verdict([9, 9, 7, 4, 6, 8], [2, 2, 3, 2, 3, 1]) == "mismatch"
    assert found.verdict([1, 9, 7, 4, 6, 8], [1, 2, 3, 2, 3, 1]) == "mismatch"


@pytest.mark.parametrize(
    ("body", "right", "wrong"),
    [
        ("y = Neg(v)", [[-7, -9, -8, -6]], [[-9, -9, -8, -6], [-8, -9, -7, -6]]),
        ("y = Transpose(v)", [[7, 8, 9, 6]], [[8, 7, 9, 6]]),
        ("y = GatherElements<axis=1>(x, i)", [[7, 9, 8, 6]], [[5, 9, 8, 6]]),
        ("y = ReduceSum(v, last)", [[16, 14]], [[16.01, 14]]),
        ("y = Gather<axis=1>(v, last)", [[9, 6], [7, 8]], [[8, 6]]),
        ("y = ReduceSum(v, first)", [[17, 13], [15, 15], [13, 17]], [[17, 100]]),
    ],
)
def test_an_open_order_carries_downstream(body, right, wrong):
    judged(f"{UNSORTED} {body}", SCORES, k=np.int64([2]), first=np.int64([0]), **WEIGHTS).check(right, wrong)


def test_a_near_tie_lets_another_element_into_an_unsorted_result():
    found = judged("e = Exp(x) v, y = TopK<sorted=0>(e, k)", [1, 5, 4, 0, 1.0000001], k=np.int64([3]))
    found.check([*itertools.permutations([0, 1, 2]), [1, 2, 4]], [[1, 2, 3], [0, 1, 4]])


def test_an_exact_tie_in_a_coordinate_has_one_answer():
    body = 'y = GridSample<mode="nearest", align_corners=1>(x, at)'
    image = np.arange(10, 70, 10, dtype=f32).reshape(1, 1, 6, 1)
    at = f32([0.3, -0.75, 0.3, 0.25]).reshape(1, 2, 1, 2)
    judged(body, image[:, :, :5], at=at).check([[10, 30]], [[20, 40], [10, 40]])
    # With six pixels, -0.8 is halfway only but for its rounding.
    at = f32([0, -0.8, 0, 1]).reshape(1, 2, 1, 2)
    judged(body, image, at=at).check([[10, 60], [20, 60]], [[10, 50]])


def test_a_region_of_a_whole_size_has_one_number_of_samples():
    image = np.square(np.arange(64, dtype=f32)).reshape(1, 1, 8, 8)
    found = judged("y = RoiAlign(x, box, which)", image, box=f32([[1, 1, 3, 3]]), which=np.int64([0]))
    found.check([found.right["y"]], [found.right["y"] * 1.001])


def in_tensorflow(function, x, *, lite=False):
    with tf.Graph().as_default() as graph:
        given = tf.compat.v1.placeholder(tf.float32, np.shape(x), "x")
        y = function(given)
    model = graphdef.from_graph(graph.as_graph_def(), {"x": given}, {"y": y})
    return Judged(TFLiteConverter().convert(model, {}, []) if lite else model, {"x": f32(x)})


@pytest.mark.parametrize("lite", [False, True])
def test_tensorflow_and_tflite(lite):
    in_tensorflow(lambda x: tf.minimum(x, 3), [nan, 1], lite=lite).check([[nan, 1], [3, 1]], [[-1e6, 1]])
    in_tensorflow(lambda x: tf.math.top_k(x, 2)[1], [9, 1, 9], lite=lite).check([[0, 2]], [[2, 0]])
    in_tensorflow(lambda x: tf.argmin(x, 1), ROWS, lite=lite).check([[1, 0], [0, 0]], [[2, 0]])
    in_tensorflow(lambda x: tf.nn.relu(x + 1), [nan, 1], lite=lite).check([[nan, 2], [0, 2]], [[5, 2]])
    largest = in_tensorflow(lambda x: tf.reduce_max(x, 1), ROWS, lite=lite)
    assert [largest.verdict(got) for got in ([nan, 6], [3, 6])] == ["pass", "pass" if lite else "mismatch"]


def test_tensorflow_s_unsorted_results():
    found = in_tensorflow(lambda x: tf.math.top_k(x * 1.1, 3, sorted=False)[0], [5, 1, 9, 7])
    found.check([*itertools.permutations([5.5, 9.9, 7.7])], [[5.5, 9.9, 7.8], [9.9, 9.9, 7.7]])


def test_nan_through_a_hard_sigmoid_is_as_open_as_through_its_definition():
    judged("y = HardSigmoid(x)", [0, np.nan]).check([[0.5, np.nan], [0.5, 0], [0.5, 1]], [[0.5, 0.5]])


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_pool_may_give_the_index_of_any_element_that_contends_and_no_other(dilation):
    x = np.repeat(np.float32([[[2, -5, 2.000002, 2.000001]]]), dilation, 2)[..., : 3 * dilation + 1]
    found = judged(f"t = Tanh(x) v, y = MaxPool<kernel_shape = [4], dilations = [{dilation}]>(t)", x)
    found.check([0, 2 * dilation, 3 * dilation], [dilation])
