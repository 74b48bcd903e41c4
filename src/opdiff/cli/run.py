"""`opdiff run`. What few runs need is imported when they do, since the start is most of a small run."""

import argparse
import functools
import importlib
import threading
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff import catalog
from opdiff.cli import progress
from opdiff.cli.failure_limit import FailureLimit, add_failure_limit
from opdiff.cli.main import INTERRUPTED
from opdiff.cli.options import add_engine_options, rerun_command
from opdiff.cli.outputs import add_output_options, check_outputs, exit_status, finish, write_files
from opdiff.cli.rerun import Rerun, remember
from opdiff.cli.selecting import Selection, add_selection_options, left_out, plan_for, select
from opdiff.compat.iree.flags import harness_flags
from opdiff.core import fingerprint
from opdiff.core.case import Source
from opdiff.core.errors import UsageError
from opdiff.core.result import Result
from opdiff.core.target import Target
from opdiff.diagnose.hook import Diagnose
from opdiff.engine import preconverted, registry, target_text
from opdiff.engine.batch import Hook, Job
from opdiff.engine.journal import Journal
from opdiff.engine.options import configured
from opdiff.engine.plan import Plan
from opdiff.engine.rejections import miscounted
from opdiff.engine.run import preload, run_plan, start_importing
from opdiff.engine.settings import DEFAULT_TIMEOUT, Settings
from opdiff.engine.timing import REPORT, START, profile
from opdiff.report.messages import count
from opdiff.report.results_file import Results

# The catalog's cases take a second or two, and one hang must not cost a quick run minutes.
_QUICK_TIMEOUT = 20.0


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    add_engine_options(parser)
    add = parser.add_argument_group("running").add_argument
    add(
        "--tolerance",
        choices=["budget", "upstream"],
        help="upstream: judge another harness's tests by its own thresholds",
    )
    add("--rerun-failed", type=Path, metavar="RESULTS", help="only what did not pass in this results file")
    add("--resume", action="store_true", help="keep the results of this same run if it was cut short")
    add("--no-pack", action="store_true", default=None, help="convert each case as a model of its own")
    add("--reproducer", type=Path, metavar="DIR", help="write the smallest graph that shows each finding")
    add("--actual", type=Path, metavar="DIR", help="judge a bundle by the outputs that a device wrote here")
    add_failure_limit(add)
    add("--cluster", metavar="ADDRESS", help="run on the workers of this Dask scheduler")
    add("--profile", action="store_true", help="print where the time went, by stage and by owner")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    return carry_out(args)[1]


def carry_out(args: argparse.Namespace) -> tuple[Results, int]:
    """The results, and the exit status."""
    started = time.time()
    profile.clear()
    harness = harness_flags(args.file_flags)
    args.targets = [harness.targets] if harness.targets else args.targets
    args.reference = harness.reference or args.reference
    rerun = Rerun(args.rerun_failed) if args.rerun_failed else None
    if rerun and rerun.failed:
        rerun.set_defaults(args)
    asked, settings = configured(vars(args))
    args.no_cache = not settings.cache
    targets = [] if asked is None else target_text.parse_targets(asked)
    check_outputs(args, [args.rerun_failed] if rerun else [])
    if not (args.cluster or args.actual):
        start_importing(targets)
    if rerun and not rerun.failed:
        notes = [f"Nothing failed in {args.rerun_failed}."]
        outcome = finish(args, _results(rerun.gaps, {}, not rerun.gaps), whole=False, notes=notes)
        return outcome, exit_status(args, outcome)
    after = _hook(args, harness.artifacts_dir)
    selection = select(args, settings)
    remember(dict.fromkeys(case.source for case in selection.listed))
    if not selection.cases:
        labels = [str(target) for target in targets or target_text.parse_targets(None)]
        write_files(args, outcome := _results(selection.unloaded(labels), {}, complete=False))
        return outcome, 2
    small = all(catalog.owns(case.source) for case in selection.cases)
    if args.quick and small and settings.timeout == DEFAULT_TIMEOUT:
        settings = replace(settings, timeout=_QUICK_TIMEOUT)
    if args.actual:
        return _judge_actual(args, selection, targets, settings)
    ended = _run_selection(args, selection, targets, settings, after, rerun)
    if args.profile:
        from opdiff.cli.profile import show

        show(started, settings.jobs)
    return ended


def _results(results: list[Result], versions: dict[str, str], complete: bool, **fields: Any) -> Results:
    return Results(results, versions, complete, processor=fingerprint.of_processor(), **fields)


def _judge_actual(
    args: argparse.Namespace, selection: Selection, targets: Sequence[Target], settings: Settings
) -> tuple[Results, int]:
    from opdiff.bundles.actual import judge_outputs
    from opdiff.bundles.bundle_writer import portable_spelling

    wanted = {portable_spelling(target): target for target in targets}
    if absent := wanted.keys() - {case.info.made_for for case in selection.cases}:
        raise UsageError(f"the bundle has no case that was made for {wanted[min(absent)]}")
    cases = [case for case in selection.cases if not wanted or case.info.made_for in wanted]
    results = list(judge_outputs(cases, args.actual, settings))
    labels = list(dict.fromkeys(result.target for result in results))
    results += selection.unloaded(labels)
    parts = selection.parts(labels, finished=True)
    outcome = Results(results, registry.versions([]), not selection.problems, parts)
    outcome = finish(args, outcome, whole=selection.whole)
    return outcome, 2 if selection.problems else exit_status(args, outcome)


