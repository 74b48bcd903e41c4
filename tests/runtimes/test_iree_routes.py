"""The ways into IREE from TFLite, and from TensorFlow operators that its own pipeline lacks."""

import numpy as np
import pytest

import opdiff
from opdiff.converters.stablehlo import StableHlo
from opdiff.converters.tflite import TFLiteConverter
from opdiff.core.errors import ToolError, Unsupported
from opdiff.core.plugins import IN_PACK
from opdiff.formats.tensorflow import graphdef
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

BY_XLA = "lowered to StableHLO by XLA's bridge"


def traced(function):
    specs = [tf.TensorSpec((2, 8), name=name) for name in "yx"]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def beyond_the_pipeline(y, x):
    return tf.raw_ops.Snapshot(input=x - y)


def test_a_tflite_model_reaches_iree_through_tosa_with_its_tensors_in_order(tmp_path):
    graph = graphdef.from_function(traced(lambda y, x: (x - y, tf.abs(y) * x)))
    path = tmp_path / "model.tflite"
    path.write_bytes(TFLiteConverter().convert(graph, {}, ()).read())
    y, x = np.random.default_rng(0).uniform(-1, 1, (2, 2, 8)).astype(np.float32)
    for expected, verdict in (([x - y, abs(y) * x], "pass"), ([y - x, abs(y) * x], "mismatch")):
        (result,) = opdiff.check(path, inputs={"y": y, "x": x}, expected=expected, targets="iree")
        assert result.verdict == verdict, result.message


def test_an_operator_that_the_pipeline_lacks_passes_by_xla_with_a_note():
    (result,) = opdiff.check(traced(beyond_the_pipeline), targets="iree")
    assert result.verdict == "pass" and BY_XLA in result.notes


def test_xla_lowers_neither_a_pack_nor_what_the_pipeline_can():
    with pytest.raises((ToolError, Unsupported)):
        StableHlo().convert(graphdef.from_function(traced(beyond_the_pipeline)), {IN_PACK: ""}, ())
    assert StableHlo().convert(graphdef.from_function(traced(lambda y, x: x - y)), {}, ()).notes == ()
