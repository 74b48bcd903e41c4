"""Writes ONNX's test-data folders."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from opdiff.bundles.export import Item, Packaged, Writer, cannot_hold, file_name
from opdiff.bundles.fixed_answers import require_fixed_answers, tensors_of, with_budgets
from opdiff.core.case import Call
from opdiff.core.expectation import Tolerance
from opdiff.core.model import Model, TensorSpec
from opdiff.core.tensors import Array, is_nothing, is_sequence
from opdiff.engine.executor import Executor
from opdiff.frameworks import lazy
from opdiff.judge.distance import gap

onnx = lazy("onnx")

# What ONNX's runner allows unless a folder's data.json says otherwise, and the wider rtols that are tried.
_DEFAULT = Tolerance(rtol=1e-3, atol=1e-7)
_RTOLS = (1e-3, 2e-3, 5e-3, 1e-2, 2e-2, 5e-2, 1e-1)


class OnnxFolderWriter(Writer):
    def package(self, executor: Executor, item: Item) -> Packaged:
        require_fixed_answers(executor, item, "ONNX's runner")
        # ONNX's runner takes only names that start so.
        folder = f"test_{file_name(item.info.id.removeprefix('test_'))}"
        files = {"model.onnx": item.model.read(), **executor.call(_data_sets, item.model, item.calls)}
        if (needed := _thresholds(item)) != _DEFAULT:
            _require_telling(item, needed)
            files["data.json"] = msgspec.json.encode({"rtol": needed.rtol, "atol": needed.atol})
        return Packaged({f"{folder}/{name}": content for name, content in files.items()})


def _sizes(value: Array) -> Array:
    return gap(value, np.zeros_like(value)).astype(np.float64).ravel()


def _thresholds(item: Item) -> Tolerance:
    """The default, or else the pair that covers every element's budget and allows least in all."""
    inexact = [each for _, each in with_budgets(item)]
    sizes = np.concatenate([[], *(_sizes(each.value) for each in inexact)])
    budgets = np.concatenate([[], *(np.asarray(each.allowed).ravel() for each in inexact)])
    sizes, budgets = sizes[np.isfinite(sizes)], budgets[np.isfinite(sizes)]
    covering = [
        Tolerance(rtol, float(np.max(budgets - rtol * sizes, initial=_DEFAULT.atol))) for rtol in _RTOLS
    ]
    if covering[0] == _DEFAULT:
        return _DEFAULT
    return min(covering, key=lambda each: each.atol + each.rtol * float(np.median(sizes)))


def _require_telling(item: Item, needed: Tolerance) -> None:
    """One pair of thresholds serves every element, and must not leave most of an output untested."""
    for call in item.calls:
        for name, expectation in (call.expectations or {}).items():
            for each in filter(lambda each: each.value.dtype.kind != "O", tensors_of(expectation)):
                sizes = _sizes(each.value)
                own = 0 if each.allowed is None else each.allowed.ravel()
                telling = sizes[np.isfinite(sizes) & (sizes > np.maximum(own, _DEFAULT.atol))]
                if 2 * np.sum(telling * (1 - needed.rtol) <= needed.atol) > telling.size:
                    raise cannot_hold(
                        f"ONNX's runner needs atol {needed.atol:.3g}, so zeros pass for most of {name}"
                    )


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
