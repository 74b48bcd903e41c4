"""Judges outputs that a device computed from a bundle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from opdiff.bundles import bundle_reader, manifest, raw
from opdiff.bundles.archive import opened
from opdiff.bundles.manifest import StoredCase, Tensor
from opdiff.core import edges
from opdiff.core.errors import UsageError
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, as_array, as_dtype
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor, Run
from opdiff.engine.failure import Failure
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.engine.trial import prepare
from opdiff.formats import bits


def judge_outputs(cases: Sequence[CaseRef], folder: Path, settings: Settings) -> Iterator[Result]:
    """Each result has the target that its case was exported for. Nothing is run."""
    if not folder.is_dir():
        raise UsageError(f"--actual needs a folder of outputs, and {folder} is none")
    if stray := next((case for case in cases if not case.source.part), None):
        raise UsageError(f"--actual needs a bundle of --format opdiff, and {stray.source.location} is none")
    wanted = {(case.source.location, case.info.id, case.info.made_for) for case in cases}
    with Executor(settings) as executor:
        for location in dict.fromkeys(case.source.location for case in cases):
            archive = opened(Path(location))
            for case in bundle_reader.read_manifest(archive).cases:
                if (location, case.id, case.target) in wanted:
                    info = replace(bundle_reader.info_of(case), options=())
                    trial = prepare(executor, info, bundle_reader.program_of(archive, case))
                    target = Target("command", label=case.target)
                    ran: Run | Failure
                    try:
                        ran = Run(_outputs(case, folder), {"outputs": f"read from {folder}"}, ())
                    except Failure as failure:
                        ran = failure
                    result = evaluate(executor, trial, target, ran=ran).result()
                    yield replace(result, source=location)


def _outputs(case: StoredCase, folder: Path) -> list[Tensors]:
    """A device writes each in its file's own dtype."""
    found = []
    for at, call in enumerate(case.calls):
        signature = next(each for each in case.model.signatures if each.name == call.entry)
        recast = {spec.name: spec.dtype for spec in signature.outputs if spec.outer}
        written = {
            tensor.name: _read(
                folder / case.folder / manifest.output_file(at, index),
                msgspec.structs.replace(tensor, dtype=recast.get(tensor.name, tensor.dtype)),
            )
            for index, tensor in enumerate(call.outputs)
        }
        found.append(edges.returned(signature, written))
    return found


def _from_bytes(data: bytes, tensor: Tensor) -> Array:
    """Runtimes such as IREE pack elements that are narrower than a byte, which the length tells."""
    if tensor.dtype != "string" and len(data) == bits.byte_count(tensor.dtype, tensor.shape):
        return bits.from_bytes(data, tensor.dtype, tensor.shape)
    return raw.from_bytes(data, tensor.dtype, tensor.shape)


def _read(stem: Path, tensor: Tensor) -> Array:
    present = [path for path in (stem.with_suffix(".bin"), stem.with_suffix(".npy")) if path.is_file()]
    if len(present) != 1:
        problem = "is there both as .bin and as .npy" if present else "is missing"
        raise Failure(Verdict.MISMATCH, Stage.COMPARE, f"output {tensor.name!r} {problem}: {stem}.bin")
    try:
        if present[0].suffix == ".bin":
            return _from_bytes(present[0].read_bytes(), tensor)
        array = as_array(np.load(present[0], allow_pickle=False))
        # NumPy stores bfloat16 and its like as plain bytes.
        return array.view(as_dtype(tensor.dtype)) if array.dtype.name.startswith("void") else array
    except (ValueError, EOFError, OSError) as error:
        raise Failure(
            Verdict.MISMATCH, Stage.COMPARE, f"output {tensor.name!r} in {present[0]}: {error}"
        ) from error
