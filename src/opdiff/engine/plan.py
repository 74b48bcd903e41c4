"""Which cases there are, and which of them can run on which target."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff.core import entry_points
from opdiff.core.case import Source
from opdiff.core.errors import UsageError
from opdiff.core.model_format import model_format
from opdiff.core.plugins import Tool
from opdiff.core.result import Stage
from opdiff.core.target import Target
from opdiff.engine import first_pass, preconverted, registry, steps, suite_cache
from opdiff.engine.batch import Job
from opdiff.engine.executor import Executor, preload
from opdiff.engine.failure import Failure
from opdiff.engine.pool import in_parallel, in_parts
from opdiff.engine.registry import Route
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef


@dataclass(frozen=True)
class Listing:
    """`problems` has a line for each source that could not be loaded, by its location."""

    cases: list[CaseRef]
    problems: dict[str, str]


@dataclass
class Plan:
    """`left_out` counts the pairs of case and target that cannot run, by the reason."""

    jobs: list[Job] = field(default_factory=list)
    routes: set[Route] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def size(self) -> int:
        return sum(len(job.targets) for job in self.jobs)

    def narrowed(self, keep: Callable[[CaseRef, Target], bool]) -> "Plan":
        jobs = (
            Job(job.case, tuple(each for each in job.targets if keep(job.case, each))) for job in self.jobs
        )
        return replace(self, jobs=[job for job in jobs if job.targets])


def list_cases(sources: Sequence[Source], settings: Settings) -> Listing:
    listed: dict[Source, list[CaseRef] | str] = {}
    listed.update((source, steps.list_cases(source)) for source in sources if source.light)
    for source in (each for each in sources if settings.cache and each not in listed):
        if (kept := suite_cache.listed(source)) is not None:
            listed[source] = kept
    if others := [source for source in sources if source not in listed]:
        _preload_for(others, settings)
        listed.update(in_parallel(_list, others, settings))
    listing = Listing([], {})
    homes: dict[str, CaseRef] = {}
    imported = []
    for source in sources:
        cases = listed[source]
        if isinstance(cases, str):
            listing.problems[source.location] = cases
        elif not cases and not source.optional:
            listing.problems[source.location] = f"{source.location} defines no suite with a case"
        elif other := next(filter(None, (_namesake(case, homes) for case in cases)), None):
            listing.problems[source.location] = (
                f"{source.location}: {other.source.location} has a suite named {other.info.suite!r} too; "
                "rename one"
            )
        else:
            homes.update((case.info.id, case) for case in cases)
            imported += cases
    # A suite that several files import runs once, from its own file if that is among them.
    files = {source: str(Path(source.location).resolve()) for source in sources if source.is_code}
    owners: dict[str, Source] = {}
    for case in (case for case in imported if case.source in files):
        if case.info.id not in owners or case.info.origin == files[case.source]:
            owners[case.info.id] = case.source
    listing.cases.extend(case for case in imported if owners.get(case.info.id, case.source) == case.source)
    return listing


def _namesake(case: CaseRef, homes: Mapping[str, CaseRef]) -> CaseRef | None:
    """Another case of the same id. One file may hold a case once for each target that it was made for."""
    other = homes.get(case.info.id)
    if other is None or other.source.location == case.source.location:
        return None
    return None if case.info.origin and case.info.origin == other.info.origin else other


def _preload_for(sources: Sequence[Source], settings: Settings) -> None:
    """What is not in the cache will also need its reference."""
    formats = {name for each in sources for name in formats_named_by(each)}
    tools: list[Tool] = list(map(model_format, formats))
    for name in formats:
        if (reference := model_format(name).reference) and (route := registry.route(name, reference)):
            tools += route.tools
    preload(
        tools,
        [*(each for each in sources if each.plain), "opdiff.judge.budget", "opdiff.engine.reads.wrappers"],
    )
    if settings.cache:
        suite_cache.work_out_builds(formats)


def formats_named_by(source: Source) -> list[str]:
    """Those whose suites a Python file makes or, if it makes none, whose frameworks it mentions."""
    if not (source.is_code and Path(source.location).is_file()):
        return []
    text, names = Path(source.location).read_bytes(), entry_points.names(entry_points.FORMATS, built_in=True)
    formats = {name: each for name in names if (each := model_format(name)).suite_decorator}
    made = [name for name, each in formats.items() if each.suite_decorator.encode() in text]
    return made or [name for name, each in formats.items() if each.preload[0].encode() in text]


def _list(executor: Executor, source: Source) -> Iterator[tuple[Source, list[CaseRef] | str]]:
    try:
        yield source, executor.call(suite_cache.list_cases, source, stage=Stage.BUILD)
    except (UsageError, Failure) as error:
        yield source, str(error)


def with_ops(cases: Sequence[CaseRef], settings: Settings) -> list[CaseRef]:
    """The cases with their operators, for which those that declare none are built.

    One that its framework rejects has none, and is dropped. One that fails otherwise keeps none.
    """
    unknown = [case for case in cases if not case.info.ops and not case.is_script]
    found = dict(in_parallel(_find_ops, in_parts(unknown), settings)) if unknown else {}
    kept = (case for case in cases if found.get(case.info.id, ()) is not None)
    return [
        replace(case, info=replace(case.info, ops=ops)) if (ops := found.get(case.info.id)) else case
        for case in kept
    ]


def _find_ops(executor: Executor, cases: Sequence[CaseRef]) -> Iterator[tuple[str, tuple[str, ...] | None]]:
    for case, ops in first_pass.each(executor, first_pass.ops_of, cases):
        if isinstance(ops, Failure):
            yield case.info.id, None if ops.rejected or ops.declared else ()
        else:
            yield case.info.id, ops or None


def make_plan(cases: Sequence[CaseRef], targets: Sequence[Target], settings: Settings) -> Plan:
    plan = Plan()
    assigned = preconverted.assign(cases, targets)

    @functools.cache
    def obstacle(formats: tuple[str, ...], target: Target, needs_reference: bool) -> str | None:
        if (best := registry.best_route(formats, target)) is None:
            return registry.why_no_route(formats[0], target)
        references = (model_format(formats[0]).reference, settings.reference) if needs_reference else ()
        found = (registry.route(formats[0], each) for each in references if each)
        routes = [*(route for route in found if route), best[1]]
        if missing := dict.fromkeys(command for route in routes for command in route.missing):
            return f"to add them, run {' and '.join(missing)}"
        plan.routes.update(routes)
        return None

    for case in cases:
        info, location, reached = case.info, case.source.location, []
        for target in targets:
            if not info.made_for or (location, info.made_for, target) in assigned:
                if reason := obstacle(
                    info.formats,
                    registry.for_case(target, info) if info.made_for else target,
                    not info.made_for,
                ):
                    plan.left_out[reason] += 1
                else:
                    reached.append(target)
            elif not any(each[::2] == (location, target) for each in assigned):
                plan.left_out[f"{location} has no model for {target}"] += 1
        if reached:
            plan.jobs.append(Job(case, tuple(reached)))
    return plan
