"""A `.pte` file's interface. An input or output goes by its position, as in "input_0"."""

import functools
import importlib
import json
import struct
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from opdiff.core.errors import UsageError
from opdiff.core.model import MAIN, Model, Signature, TensorSpec
from opdiff.formats.common import read_model_file
from opdiff.formats.names import Format
from opdiff.formats.torch.values import dtype_name
from opdiff.frameworks import lazy

serialization = lazy("executorch.exir._serialize._program")
flatbuffer = lazy("executorch.exir._serialize._flatbuffer")
tensors = lazy("executorch.exir.tensor")
xnnpack = lazy("executorch.backends.xnnpack.serialization.xnnpack_graph_serialize")

FORWARD, XNNPACK = "forward", "XnnpackBackend"
# The second library, for quantizers that no delegate takes, links against the first.
KERNELS = ("executorch.extension.pybindings.portable_lib", "executorch.kernels.quantized")


def load_kernels() -> None:
    for name in KERNELS:
        importlib.import_module(name)


def kind(value: Any) -> str:
    """Of a value or an instruction in the schema, such as "Tensor" or "KernelCall"."""
    return type(value).__name__


@functools.lru_cache(maxsize=1)
def _parsed(content: bytes | Path, *version: int) -> Any:
    return serialization.deserialize_pte_binary(
        content.read_bytes() if isinstance(content, Path) else content
    )


def parse(model: Model) -> Any:
    """A `PTEFile`, to be read only."""
    version = [model.content.stat().st_mtime_ns] if isinstance(model.content, Path) else []
    return _parsed(model.content, *version)


def plan_of(model: Model) -> Any:
    return next(each for each in parse(model).program.execution_plan if each.name == model.signature().symbol)


def from_bytes(content: bytes | Path) -> Model:
    plans = parse(Model(Format.PTE, content, ())).program.execution_plan
    # A language model also has methods that only tell its settings.
    plan = next((each for each in plans if each.name == FORWARD), plans[0])
    values = [each.val for each in plan.values]
    inputs = tuple(
        _spec(f"input_{at}", values[i]) for at, i in enumerate(plan.inputs) if kind(values[i]) == "Tensor"
    )
    # What it leaves in its inputs comes before what it returns.
    returned = plan.container_meta_type.encoded_out_str.count("$") or len(plan.outputs)
    numbered = list(enumerate(plan.outputs))[-returned:]
    outputs = tuple(_spec(f"output_{at}", values[i]) for at, i in numbered if kind(values[i]) != "Null")
    ops = [*(each.name.replace("::", ".") for each in plan.operators), *(each.id for each in plan.delegates)]
    return Model(
        Format.PTE, content, (Signature(MAIN, inputs, outputs, plan.name),), tuple(dict.fromkeys(ops))
    )


def read(path: Path) -> Model:
    if read_model_file(path, 8)[4:6] != b"ET":
        raise UsageError(f"{path} is not an ExecuTorch program")
    try:
        model = from_bytes(path)
    except (ValueError, IndexError, KeyError, TypeError, struct.error) as error:
        raise UsageError(f"{path} is cut short or damaged") from error
    infos = (getattr(each.val, "extra_tensor_info", None) for each in plan_of(model).values)
    if any(each and each.location.name == "EXTERNAL" for each in infos):
        raise UsageError(f"{path} keeps its weights in a .ptd file; export it with them inside")
    return model


def _spec(name: str, value: Any) -> TensorSpec:
    if kind(value) != "Tensor":
        return TensorSpec(name, {"Bool": "bool", "Int": "int64"}.get(kind(value), "float32"), (), name)
    spec = TensorSpec(name, dtype_name(tensors.get_scalar_type(value.scalar_type)), tuple(value.sizes), name)
    if value.shape_dynamism.name == "STATIC":
        return spec
    # It says only that some axis may be shorter than this.
    return replace(spec, shape=(None,) * len(value.sizes), limits=tuple((0, size) for size in value.sizes))


def arguments(model: Model, given: Mapping[int, Any]) -> list[Any]:
    """With the constants that it was exported with between the tensors, which go by position."""
    plan = plan_of(model)
    return [given[at] if at in given else plain(plan.values[i].val) for at, i in enumerate(plan.inputs)]


def plain(value: Any) -> Any:
    """Of a number, a text or nothing."""
    held = next(iter(vars(value).values()), None)
    return float(held) if kind(value) == "Double" and held is not None else held


def delegates(model: Model) -> list[str]:
    names = ("XNNPACK" if each.id == XNNPACK else each.id for each in plan_of(model).delegates)
    return list(dict.fromkeys(names))


def delegate_data(model: Model, delegate: Any) -> bytes:
    return bytes(parse(model).program.backend_delegate_data[delegate.processed.index].data)


def xnnpack_graph(data: bytes) -> tuple[Any, bytes]:
    """As JSON, and the constants that follow it."""
    header = xnnpack.XNNHeader.from_bytes(data[: xnnpack.XNNHeader.EXPECTED_LENGTH])
    graph = data[header.flatbuffer_offset :][: header.flatbuffer_size]
    return _decompiled(graph), data[header.constant_data_offset :]


@functools.lru_cache(maxsize=256)
def _decompiled(graph: bytes) -> Any:
    schema = resources.files("executorch.backends.xnnpack.serialization") / "schema.fbs"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.bin").write_bytes(graph)
        flatbuffer._flatc_decompile(folder, str(schema), f"{folder}/graph.bin", ["--raw-binary"])
        text = Path(folder, "graph.json").read_text(encoding="utf-8")
    return json.loads(
        text.replace(": inf", ": Infinity").replace(": -inf", ": -Infinity").replace(": nan", ": NaN")
    )


def _quantized_values(model: Model) -> Iterator[Any]:
    for delegate in (each for each in plan_of(model).delegates if each.id == XNNPACK):
        values = xnnpack_graph(delegate_data(model, delegate))[0]["xvalues"]
        yield from (each for each in values if "Quantized" in each["xvalue_union_type"])


def quantized_tensors(model: Model) -> int:
    kernels = sum(each.name.startswith("quantized_decomposed") for each in plan_of(model).operators)
    return kernels + sum(1 for _ in _quantized_values(model))
