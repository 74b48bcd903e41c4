"""A zip as a suite."""

import functools
from collections.abc import Iterator
from pathlib import Path

from opdiff.bundles import bundle_reader, litert_zip_contents, litert_zip_reader, manifest
from opdiff.bundles.archive import opened
from opdiff.core.case import Case, Source
from opdiff.core.errors import UsageError


def sources(path: Path) -> list[Source]:
    """One for each target that it was made for. A damaged bundle is refused before any case runs."""
    archive = opened(path)
    archive.require_safe()
    if manifest.NAME in archive.names:
        cases = bundle_reader.read_manifest(archive).cases
        bundle_reader.verify(archive, cases)
        parts = dict.fromkeys(case.target for case in cases)
        return [Source(f"{__name__}:load_bundle", str(path), part=part, light=True) for part in parts]
    if litert_zip_contents.MANIFEST in archive.names:
        litert_zip_contents.verify(archive)
        return [Source(f"{__name__}:load_litert_zip", str(path), light=True)]
    raise UsageError(
        f"{path} is no bundle: it has neither {manifest.NAME} nor {litert_zip_contents.MANIFEST}"
    )


def load_bundle(source: Source) -> Iterator[Case]:
    archive = opened(Path(source.location))
    for case in bundle_reader.read_manifest(archive).cases:
        if case.target == source.part:
            yield Case(
                bundle_reader.info_of(case), functools.partial(bundle_reader.program_of, archive, case)
            )


def load_litert_zip(source: Source) -> Iterator[Case]:
    return litert_zip_reader.cases(opened(Path(source.location)))
