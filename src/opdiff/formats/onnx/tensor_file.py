"""A file that holds one TensorProto."""

from pathlib import Path

from opdiff.core.errors import UsageError
from opdiff.core.tensors import Array
from opdiff.frameworks import lazy

onnx = lazy("onnx")


def read_tensor(path: Path) -> tuple[str | None, Array]:
    """Its name, if it has one, and its values."""
    try:
        from google.protobuf.message import DecodeError

        tensor = onnx.TensorProto()
    except ImportError as error:
        raise UsageError(f"reading {path} needs onnx: pip install onnx") from error
    try:
        tensor.ParseFromString(path.read_bytes())
        if tensor.data_location == tensor.EXTERNAL:
            raise UsageError(f"{path} keeps its values in another file; save the tensor whole")
        return tensor.name or None, onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise UsageError(f"{path} is not an ONNX TensorProto, or is cut short") from error
