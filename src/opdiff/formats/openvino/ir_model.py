"""OpenVINO IR: a user's .xml file with the .bin beside it, or the bytes of a zip of both."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.formats.common import HEAD, read_model_file, telling_ops
from opdiff.formats.names import Format
from opdiff.formats.openvino.values import DTYPES
from opdiff.frameworks import lazy

ov = lazy("openvino")

PLUMBING = frozenset({"Parameter", "Constant", "Result"})
_FILES = ("model.xml", "model.bin")


@cache
def core() -> Any:
    return ov.Core()


def read(path: Path) -> Model:
    if b"<net" not in read_model_file(path, HEAD):
        raise UsageError(f"{path} is not OpenVINO IR")
    try:
        return _described(core().read_model(str(path)), path)
    except RuntimeError as error:
        if not path.with_suffix(".bin").is_file():
            raise UsageError(f"{path}: its weights, {path.with_suffix('.bin').name}, are missing") from error
        reason = str(error).strip().rpartition("\n")[2]
        raise UsageError(f"{path} is cut short or damaged: {reason[:200]}") from error


def from_network(network: Any) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(network, Path(folder, _FILES[0]), compress_to_fp16=False)
        return _described(network, zipped(Path(folder, _FILES[0])))


def zipped(path: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, file in zip(_FILES, (path, path.with_suffix(".bin")), strict=True):
            archive.writestr(zipfile.ZipInfo(name), file.read_bytes() if file.is_file() else b"")
    return buffer.getvalue()


@contextmanager
def file(model: Model) -> Iterator[Path]:
    """The .xml file, to be read only."""
    if isinstance(model.content, Path):
        yield model.content
        return
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(io.BytesIO(model.content)) as archive:
        archive.extractall(folder, _FILES)
        yield Path(folder, _FILES[0])


def parse(model: Model) -> Any:
    """An `openvino.Model` of the caller's own, in which each tensor has one name."""
    with file(model) as path:
        network = core().read_model(str(path))
    name_tensors(network)
    return network


def name_tensors(network: Any) -> None:
    """Leaves each tensor one name: the shortest of its own, or else its node's."""
    taken: set[str] = set()
    edges = [*network.inputs, *(each.input_value(0) for each in network.get_results())]
    inner = (
        port for op in network.get_ordered_ops() if op.get_type_name() != "Result" for port in op.outputs()
    )
    # An output that has names of its own goes by one of those.
    own = {result.input_value(0): result.output(0).get_names() for result in network.get_results()}
    for port in dict.fromkeys([*edges, *inner]):
        names = sorted({*(own.get(port) or port.get_names())} - taken, key=lambda name: (len(name), name))
        name = names[0] if names else f"{port.get_node().friendly_name}:{port.get_index()}"
        while name in taken:
            name += "'"
        taken.add(name)
        port.get_tensor().set_names({name})
    for result in network.get_results():
        result.output(0).get_tensor().set_names(result.input_value(0).get_names())


def _described(network: Any, content: bytes | Path) -> Model:
    name_tensors(network)
    outputs = {spec.name: spec for spec in map(_spec, network.outputs)}
    signature = Signature(MAIN, tuple(map(_spec, network.inputs)), tuple(outputs.values()))
    ops = telling_ops((op.get_type_name() for op in network.get_ordered_ops()), PLUMBING)
    return Model(Format.OPENVINO_IR, content, (signature,), ops, stateful=bool(network.get_sinks()))


def _spec(port: Any) -> TensorSpec:
    sizes, name = port.get_partial_shape(), port.get_any_name()
    shape = (
        None
        if sizes.rank.is_dynamic
        else tuple(each.get_length() if each.is_static else None for each in sizes)
    )
    kind = port.get_element_type().get_type_name()
    return TensorSpec(name, "string" if kind == "string" else DTYPES.get(kind, "float32"), shape, name)
