"""All of our kernels, by domain and name."""

from opdiff.formats.onnx.reference import (
    activations,
    attention,
    blocked,
    control_flow,
    convolution,
    corrections,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    resize,
    sampling,
    trees,
)
from opdiff.formats.onnx.reference.operation import Table

KERNELS: Table = {
    **activations.KERNELS,
    **attention.KERNELS,
    **blocked.KERNELS,
    **control_flow.KERNELS,
    **convolution.KERNELS,
    **corrections.KERNELS,
    **normalization.KERNELS,
    **pooling.KERNELS,
    **products.KERNELS,
    **quantization.KERNELS,
    **recurrent.KERNELS,
    **resize.KERNELS,
    **sampling.KERNELS,
    **trees.KERNELS,
}
