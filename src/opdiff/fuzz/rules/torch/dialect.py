"""PyTorch, through `torch` and `torch.nn.functional`."""

from typing import Any

from opdiff.core.tensors import Array
from opdiff.formats.names import Format
from opdiff.formats.torch.values import settle, to_array, to_tensor
from opdiff.fuzz.dialect import Dialect, table
from opdiff.fuzz.rules.torch import elementwise, layers, movement

_COMMON = """add sub mul div relu sigmoid tanh clamp gelu exp sqrt neg to softmax sum mean matmul linear
conv2d batch_norm layer_norm max_pool2d avg_pool2d pad reshape permute cat slice"""
_QUANTIZABLE = (
    "add mul relu hardtanh linear conv1d conv2d max_pool2d adaptive_avg_pool2d cat permute reshape mean"
)
_FOLLOWERS = """
conv1d conv2d conv_transpose2d: batch_norm add mul relu clamp hardtanh max_pool2d softmax mean cat
matmul linear mm addmm bmm: add mul div relu batch_norm softmax permute reshape gelu hardtanh
batch_norm layer_norm: relu add mul linear
pad: conv1d conv2d max_pool2d avg_pool2d pad slice
permute transpose: permute matmul linear reshape softmax mean add pad cat slice conv2d max_pool2d flatten
max_pool2d avg_pool2d interpolate adaptive_avg_pool2d: reshape softmax cat slice pad permute mean prelu add
add sub mul div: add sub mul div matmul conv2d relu clamp layer_norm softmax
relu clamp maximum minimum hardtanh relu6: clamp relu maximum minimum hardtanh max_pool2d
reshape flatten squeeze unsqueeze: reshape squeeze unsqueeze permute linear expand cat
slice split cat narrow: slice cat split reshape
expand repeat: add mul where sum mean reshape matmul
to: to add mul where
exp softmax sigmoid: log sum mul
sum mean amax: sum mean sqrt rsqrt reshape sub div
lt gt eq le ge ne logical_not: logical_not where to masked_fill logical_and
"""


class Torch(Dialect):
    name = "torch"
    format = Format.TORCH
    imports = ("import torch", "import torch.nn.functional as F")
    opening_of_models = ("aten = torch.ops.aten",)
    prefix = "torch"
    dtype_form = "torch.{}"
    dtypes = {"float32": 36, "float16": 2, "float64": 1, "int32": 3, "int64": 3}  # noqa: RUF012
    dtypes |= {"int8": 1, "uint8": 1, "bool": 1}
    modes = ("int8", "dynamic-range")
    quantizable = tuple(_QUANTIZABLE.split())
    plain = "neg"
    batch = 16

    def __init__(self) -> None:
        self.rules = {**elementwise.rules, **movement.rules, **layers.rules}
        self.common, self.followers = _COMMON.split(), table(_FOLLOWERS)

    def namespace(self, opset: int) -> dict[str, Any]:
        settle()
        return super().namespace(opset)

    def tensor(self, array: Array) -> Any:
        return to_tensor(array)

    def array(self, tensor: Any) -> Array:
        return to_array(tensor)
