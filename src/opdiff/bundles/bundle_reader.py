"""Reads opdiff's own bundle format."""

import hashlib
import posixpath
from collections.abc import Sequence

from opdiff.bundles import manifest, raw
from opdiff.bundles.archive import Archive
from opdiff.bundles.manifest import Header, Manifest, StoredCase, Tensor
from opdiff.core.case import Call, CaseInfo, Program
from opdiff.core.errors import UsageError
from opdiff.core.expectation import Answer, Expectation
from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.tensors import Array


def read_manifest(archive: Archive) -> Manifest:
    version = archive.read_json(manifest.NAME, Header).format
    if version > manifest.FORMAT:
        raise UsageError(f"{archive.path} has bundle format {version}, and needs a newer opdiff than this")
    return archive.read_json(manifest.NAME, Manifest)


def verify(archive: Archive, cases: Sequence[StoredCase]) -> None:
    """Raises UsageError unless the manifest and the files agree, so that a loss from either is noticed."""
    if not cases:
        raise UsageError(f"{archive.path} has no case")
    for case in cases:
        _verify_case(archive, case)
    models = {name for name in archive.names if posixpath.basename(name).startswith("model.")}
    if unlisted := models - {f"{case.folder}/{case.model.file}" for case in cases}:
        raise UsageError(f"{archive.path} has a damaged {manifest.NAME}: no case has {min(unlisted)!r}")


def _verify_case(archive: Archive, case: StoredCase) -> None:
    if model_format(case.model.format).is_live:
        raise UsageError(
            f"{archive.path} is not read, since the model of {case.id} would run code on loading"
        )
    tensors = [tensor for call in case.calls for tensor in call.inputs + call.outputs]
    used = {case.model.file, *(name for each in tensors for name in each.files)}
    entries = {signature.name for signature in case.model.signatures}
    if not case.calls or not entries.issuperset(call.entry for call in case.calls):
        raise UsageError(
            f"{archive.path} has a damaged {manifest.NAME}: the calls of {case.id} fit no entry point"
        )
    if any(each.any_order and not 0 <= each.any_order.axis < len(each.shape) for each in tensors):
        raise UsageError(
            f"{archive.path} has a damaged {manifest.NAME}: {case.id} names an axis that it lacks"
        )
    if unused := [name for name in case.sha256 if name.endswith(".bin") and name not in used]:
        raise UsageError(
            f"{archive.path} has a damaged {manifest.NAME}: no call of {case.id} has {unused[0]!r}"
        )
    for name in sorted(used | case.sha256.keys()):
        if hashlib.sha256(archive.read(f"{case.folder}/{name}")).hexdigest() != case.sha256.get(name):
            raise UsageError(f"{archive.path} is damaged: {case.folder}/{name} fails its SHA-256 hash")


def info_of(case: StoredCase) -> CaseInfo:
    formats = (case.model.format,)
    return CaseInfo(
        case.id,
        case.suite,
        formats,
        case.ops,
        case.params,
        case.options,
        made_for=case.target,
        has_answers=True,
    )


def program_of(archive: Archive, case: StoredCase) -> Program:
    def array(tensor: Tensor, file: str, dtype: str) -> Array:
        try:
            return raw.from_bytes(archive.read(f"{case.folder}/{file}"), dtype, tensor.shape)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{archive.path} is damaged: {case.folder}/{file}: {error}") from error

    def answer(tensor: Tensor, file: str, budget: str) -> Answer:
        return Answer(array(tensor, file, tensor.dtype), array(tensor, budget, "float64") if budget else None)

    def expectation(tensor: Tensor) -> Expectation:
        first = answer(tensor, tensor.file, tensor.budget)
        others = tuple(answer(tensor, each.file, each.budget) for each in tensor.alternatives)
        return Expectation(first.value, first.allowed, tensor.rule, (), others, tensor.any_order)

    calls = tuple(
        Call(
            {each.name: array(each, each.file, each.dtype) for each in call.inputs},
            call.entry,
            expectations={each.name: expectation(each) for each in call.outputs},
        )
        for call in case.calls
    )
    stored = case.model
    content = archive.read(f"{case.folder}/{stored.file}")
    model = Model(stored.format, content, stored.signatures, case.ops, stored.stateful, stored.notes)
    return Program(model, calls, against=(model,) if stored.origin != stored.format else ())