def _run_selection(
    args: argparse.Namespace,
    selection: Selection,
    asked: Sequence[Target],
    settings: Settings,
    after: Hook,
    rerun: Rerun | None,
) -> tuple[Results, int]:
    targets = asked or preconverted.own_targets(selection.cases) or target_text.parse_targets(None)
    labels = [str(target) for target in targets]
    plan, gaps = plan_for(selection, targets, settings, asked_for=bool(asked) and not rerun)
    notes, gaps = left_out(selection, plan), [*selection.unloaded(labels), *gaps]
    bad_input = bool(gaps)
    if rerun:
        plan = rerun.narrowed(plan)
        gaps += [*rerun.gaps, *rerun.vanished(selection, plan, targets)]
        notes += rerun.notes
    with profile.measuring(START):
        if not args.cluster:
            preload(plan, settings)
        journal = Journal(plan, settings)
    limit = FailureLimit(args, plan)
    results, finished = _run_plan(args, plan, settings, after, journal, limit, notes)
    results = _in_order(plan.jobs, results)
    if finished:
        results += miscounted(selection.listed, results, settings)
    outcome = _results(
        [*(map(rerun.linked, results) if rerun else results), *gaps],
        registry.versions(plan.routes),
        finished and not gaps,
        parts=() if rerun else selection.parts(labels, finished=finished),
        left_out=dict(plan.left_out),
    )
    try:
        with profile.measuring(REPORT):
            whole = outcome.complete and selection.whole and not rerun
            outcome = finish(args, outcome, whole=whole, notes=notes)
    except UsageError as error:
        raise UsageError(f"{error}; --resume writes these results without running them again") from error
    if finished:
        journal.discard()
    elif not limit.reached:
        return outcome, INTERRUPTED
    return outcome, 2 if bad_input else exit_status(args, outcome)


def _run_plan(
    args: argparse.Namespace,
    plan: Plan,
    settings: Settings,
    after: Hook,
    journal: Journal,
    limit: FailureLimit,
    notes: list[str],
) -> tuple[list[Result], bool]:
    """The results, and whether they are all there."""
    results = journal.read() if args.resume else []
    if args.resume:
        notes.append(f"Resumed: {count(len(results), 'result')} kept from a run that was cut short")
    done = {(result.case, result.target) for result in results}
    rest = plan.narrowed(lambda case, target: (case.info.id, str(target)) not in done) if done else plan
    sources = {(job.case.info.id, str(each)): job.case.source for job in rest.jobs for each in job.targets}
    start = functools.partial(_run_on_cluster, args.cluster) if args.cluster else run_plan
    try:
        with (
            journal.recording(resume=args.resume),
            progress.of_results(plan.size, len(results)) as advance,
            closing(start(rest, settings, after)) as arriving,
        ):
            if args.summary:
                # While the workers start.
                threading.Thread(target=importlib.import_module, args=["opdiff.cli.summary"]).start()
            for result in arriving:
                results.append(_located(result, sources[result.case, result.target], settings))
                journal.add(results[-1])
                advance(result)
                if limit.is_reached_by(result) and len(results) < plan.size:
                    so_far = f"{len(results):,} of {plan.size:,} results"
                    notes.append(f"Stopped at --max-failures, after {so_far}; --resume does the rest")
                    break
    except KeyboardInterrupt:
        notes.append(f"Interrupted after {len(results)} of {plan.size} results; --resume does the rest")
    return results, len(results) == plan.size


def _run_on_cluster(
    address: str, plan: Plan, settings: Settings, after: Hook
) -> Generator[Result, None, None]:
    from opdiff.engine.cluster import run_on_cluster

    return run_on_cluster(address, plan, settings, after)


def _hook(args: argparse.Namespace, artifacts: Path | None) -> Hook:
    if args.cluster and (args.reproducer or artifacts):
        raise UsageError("a cluster's workers cannot write files here; rerun the findings without --cluster")
    diagnose = Diagnose(args.reproducer)
    if artifacts is None:
        return diagnose
    from opdiff.bundles.artifacts import KeepArtifacts

    artifacts.mkdir(parents=True, exist_ok=True)
    return KeepArtifacts(artifacts, diagnose)


def _located(result: Result, source: Source, settings: Settings) -> Result:
    """With its source and, if it failed, the command that reruns it."""
    return replace(
        result, source=source.location, command="" if result.ok else rerun_command(source, result, settings)
    )


def _in_order(jobs: Sequence[Job], results: Iterable[Result]) -> list[Result]:
    """That of the suites."""
    arrived = {(result.case, result.target): result for result in results}
    planned = ((job.case.info.id, str(target)) for job in jobs for target in job.targets)
    return [arrived.pop(key) for key in planned if key in arrived]
