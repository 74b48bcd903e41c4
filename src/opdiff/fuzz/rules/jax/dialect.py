"""JAX, in its default 32-bit types."""

from typing import Any

from opdiff.core.tensors import Array
from opdiff.formats.names import Format
from opdiff.frameworks import lazy
from opdiff.fuzz.dialect import Dialect, table
from opdiff.fuzz.rules.jax.operators import rules

jnp = lazy("jax.numpy")

_COMMON = """add subtract multiply divide relu sigmoid tanh maximum exp sqrt neg astype softmax sum mean
matmul conv_general_dilated reduce_window pad reshape transpose concatenate slice where"""
_FOLLOWERS = """
conv_general_dilated matmul einsum tensordot: add multiply subtract relu relu6 reshape transpose
pad: conv_general_dilated reduce_window pad slice
transpose: transpose matmul reshape sum add pad concatenate slice conv_general_dilated
add subtract multiply divide: add subtract multiply divide matmul relu maximum
relu clip maximum minimum: clip relu maximum minimum
reshape broadcast_to tile: reshape transpose add multiply sum where matmul
slice split concatenate: slice concatenate reshape
less greater equal bitwise_not: where astype bitwise_not
"""


class Jax(Dialect):
    name = "jax"
    format = Format.JAX
    imports = ("import jax", "import jax.numpy as jnp", "from jax import lax, nn")
    prefix = "jnp"
    dtype_form = '"{}"'
    dtypes = {"float32": 36, "float16": 1, "int32": 4, "int8": 1, "uint8": 1, "bool": 1}  # noqa: RUF012
    plain = "neg"
    batch = 16

    def __init__(self) -> None:
        self.rules, self.common, self.followers = rules, _COMMON.split(), table(_FOLLOWERS)

    def tensor(self, array: Array) -> Any:
        return jnp.asarray(array)
