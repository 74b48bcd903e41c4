"""`opdiff run`."""

import argparse
import shlex
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from opdiff.bundles.artifacts import KeepArtifacts
from opdiff.cli import terminal
from opdiff.cli.main import INTERRUPTED
from opdiff.cli.options import add_engine_options, decisive_flags, settings_from, targets_text
from opdiff.cli.outputs import add_output_options, check_outputs, finish
from opdiff.cli.selecting import Selection, add_selection_options, select
from opdiff.compat.iree.flags import harness_flags
from opdiff.core.errors import UsageError
from opdiff.core.result import Result
from opdiff.diagnose.hook import Diagnose
from opdiff.engine import registry
from opdiff.engine.batch import Hook, Job
from opdiff.engine.cluster import run_on_cluster
from opdiff.engine.journal import Journal
from opdiff.engine.plan import Plan, make_plan
from opdiff.engine.run import miscounted_rejections, run_plan
from opdiff.engine.settings import Settings
from opdiff.report.messages import count
from opdiff.report.results_file import Results, read_results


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
    targets = registry.parse_targets(targets_text(args))
    settings = replace(
        settings_from(args), upstream_tolerance=args.tolerance == "upstream", pack=not args.no_pack
    )
    check_outputs(args)
    after = _hook(args, harness.artifacts_dir)
    selection = select(args, settings)
    plan = make_plan(selection.cases, targets, settings)
    if wanted is not None:
        plan = _narrowed(plan, lambda case, target: (case, target) in wanted)
    notes = _notes(selection, plan)
    if not plan.jobs:
        raise UsageError("; ".join(["no case of this selection can run", *notes]))

    journal = Journal(plan, settings)
    results = journal.read() if args.resume else []
    if args.resume:
        notes.append(f"Resumed: {count(len(results), 'result')} kept from a run that was cut short")
    done = {(result.case, result.target) for result in results}
    rest = _narrowed(plan, lambda case, target: (case, target) not in done) if done else plan
    complete = True
    try:
        with (
            journal.recording(resume=args.resume),
            terminal.progress(plan.size, len(results)) as advance,
            closing(_start(args, rest, settings, after)) as arriving,
        ):
            for result in arriving:
                journal.add(result)
                results.append(result)
                advance(result)
    except KeyboardInterrupt:
        complete = False
        notes.append(f"Interrupted after {len(results)} of {plan.size} results; --resume does the rest")

    results = _in_order(plan.jobs, results, settings)
    results += miscounted_rejections(plan.jobs, results)
    whole = complete and selection.whole and not selection.broken and wanted is None
    status = finish(
        args, Results(results, registry.versions(plan.routes), complete), whole=whole, notes=notes
    )
    if not complete:
        return INTERRUPTED
    journal.discard()
    return 2 if selection.broken else status


def _hook(args: argparse.Namespace, artifacts: Path | None) -> Hook:
    if args.cluster and (args.reproducer or artifacts):
        raise UsageError("a cluster's workers cannot write files here; rerun the findings without --cluster")
    diagnose = Diagnose(args.reproducer)
    if artifacts is None:
        return diagnose
    artifacts.mkdir(parents=True, exist_ok=True)
    return KeepArtifacts(artifacts, diagnose)


def _start(
    args: argparse.Namespace, plan: Plan, settings: Settings, after: Hook
) -> Generator[Result, None, None]:
    if args.cluster:
        return run_on_cluster(args.cluster, plan, settings, after)
    return run_plan(plan, settings, after)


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


def _notes(selection: Selection, plan: Plan) -> list[str]:
    return selection.notes + [
        f"Left out {count(number, 'result')}: {why}" for why, number in plan.left_out.items()
    ]


def _in_order(jobs: Sequence[Job], results: Iterable[Result], settings: Settings) -> list[Result]:
    """In the order of the suites, each with its source and, if it failed, the command that reruns it."""
    arrived = {(result.case, result.target): result for result in results}
    flags = decisive_flags(settings)
    ordered = []
    for job in jobs:
        source = job.case.source
        for target in job.targets:
            if result := arrived.pop((job.case.info.id, str(target)), None):
                words = ["opdiff", "run", source.location, "-t", result.target, "--case", result.case, *flags]
                words += ["--", *source.arguments] if source.arguments else []
                ordered.append(
                    replace(result, source=source.location, command="" if result.ok else shlex.join(words))
                )
    return ordered
