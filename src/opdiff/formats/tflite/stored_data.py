"""The data in a TFLite file."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

from opdiff.core.model import Model
from opdiff.core.model_format import Datum
from opdiff.formats.names import Format
from opdiff.formats.stored_data import in_tensor, uses_in
from opdiff.formats.tflite import tflite_model

# The inputs, as "operator:position", that take a shape, axes or indices.
_SHAPES = (
    r"(RESHAPE|BROADCAST_TO|TILE|TRANSPOSE|PAD(V2)?|MIRROR_PAD|REVERSE_V2|SPLIT_V|GATHER|RESIZE_\w+):1"
    r"|(SUM|MEAN|REDUCE_\w+):1|(SLICE|STRIDED_SLICE|SPACE_TO_BATCH_ND|BATCH_TO_SPACE_ND):[1-3]"
    r"|(FILL|TRANSPOSE_CONV):0"
)
_STAMPS = (b"min_runtime_version", b"CONVERSION_METADATA")


def stored_data(path: Path) -> Iterator[Datum]:
    content = path.read_bytes()
    model = tflite_model.parse(Model(Format.TFLITE, content, ()))
    ops = tflite_model.operator_names(tflite_model.schema.Model.GetRootAs(content, 0))
    buffers = [b"" if each.data is None else bytes(each.data) for each in model.buffers or ()]
    explained = {each.buffer for each in model.metadata or () if each.name in _STAMPS}
    for graph in model.subgraphs:
        operators = graph.operators or ()
        uses = uses_in((ops[each.opcodeIndex], tflite_model.listed(each.inputs)) for each in operators)
        for index, tensor in enumerate(graph.tensors or ()):
            explained.add(tensor.buffer)
            if buffers[tensor.buffer]:
                dtype, size = tflite_model.dtype_of(tensor.type), math.prod(tflite_model.listed(tensor.shape))
                yield from in_tensor(dtype, size, buffers[tensor.buffer], uses[index], _SHAPES)
            if tensor.sparsity is not None:
                yield Datum("sparse tensors")
            how = tensor.quantization
            if how and any(each is not None for each in (how.scale, how.min, how.max, how.details)):
                yield Datum("quantization scales")
        for operator in operators:
            custom = operator.customOptions is not None and len(operator.customOptions)
            if custom or operator.builtinOptions2:
                yield Datum("operators' options")
    unexplained = any(data for index, data in enumerate(buffers) if index not in explained)
    if unexplained or zipfile.is_zipfile(path) or model.description not in (None, b"", b"MLIR Converted."):
        yield Datum("metadata")
