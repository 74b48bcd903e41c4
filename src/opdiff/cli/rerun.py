"""`--rerun-failed`. A results file is data, perhaps another's, so it chooses no program to run."""

import argparse
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from opdiff import sources
from opdiff.cli.selecting import Selection, gap
from opdiff.core import fingerprint
from opdiff.core.case import Source
from opdiff.core.errors import UsageError
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import config, target_text
from opdiff.engine.plan import Plan
from opdiff.engine.rejections import count_id
from opdiff.engine.steps import CaseRef
from opdiff.report.known.rules import canonical_target
from opdiff.report.merging import identity
from opdiff.report.messages import count
from opdiff.report.results_file import read_results


def remember(found: Iterable[Source]) -> None:
    """Notes that the user has chosen to run these suite files, so that a results file may name them."""
    for source in (each for each in found if each.is_code):
        with suppress(OSError):
            _marker(source).parent.mkdir(parents=True, exist_ok=True)
            _marker(source).touch()


def _marker(source: Source) -> Path:
    name = hashlib.sha256(bytes(Path(source.location).resolve())).hexdigest()
    return platformdirs.user_state_path("opdiff") / "suites-run" / name


class Rerun:
    def __init__(self, path: Path) -> None:
        self._path = path
        earlier = read_results(path)
        self._same_machine = earlier.processor == fingerprint.of_processor()
        failing = (each for each in earlier.results if not each.ok and each.stage is not Stage.COLLECT)
        self.failed = {identity(result): result for result in failing}
        self._digests = {identity(each): digest for each, digest in earlier.with_digests() if not each.ok}
        self.notes: list[str] = []
        message = f"{path} lacks cases, which a rerun does not make up for"
        targets = () if earlier.complete else {part.target for part in earlier.parts} or [""]
        self.gaps = [gap(str(path), target, Verdict.INVALID, message) for target in sorted(targets)]

    def set_defaults(self, args: argparse.Namespace) -> None:
        """The suites and targets of the failures, unless the user names others."""
        failed = self.failed.values()
        if not args.suites:
            args.suites = list(dict.fromkeys(result.source or result.suite for result in failed))
            for source in sources.resolve(args.suites).found:
                if source.is_code and not _marker(source).exists():
                    raise UsageError(
                        f"{self._path} names the Python file {source.location!r}, which you have not run "
                        "here; if you trust it, name it after `opdiff run`"
                    )
        if not args.targets:
            args.targets, named = list(dict.fromkeys(result.target for result in failed)), config.find()
            for target in args.targets:
                if "," in target or not target_text.names_no_program(target, named):
                    raise UsageError(
                        f"{self._path} has the target {target!r}, which may name a program; "
                        "if you trust it, give it with -t"
                    )

    def narrowed(self, plan: Plan) -> Plan:
        def has_failed(case: CaseRef, target: Target) -> bool:
            names = (case.info.id, count_id(case.info))
            return any((name, canonical_target(str(target))) in self.failed for name in names)

        plan = plan.narrowed(has_failed)
        if not plan.jobs:
            raise UsageError(f"nothing that failed in {self._path} is in this selection")
        return plan

    def vanished(self, chosen: Selection, plan: Plan, targets: Sequence[Target]) -> Iterator[Result]:
        """A result for each failure that can no longer run, though its suite and its target were given."""
        planned = {
            (name, canonical_target(str(target)))
            for job in plan.jobs
            for name in (job.case.info.id, count_id(job.case.info))
            for target in job.targets
        }
        given = {canonical_target(str(target)) for target in targets}
        places = {Path(source.location).resolve() for each in chosen.named.values() for source in each}
        others = 0
        for key, result in self.failed.items():
            if key in planned:
                continue
            if chosen.whole and key[1] in given and Path(result.source or result.suite).resolve() in places:
                message = f"it failed in {self._path}, and now is gone or cannot run"
                yield Result(
                    result.case, result.suite, result.target, Verdict.INVALID, Stage.COLLECT, message
                )
            else:
                others += 1
        if others:
            self.notes.append(f"Not in this selection: {count(others, 'failure')} of {self._path}")

    def linked(self, result: Result) -> Result:
        """Names the failure that it replaces in a merge. A pass on another kind of machine mends nothing."""
        earlier = self._digests.get(identity(result))
        return replace(result, replaces=earlier) if earlier and self._same_machine else result
