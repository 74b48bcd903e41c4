"""Writes ONNX's test-data folders."""

from collections.abc import Sequence
from typing import Any

from opdiff.bundles.export import Item, Packaged, Writer, file_name
from opdiff.core.case import Call
from opdiff.core.frameworks import lazy
from opdiff.core.model import Model, TensorSpec
from opdiff.core.tensors import Array, is_nothing, is_sequence
from opdiff.engine.lab import Lab

onnx = lazy("onnx")


class OnnxFolderWriter(Writer):
    def package(self, lab: Lab, item: Item) -> Packaged:
        # ONNX's runner takes only names that start so.
        folder = f"test_{file_name(item.info.id.removeprefix('test_'))}"
        files = {"model.onnx": item.model.read(), **lab.call(_data_sets, item.model, item.calls)}
        return Packaged({f"{folder}/{name}": content for name, content in files.items()})


def _data_sets(model: Model, calls: Sequence[Call]) -> dict[str, bytes]:
    signature, files = model.signature(), {}
    for at, call in enumerate(calls):
        outputs = {name: each.value for name, each in (call.expectations or {}).items()}
        for role, specs, values in (
            ("input", signature.inputs, call.inputs),
            ("output", signature.outputs, outputs),
        ):
            for index, spec in enumerate(specs):
                files[f"test_data_set_{at}/{role}_{index}.pb"] = _proto(
                    spec, values[spec.name]
                ).SerializeToString()
    return files


def _proto(spec: TensorSpec, value: Array) -> Any:
    helper = onnx.numpy_helper
    if spec.kind == "optional":
        return helper.from_optional(
            None if is_nothing(value) else list(value) if is_sequence(value) else value, spec.tensor
        )
    return (
        helper.from_list(list(value), spec.tensor)
        if spec.kind == "sequence"
        else helper.from_array(value, spec.tensor)
    )
