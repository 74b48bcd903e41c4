"""`opdiff run`."""

import argparse
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from opdiff import catalog
from opdiff.bundles.actual import judge_outputs
from opdiff.bundles.artifacts import KeepArtifacts
from opdiff.bundles.bundle_writer import portable_spelling
from opdiff.cli import terminal
from opdiff.cli.main import INTERRUPTED
from opdiff.cli.options import add_engine_options, rerun_command, settings_from, targets_text
from opdiff.cli.outputs import add_output_options, check_outputs, finish
from opdiff.cli.selecting import add_selection_options, plan_for, select
from opdiff.compat.iree.flags import harness_flags
from opdiff.core.errors import UsageError
from opdiff.core.result import Result
from opdiff.diagnose.hook import Diagnose
from opdiff.engine import ready_made, registry
from opdiff.engine.batch import Hook, Job
from opdiff.engine.cluster import run_on_cluster
from opdiff.engine.journal import Journal
from opdiff.engine.plan import Plan
from opdiff.engine.run import miscounted_rejections, run_plan
from opdiff.engine.settings import DEFAULT_TIMEOUT, Settings
from opdiff.report.messages import count
from opdiff.report.results_file import Results, read_results

# The catalog's cases take a second or two, and one hang must not cost a quick run minutes.
_QUICK_TIMEOUT = 20.0


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    add_engine_options(parser)
    add = parser.add_argument_group("running").add_argument
    add(
        "--tolerance",
        choices=["budget", "upstream"],
        default="budget",
        help="upstream: judge another harness's tests by its own thresholds",
    )
    add("--rerun-failed", type=Path, metavar="RESULTS", help="only what did not pass in this results file")
    add("--resume", action="store_true", help="keep the results of this same run if it was cut short")
    add("--no-pack", action="store_true", help="convert each case as a model of its own")
    add("--reproducer", type=Path, metavar="DIR", help="write the smallest graph that shows each finding")
    add("--actual", type=Path, metavar="DIR", help="judge a bundle by the outputs that a device wrote here")
    add("--cluster", metavar="ADDRESS", help="run on the workers of this Dask scheduler")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    harness = harness_flags(args.file_flags)
    args.targets = [harness.targets] if harness.targets else args.targets
    args.reference = harness.reference or args.reference
    wanted = _failed_before(args) if args.rerun_failed else None
    if wanted is not None and not wanted:
        print(f"Nothing failed in {args.rerun_failed}.")
        return 0
    targets = registry.parse_targets(targets_text(args)) if args.targets else []
    upstream = args.tolerance == "upstream"
    settings = replace(settings_from(args), upstream_tolerance=upstream, pack=not args.no_pack)
    check_outputs(args)
    after = _hook(args, harness.artifacts_dir)
    selection = select(args, settings)
    small = all(catalog.owns(case.source) for case in selection.cases)
    if args.quick and small and settings.timeout == DEFAULT_TIMEOUT:
        settings = replace(settings, timeout=_QUICK_TIMEOUT)
    notes: list[str] = []
    if args.actual:
        cases = [
            case
            for case in selection.cases
            if not targets or case.info.made_for in map(portable_spelling, targets)
        ]
        if not cases:
            raise UsageError(f"the bundle has no case that was made for {targets_text(args)}")
        outcome = Results(list(judge_outputs(cases, args.actual, settings)), registry.versions([]))
    else:
        targets = targets or ready_made.own_targets(selection.cases) or registry.parse_targets(None)
        plan, notes = plan_for(selection, targets, settings)
        if wanted is not None:
            plan = _narrowed(plan, lambda case, target: (case, target) in wanted)
            if not plan.jobs:
                raise UsageError(f"nothing that failed in {args.rerun_failed} is in this selection")
        outcome = _carry_out(args, plan, settings, after, notes)
    whole = outcome.complete and selection.whole and not selection.broken and wanted is None
    status = finish(args, outcome, whole=whole, notes=notes)
    return INTERRUPTED if not outcome.complete else 2 if selection.broken else status


def _carry_out(
    args: argparse.Namespace, plan: Plan, settings: Settings, after: Hook, notes: list[str]
) -> Results:
    journal = Journal(plan, settings)
    results = journal.read() if args.resume else []
    if args.resume:
        notes.append(f"Resumed: {count(len(results), 'result')} kept from a run that was cut short")
    done = {(result.case, result.target) for result in results}
    rest = _narrowed(plan, lambda case, target: (case, target) not in done) if done else plan
    start = functools.partial(run_on_cluster, args.cluster) if args.cluster else run_plan
    try:
        with (
            journal.recording(resume=args.resume),
            terminal.progress(plan.size, len(results)) as advance,
            closing(start(rest, settings, after)) as arriving,
        ):
            for result in arriving:
                journal.add(result)
                results.append(result)
                advance(result)
    except KeyboardInterrupt:
        notes.append(f"Interrupted after {len(results)} of {plan.size} results; --resume does the rest")
    if complete := len(results) == plan.size:
        journal.discard()
    results = _in_order(plan.jobs, results, settings)
    results += miscounted_rejections(plan.jobs, results)
    return Results(results, registry.versions(plan.routes), complete)


def _hook(args: argparse.Namespace, artifacts: Path | None) -> Hook:
    if args.cluster and (args.reproducer or artifacts):
        raise UsageError("a cluster's workers cannot write files here; rerun the findings without --cluster")
    diagnose = Diagnose(args.reproducer)
    if artifacts is None:
        return diagnose
    artifacts.mkdir(parents=True, exist_ok=True)
    return KeepArtifacts(artifacts, diagnose)


def _failed_before(args: argparse.Namespace) -> set[tuple[str, str]]:
    """The cases and targets to run again. Their suites and targets become the defaults."""
    failed = [result for result in read_results(args.rerun_failed).results if not result.ok]
    args.suites = args.suites or list(dict.fromkeys(result.source or result.suite for result in failed))
    args.targets = args.targets or list(dict.fromkeys(result.target for result in failed))
    return {(result.case, result.target) for result in failed}


def _narrowed(plan: Plan, keep: Callable[[str, str], bool]) -> Plan:
    jobs = (
        Job(job.case, tuple(target for target in job.targets if keep(job.case.info.id, str(target))))
        for job in plan.jobs
    )
    return replace(plan, jobs=[job for job in jobs if job.targets])


def _in_order(jobs: Sequence[Job], results: Iterable[Result], settings: Settings) -> list[Result]:
    """In the order of the suites, each with its source and, if it failed, the command that reruns it."""
    arrived = {(result.case, result.target): result for result in results}
    ordered = []
    for job in jobs:
        source = job.case.source
        for target in job.targets:
            if result := arrived.pop((job.case.info.id, str(target)), None):
                command = "" if result.ok else rerun_command(source, result, settings)
                ordered.append(replace(result, source=source.location, command=command))
    return ordered
