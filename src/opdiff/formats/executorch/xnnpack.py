"""What an XNNPACK delegate computes, in PyTorch's operators. It imports PyTorch.

Its images have their channels last. A quantized value is held as integers, and each operator dequantizes
what it reads and quantizes what it gives, which is the form that the delegate was made from.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from opdiff.core.errors import Unsupported
from opdiff.formats.executorch import pte

_NONE = 2**32 - 1
_TYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    **dict.fromkeys(("qint8", "qcint8", "qdint8", "qpint8"), torch.int8),
    "quint8": torch.uint8,
    **dict.fromkeys(("qint32", "qcint32", "int32"), torch.int32),
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Subtract": torch.sub,
    "Multiply": torch.mul,
    "Div": torch.div,
    "Minimum": torch.minimum,
    "Maximum": torch.maximum,
    "BatchMatrixMultiply": torch.matmul,
    "Abs": torch.abs,
    "Negate": torch.neg,
    "Floor": torch.floor,
    "Ceiling": torch.ceil,
    "Square": torch.square,
    "SquareRoot": torch.sqrt,
    "ReciprocalSquareRoot": torch.rsqrt,
    "Exp": torch.exp,
    "Log": torch.log,
    "Sin": torch.sin,
    "Cos": torch.cos,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Gelu": functional.gelu,
    "Hardswish": functional.hardswish,
    **dict.fromkeys(("Clamp", "Convert", "Copy"), lambda x: x),
    "Softmax": lambda x: x.softmax(-1),
    "PReLU": lambda x, slope: torch.where(x < 0, x * slope, x),
}
_ON_IMAGES = (
    "Conv2d",
    "DepthwiseConv2d",
    "ConvTranspose2d",
    "MaxPooling2d",
    "AvgPooling2d",
    "GlobalAvgPooling2d",
    "StaticResizeBilinear2D",
)
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
# From xnnpack.h.
_TRANSPOSE_WEIGHTS, _ALIGN_CORNERS, _KEEP_DIMS = 0x1, 0x8, 0x40
quantized: Any = torch.ops.quantized_decomposed


class Delegate:
    def __init__(self, data: bytes, named: Any) -> None:
        self._graph, self._trailing = pte.xnnpack_graph(data)
        self._named = named
        self._described: dict[int, Mapping[str, Any]] = {}
        for each in (value["xvalue_union"] for value in self._graph["xvalues"]):
            tensor = each.get("tensor_value", each)
            self._described[tensor["id_out"]] = {**tensor, **each}
        self._inputs, self._outputs = (
            sorted(set(self._graph.get(key, ())), key=lambda at: self._described[at]["external_id"])
            for key in ("input_ids", "output_ids")
        )
        self.inputs = len(self._inputs)
        self._constants = {
            at: self._constant(each) for at, each in self._described.items() if each["constant_buffer_idx"]
        }
        self._scales = {at: self._channel_scales(each) for at, each in self._described.items()}
        for node in self._graph["xnodes"]:
            self._lay_out_weights(node["xnode_union_type"].removeprefix("XNN"), node["xnode_union"])
        self._zeros = {
            at: torch.zeros_like(each).long() for at, each in self._scales.items() if each is not None
        }

    def _bytes(self, index: int) -> bytearray:
        entry = self._graph["constant_data"][index]
        if key := entry.get("named_key"):
            if not self._named or key not in self._named.pte_data:
                raise Unsupported("the delegate's weights lie in another file")
            return bytearray(self._named.buffers[self._named.pte_data[key].buffer_index])
        return bytearray(self._trailing[entry["offset"] : entry["offset"] + entry["size"]])

    def _constant(self, described: Mapping[str, Any]) -> Any:
        sizes, data = described.get("dims", []), self._bytes(described["constant_buffer_idx"])
        return torch.frombuffer(data, dtype=_dtype(described), count=math.prod(sizes)).reshape(sizes)

    def _channel_scales(self, described: Mapping[str, Any]) -> Any:
        if described.get("quant_params_type") != "PerChannelQuant":
            return None
        own = described["quant_params"]
        if own.get("scale"):
            return torch.tensor(own["scale"])
        return torch.frombuffer(
            self._bytes(own["scale_buffer_idx"]), dtype=torch.float32, count=own["num_scales"]
        )

    def _lay_out_weights(self, op: str, node: Mapping[str, Any]) -> None:
        """As PyTorch has them, with the output channels first. A quantized bias becomes a float."""
        weights, bias = node.get("filter_id"), node.get("bias_id")
        if weights in self._constants and "Conv" in op:
            order = (3, 0, 1, 2) if op == "DepthwiseConv2d" else _CHANNELS_FIRST
            self._constants[-1 - weights] = self._constants[weights].permute(order).contiguous()
            self._described[-1 - weights], self._scales[-1 - weights] = (
                self._described[weights],
                self._scales[weights],
            )
        if bias in self._constants and not self._constants[bias].is_floating_point():
            scale = (
                self._scales[bias]
                if self._scales[bias] is not None
                else self._described[bias]["quant_params"]["scale"]
            )
            self._constants[bias] = self._constants[bias].float() * scale

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        values = {**self._constants, **dict(zip(self._inputs, inputs, strict=True))}
        # The scale and zero point of each value that is quantized as it arrives.
        found: dict[int, tuple[Any, Any]] = {}
        for each in self._graph["xnodes"]:
            op, node = each["xnode_union_type"].removeprefix("XNN"), each["xnode_union"]
            values[node["output_id"]] = self._node(op, node, each.get("output_min_max"), values, found)
        return [values[at] for at in self._outputs]

    def _node(
        self, op: str, node: Mapping[str, Any], bounds: Any, values: Mapping[int, Any], found: Any
    ) -> Any:
        ids = [
            at for key, at in node.items() if key.startswith("input") and key.endswith("_id") and at != _NONE
        ]
        ids = ids[: int(op[-1])] if op.startswith("Concatenate") else ids
        if op in ("StaticTranspose", "StaticReshape", "StaticSlice"):
            found.update({node["output_id"]: found[ids[0]]} if ids[0] in found else {})
            return _moved(op, node, values[ids[0]])
        order = _CHANNELS_FIRST if op in _ON_IMAGES else None
        operands = [self._real(at, values[at].permute(order) if order else values[at], found) for at in ids]
        if "filter_id" in node:
            weights = -1 - node["filter_id"] if "Conv" in op else node["filter_id"]
            if weights not in values:
                raise Unsupported("the delegate computes a convolution's weights")
            operands += [self._real(weights, values[weights], found), values.get(node["bias_id"])]
        result = _computed(op, node, operands)
        low, high = (bounds["output_min"], bounds["output_max"]) if bounds else (-math.inf, math.inf)
        if (low, high) != (-math.inf, math.inf):
            result = result.relu() if (low, high) == (0, math.inf) else functional.hardtanh(result, low, high)
        result = self._stored(node["output_id"], result, found)
        return result.permute(_CHANNELS_LAST) if order and result.ndim == len(order) else result

    def _real(self, at: int, value: Any, found: Any) -> Any:
        if value.is_floating_point():
            return value
        own, limits = self._described[at].get("quant_params", {}), torch.iinfo(value.dtype)
        levels = limits.min, limits.max, value.dtype
        if at in found:
            return quantized.dequantize_per_tensor.tensor(value, *found[at], *levels)
        if self._scales[at] is not None:
            return quantized.dequantize_per_channel(
                value, self._scales[at], self._zeros[at], 0 if at < 0 else own["channel_dim"], *levels
            )
        return quantized.dequantize_per_tensor.default(value, own["scale"], own["zero_point"], *levels)

    def _stored(self, at: int, value: Any, found: Any) -> Any:
        described = self._described[at]
        if (dtype := _dtype(described)).is_floating_point:
            return value.to(dtype)
        own, levels = described["quant_params"], (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if "zero_point" in own:
            return quantized.quantize_per_tensor.default(
                value, own["scale"], own["zero_point"], *levels, dtype
            )
        found[at] = quantized.choose_qparams.tensor(value, *levels, 2**-12, dtype)
        return quantized.quantize_per_tensor.tensor(value, *found[at], *levels, dtype)


def _dtype(described: Mapping[str, Any]) -> Any:
    if (name := described["datatype"].removeprefix("xnn_datatype_")) not in _TYPES:
        raise Unsupported(f"the delegate holds tensors of XNNPACK's type {name}")
    return _TYPES[name]


def _moved(op: str, node: Mapping[str, Any], x: Any) -> Any:
    if op == "StaticTranspose":
        return x.permute(node["perm"])
    if op == "StaticReshape":
        return x.reshape([size or -1 for size in node["new_shape"]])
    return x[
        tuple(
            slice(at, at + size) if size else slice(None)
            for at, size in zip(node["offsets"], node["sizes"], strict=True)
        )
    ]


def _computed(op: str, node: Mapping[str, Any], operands: Sequence[Any]) -> Any:
    x = operands[0]
    if op in _ELEMENTWISE:
        return _ELEMENTWISE[op](*operands)
    if op.startswith("Concatenate"):
        return torch.cat(list(operands), node["axis"])
    if "padding_top" in node and op in _ON_IMAGES:
        return _windowed(op, node, operands)
    match op:
        case "FullyConnected":
            weights = operands[1].T if node["flags"] & _TRANSPOSE_WEIGHTS else operands[1]
            return functional.linear(
                x, weights.to(x.dtype), None if operands[2] is None else operands[2].to(x.dtype)
            )
        case "LeakyReLU":
            return functional.leaky_relu(x, node["negative_slope"])
        case "ELU":
            return functional.elu(x, node["alpha"])
        case "GlobalAvgPooling2d":
            return x.mean((2, 3), keepdim=bool(node["flags"] & _KEEP_DIMS))
        case "StaticResizeBilinear2D":
            size, corners = (node["new_height"], node["new_width"]), bool(node["flags"] & _ALIGN_CORNERS)
            return functional.interpolate(x, size, mode="bilinear", align_corners=corners)
        case "StaticConstantPad":
            pairs = list(zip(node["pre_paddings"], node["post_paddings"], strict=True))[::-1]
            return functional.pad(x, [each for pair in pairs for each in pair], value=node["padding_value"])
    raise Unsupported(f"XNNPACK's {op} has no counterpart here")


def _windowed(op: str, node: Mapping[str, Any], operands: Sequence[Any]) -> Any:
    def pair(stem: str) -> tuple[int, int]:
        return node[f"{stem}_height"], node[f"{stem}_width"]

    x, (top, right, bottom, left) = (
        operands[0],
        (node[f"padding_{each}"] for each in ("top", "right", "bottom", "left")),
    )
    if op == "AvgPooling2d":
        return functional.avg_pool2d(x, pair("pooling"), pair("stride"), (top, left), count_include_pad=False)
    if (top, left) != (bottom, right) and op != "ConvTranspose2d":
        x, top, left = (
            functional.pad(x, (left, right, top, bottom), value=-math.inf if "Max" in op else 0),
            0,
            0,
        )
    if op == "MaxPooling2d":
        return functional.max_pool2d(x, pair("pooling"), pair("stride"), (top, left), pair("dilation"))
    weights, bias, groups = (
        operands[1].to(x.dtype),
        None if operands[2] is None else operands[2].to(x.dtype),
        node["groups"],
    )
    if op != "ConvTranspose2d":
        return functional.conv2d(x, weights, bias, pair("subsampling"), (top, left), pair("dilation"), groups)
    weights = weights.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return functional.conv_transpose2d(
        x, weights, bias, pair("subsampling"), (top, left), pair("adjustment"), groups, pair("dilation")
    )
