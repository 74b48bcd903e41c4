"""Random numbers, of which only the shape, the dtype and the range can be checked."""

from typing import Any

from opdiff.catalog.tf.common import Sizes, apply, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid


@tensorflow_suite(grid(op=["RandomUniform", "RandomStandardNormal"], shape=[(4, 9), (2, 0)]))
def random(case: TensorFlowCase, op: str, shape: Sizes) -> Any:
    return apply(op, case.input("shape", None, "int32", shape), tf.float32, seed=1, seed2=2)


@tensorflow_suite(grid(dtype=["int64", "int32"]), ops=["Multinomial"])
def multinomial(case: TensorFlowCase, dtype: str) -> Any:
    return apply("Multinomial", case.input("logits", (2, 5)), 7, seed=1, seed2=2, output_dtype=dtype)
