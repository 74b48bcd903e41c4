"""How the integers of a TFLite tensor stand for real numbers. Tensors and graphs are those of a `ModelT`."""

from typing import Any

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, as_dtype
from opdiff.formats.tflite.tflite_model import dtype_of, listed, schema

_BITS = {"int4": 4, "uint4": 4, "int2": 2}


def in_blocks(tensor: Any) -> bool:
    """Whether its scales and zero points are other tensors of its subgraph, named by their indices."""
    return hasattr(tensor.quantization and tensor.quantization.details, "scales")


def is_quantized(tensor: Any) -> bool:
    stored = tensor.quantization
    scaled = stored is not None and stored.scale is not None and bool(np.any(stored.scale))
    return "int" in dtype_of(tensor.type) and (scaled or in_blocks(tensor))


def parameters(parsed: Any, graph: Any, tensor: Any) -> tuple[Array, Array] | None:
    """The scale and the zero point, shaped to broadcast against the tensor."""
    if not is_quantized(tensor):
        return None
    if in_blocks(tensor):
        return _of_blocks(parsed, graph, tensor)
    stored = tensor.quantization
    scale = np.array(stored.scale, np.float32)
    zero_point = np.resize(0 if stored.zeroPoint is None else stored.zeroPoint, scale.size)
    rank = len(tensor.shape) if scale.size > 1 else 0
    shape = [scale.size if rank == 1 or axis == stored.quantizedDimension else 1 for axis in range(rank)]
    return scale.reshape(shape), zero_point.reshape(shape)


def _of_blocks(parsed: Any, graph: Any, tensor: Any) -> tuple[Array, Array]:
    details, shape = tensor.quantization.details, listed(tensor.shape)
    if not isinstance(details, schema.BlockwiseQuantizationT):
        raise Unsupported("the model has weights that are quantized along several axes")
    block = listed(details.blockShape) or [*(1 for _ in shape[1:]), details.blockSize]

    def spread(index: int) -> Array:
        counts = [-(-size // step) for size, step in zip(shape, block, strict=True)]
        values = elements(parsed, graph.tensors[index]).reshape(counts)
        return values[np.ix_(*(np.arange(size) // step for size, step in zip(shape, block, strict=True)))]

    zero_point = spread(details.zeroPoints) if details.zeroPoints >= 0 else np.zeros((), np.int64)
    return spread(details.scales).astype(np.float32), zero_point


def elements(parsed: Any, tensor: Any) -> Array:
    """Of a dense numeric constant. Those narrower than a byte fill it from its low end."""
    data, shape = np.asarray(parsed.buffers[tensor.buffer].data, np.uint8), listed(tensor.shape)
    dtype = dtype_of(tensor.type)
    if dtype not in _BITS:
        return data.view(as_dtype(dtype)).reshape(shape)
    spare = 8 - _BITS[dtype]
    raised = np.stack([data << shift for shift in range(spare, -1, -_BITS[dtype])], -1)
    values = (raised if dtype.startswith("u") else raised.view(np.int8)) >> spare
    return np.asarray(values.ravel()[: int(np.prod(shape))].reshape(shape))


def dequantized(parsed: Any, graph: Any, tensor: Any) -> Array:
    scale, zero_point = parameters(parsed, graph, tensor) or (1, 0)
    return np.asarray((elements(parsed, tensor).astype(np.float32) - zero_point) * scale, np.float32)


def dequantize_blocks(parsed: Any) -> bool:
    """Makes floats of the blockwise weights of fully connected layers, which no reference kernel takes."""
    changed = False
    for graph in parsed.subgraphs:
        layers = [
            each
            for each in graph.operators or ()
            if isinstance(each.builtinOptions, schema.FullyConnectedOptionsT)
        ]
        for tensor in filter(in_blocks, (graph.tensors[each.inputs[1]] for each in layers)):
            parsed.buffers.append(schema.BufferT(dequantized(parsed, graph, tensor).ravel().view(np.uint8)))
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
            tensor.buffer, changed = len(parsed.buffers) - 1, True
    return changed
