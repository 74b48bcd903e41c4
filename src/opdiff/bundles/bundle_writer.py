"""Writes opdiff's own bundle format."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from opdiff.bundles import manifest, raw
from opdiff.bundles.export import Item, Packaged, Writer, cannot_hold, file_name
from opdiff.bundles.manifest import (
    Alternative,
    Manifest,
    Omitted,
    StoredCall,
    StoredCase,
    StoredModel,
    Tensor,
)
from opdiff.core.case import Call
from opdiff.core.model import Signature
from opdiff.core.result import Result, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, dtype_name
from opdiff.engine.executor import Executor
from opdiff.formats import bits
from opdiff.formats.names import Format

_IREE_TYPES = {"bool": "i1", "bfloat16": "bf16", "complex64": "cf64", "complex128": "cf128"}


def portable_spelling(target: Target) -> str:
    """Without the options that name programs on this machine."""
    return target.without("python", "with", "run").spelling


@dataclass(frozen=True)
class BundleWriter(Writer):
    versions: Mapping[str, str]
    targets: Collection[Target]

    def package(self, executor: Executor, item: Item) -> Packaged:
        model, info, target = item.model, item.info, portable_spelling(item.target)
        if any(spec.kind != "tensor" for each in model.signatures for spec in each.inputs + each.outputs):
            raise cannot_hold("a bundle holds tensors, not sequences or optionals")
        stored = StoredModel(
            model.format,
            item.source.format,
            f"model{model.suffix}",
            model.signatures,
            model.stateful,
            model.notes,
        )
        files = {stored.file: model.read()}
        calls = [
            _store_call(at, call, model.signature(call.entry), files) for at, call in enumerate(item.calls)
        ]
        if model.format == Format.VMFB:
            # iree-run-module makes one call in each process, so a later one would miss the state.
            for at, call in enumerate(calls[:1] if model.stateful else calls):
                _pack_inputs(call, item.calls[at].inputs, files)
                files[f"call{at}.flags"] = _iree_flags(at, call, stored.file, model.signature(call.entry))
        folder = f"{file_name(target)}/{file_name(info.id)}"
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        case = StoredCase(
            info.id,
            info.suite,
            target,
            info.ops,
            dict(info.params),
            info.options,
            folder,
            stored,
            calls,
            hashes,
        )
        return Packaged({f"{folder}/{name}": content for name, content in files.items()}, case)

    def finish(self, records: Sequence[StoredCase], results: Sequence[Result]) -> Mapping[str, bytes]:
        spellings = {str(target): portable_spelling(target) for target in self.targets}
        omitted = [
            Omitted(each.case, spellings[each.target], each.verdict)
            for each in results
            if each.verdict is not Verdict.PASS
        ]
        # A package in a target's own environment made nothing here, and its name holds that path.
        versions = {name: version for name, version in self.versions.items() if " (" not in name}
        whole = Manifest(manifest.format_for(records), versions, list(records), omitted)
        return {manifest.NAME: msgspec.json.encode(whole) + b"\n"}


def _store_call(at: int, call: Call, signature: Signature, files: dict[str, bytes]) -> StoredCall:
    def store(name: str, array: Array, file: str) -> Tensor:
        files[file] = raw.to_bytes(array)
        return Tensor(name, dtype_name(array.dtype), array.shape, file)

    def budget(allowed: Array | None, file: str) -> str:
        return "" if allowed is None else store("", allowed.astype("float64"), file).file

    assert call.expectations is not None
    inputs = [
        store(spec.name, call.inputs[spec.name], f"call{at}_input{index}.bin")
        for index, spec in enumerate(signature.inputs)
    ]
    outputs = []
    # In the model's order. One that the converter lost comes last, so that a replay still misses it.
    order = [spec.name for spec in signature.outputs if spec.name in call.expectations]
    for index, name in enumerate(dict.fromkeys([*order, *call.expectations])):
        expectation = call.expectations[name]
        outputs.append(output := store(name, expectation.value, f"call{at}_expected{index}.bin"))
        output.rule, output.any_order = expectation.rule, expectation.any_order
        output.budget = budget(expectation.allowed, f"call{at}_budget{index}.bin")
        output.alternatives = tuple(
            Alternative(
                store(name, each.value, f"call{at}_expected{index}_{number}.bin").file,
                budget(each.allowed, f"call{at}_budget{index}_{number}.bin"),
            )
            for number, each in enumerate(expectation.alternatives, 1)
        )
    return StoredCall(call.entry, inputs, outputs)


def _pack_inputs(call: StoredCall, inputs: Tensors, files: dict[str, bytes]) -> None:
    for tensor in call.inputs:
        if tensor.dtype != "string" and (packed := bits.to_bytes(inputs[tensor.name])) != files[tensor.file]:
            tensor.packed = tensor.file.replace(".bin", "_packed.bin")
            files[tensor.packed] = packed


def _iree_flags(at: int, call: StoredCall, model_file: str, signature: Signature) -> bytes:
    def typed(tensor: Tensor) -> str:
        name = _IREE_TYPES.get(tensor.dtype) or re.sub(r"(?<=f)loat|(?<=i)nt", "", tensor.dtype)
        head, _, encoding = name.partition("_")
        return "x".join([*map(str, tensor.shape), head + encoding.upper()])

    lines = [
        f"--module={model_file}",
        "--device=local-task",
        f"--function={signature.symbol}",
        *(f"--input={typed(each)}=@{each.packed or each.file}" for each in call.inputs),
        *(f"--output=@{manifest.output_file(at, index)}.bin" for index in range(len(call.outputs))),
    ]
    return "".join(f"{line}\n" for line in lines).encode()
