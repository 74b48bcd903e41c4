"""Which cases there are, and which of them can run on which target."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff import catalog
from opdiff.core.case import Source
from opdiff.core.errors import UsageError
from opdiff.core.result import Stage
from opdiff.core.target import Target
from opdiff.engine import lab as labs
from opdiff.engine import registry, steps
from opdiff.engine.batch import Job
from opdiff.engine.failure import Failure
from opdiff.engine.lab import Lab
from opdiff.engine.lanes import in_labs
from opdiff.engine.registry import Route
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef


@dataclass(frozen=True)
class Listing:
    """`problems` has a line for each source that could not be loaded."""

    cases: list[CaseRef]
    problems: list[str]


@dataclass
class Plan:
    """`left_out` counts the pairs of case and target that cannot run, by the reason."""

    jobs: list[Job] = field(default_factory=list)
    routes: set[Route] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def size(self) -> int:
        return sum(len(job.targets) for job in self.jobs)


def list_cases(sources: Sequence[Source], settings: Settings) -> Listing:
    listed: dict[Source, list[CaseRef] | str] = {}
    listed.update((source, steps.list_cases(source)) for source in sources if catalog.owns(source))
    if others := [source for source in sources if source not in listed]:
        labs.preload([], [each for source in others for each in _worth_preloading(source)])
        listed.update(in_labs(_list, others, settings))
    listing = Listing([], [])
    homes: dict[str, Source] = {}
    for source in sources:
        cases = listed[source]
        if isinstance(cases, str):
            listing.problems.append(cases)
        elif twin := next((case.info for case in cases if case.info.id in homes), None):
            first = homes[twin.id].location
            listing.problems.append(
                f"{source.location}: {first} has a suite named {twin.suite!r} too; rename one"
            )
        else:
            homes.update((case.info.id, source) for case in cases)
            listing.cases.extend(cases)
    return listing


def _worth_preloading(source: Source) -> list[str | Source]:
    if source.plain:
        return [source]
    path = Path(source.location)
    return ["tensorflow"] if path.suffix == ".py" and b"tensorflow" in path.read_bytes() else []


def _list(lab: Lab, source: Source) -> Iterator[tuple[Source, list[CaseRef] | str]]:
    try:
        yield source, lab.call(steps.list_cases, source, stage=Stage.BUILD)
    except (UsageError, Failure) as error:
        yield source, str(error)


def with_ops(cases: Sequence[CaseRef], settings: Settings) -> list[CaseRef]:
    """The cases with their operators, for which those that declare none are built."""
    unknown = [case for case in cases if not case.info.ops and not case.is_script]
    found = dict(in_labs(_find_ops, unknown, settings)) if unknown else {}
    return [
        replace(case, info=replace(case.info, ops=found[case.info.id])) if case.info.id in found else case
        for case in cases
    ]


def _find_ops(lab: Lab, case: CaseRef) -> Iterator[tuple[str, tuple[str, ...]]]:
    lab.sandbox.replace_if_grown()
    try:
        yield case.info.id, lab.call(steps.build, case.source, case.info.id).model.ops
    except Failure:
        return


def make_plan(cases: Sequence[CaseRef], targets: Sequence[Target], settings: Settings) -> Plan:
    plan = Plan()

    @functools.cache
    def reach(
        formats: tuple[str, ...], only: tuple[str, ...], built: bool
    ) -> tuple[tuple[Target, ...], Mapping[str, int]]:
        reached, reasons = [], Counter[str]()
        own = registry.REFERENCES.get(formats[0])
        needed = [registry.route(formats[0], each) for each in (own, settings.reference) if each and built]
        for target in targets:
            best = registry.best_route(formats, target)
            routes = [route for route in (*needed, best and best[1]) if route]
            if only and not {target.spelling, target.runtime} & set(only):
                reasons[f"not made for {target}"] += 1
            elif best is None:
                reasons[f"no route from {formats[0]} to {target}"] += 1
            elif missing := dict.fromkeys(command for route in routes for command in route.missing):
                reasons[f"to add them, run {' and '.join(missing)}"] += 1
            else:
                reached.append(target)
                plan.routes.update(routes)
        return tuple(reached), reasons

    for case in cases:
        reached, reasons = reach(case.info.formats, case.info.targets, not case.info.answered)
        plan.left_out.update(reasons)
        if reached:
            plan.jobs.append(Job(case, reached))
    return plan
