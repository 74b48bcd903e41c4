"""`opdiff fuzz`."""

import argparse
import hashlib
import math
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.cli import progress
from opdiff.cli.failure_limit import FailureLimit, add_failure_limit
from opdiff.cli.main import INTERRUPTED
from opdiff.cli.options import add_engine_options, decisive_flags
from opdiff.cli.outputs import add_output_options, check_outputs, exit_status, finish
from opdiff.cli.selecting import add_shard_option
from opdiff.core import fingerprint
from opdiff.core.case import CaseInfo
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable
from opdiff.core.model_format import model_format
from opdiff.core.result import Result, Verdict
from opdiff.core.target import Target
from opdiff.engine import registry, target_text
from opdiff.engine.cluster import ClusterPool
from opdiff.engine.executor import preload, tools_of
from opdiff.engine.options import configured, count_of, seconds_of
from opdiff.engine.plan import Plan, make_plan
from opdiff.engine.pool import Pool
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.fuzz import batch, ids, like
from opdiff.fuzz.batch import Cause, Report
from opdiff.fuzz.dialect import FRAMEWORKS, LIKE, Dialect, dialect_of
from opdiff.fuzz.run import Fuzzing, Limits
from opdiff.fuzz.saving import save
from opdiff.report.messages import count
from opdiff.report.results_file import Results, RunPart

_DEFAULT_SECONDS = 60
# Generated graphs are small, and one hang must not take the whole of a run.
_TIMEOUT = 20.0


def _framework(text: str) -> str:
    name = text.strip().lower()
    return {"tf": "tensorflow", "pytorch": "torch"}.get(name, name)


def _seed(text: str) -> int:
    if not text.strip().isdecimal() or int(text) >= 1 << 64:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2^64 - 1")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("generating cases")
    add, limit = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add(
        "--from",
        dest="framework",
        type=_framework,
        choices=list(FRAMEWORKS),
        help="the framework to write them in (default: the first that reaches every target)",
    )
    limit("--time", metavar="SECONDS", help=f"stop after so long (default: {_DEFAULT_SECONDS})")
    limit("--cases", metavar="N", help="stop after so many")
    add("--seed", type=_seed, metavar="N", help="the same seed gives the same cases (default: a new one)")
    add(LIKE, action="append", metavar="MODEL", help="draw from this model's operators (repeatable)")
    add_shard_option(group)
    add_engine_options(parser)
    add = parser.add_argument_group("running").add_argument
    add("--save", type=Path, metavar="DIR", help="keep a shrunk case for each cause, as a suite")
    add("--no-pack", action="store_true", default=None, help="convert each case as a model of its own")
    add_failure_limit(add)
    add("--cluster", metavar="ADDRESS", help="run on the workers of this Dask scheduler")
    add_output_options(parser)


def run(args: argparse.Namespace) -> int:
    limits = _limits(args)
    asked, settings = configured(vars(args))
    timeout = settings.timeout if settings.timeout_was_set else _TIMEOUT
    settings = replace(settings, timeout=timeout, cache=False, suspects=False)
    targets = target_text.parse_targets(asked)
    check_outputs(args, args.like or ())
    if args.save:
        _require_folder(args.save)
    dialect = _dialect(args, targets, settings, asked is not None)
    plan = _plan(dialect, targets, settings)
    if not plan.jobs or (asked and plan.left_out):
        raise UsageError(f"cases from {dialect.name} cannot run: {'; '.join(plan.left_out)}")
    seed = secrets.randbelow(10**6) if args.seed is None else args.seed
    fuzzing, saved = Fuzzing(dialect, seed, plan.jobs[0].targets), dict[Cause, str]()
    notes = [*dialect.notes, *(f"Left out a target: {why}" for why in plan.left_out)]
    finished, failures = False, FailureLimit(args, plan)
    try:
        _fuzz(args, fuzzing, dialect, plan, settings, limits, saved, failures)
        finished = not failures.reached
        notes += ["Stopped at --max-failures"] * failures.reached
    except KeyboardInterrupt:
        notes.append("Interrupted; all that was found is kept")
    reports = fuzzing.reports()
    results = [_completed(each, dialect, settings, saved) for each in reports]
    if finished and not results:
        raise UsageError(f"no case was judged in {limits.seconds:g} s; give it more with --time")
    digest = hashlib.sha256(repr((dialect.name, dialect.like, seed, limits.cases)).encode()).hexdigest()[:16]
    parts = tuple(RunPart(str(each), digest, *limits.shard, finished) for each in plan.jobs[0].targets)
    outcome = Results(
        results, registry.versions(plan.routes), finished, parts, processor=fingerprint.of_processor()
    )
    notes.append(_tally(reports, seed, args.save if saved else None))
    status = exit_status(args, finish(args, outcome, whole=False, notes=notes))
    return status if finished or failures.reached else INTERRUPTED


def _limits(args: argparse.Namespace) -> Limits:
    shard = args.shard or (1, 1)
    if shard[1] > 1 and args.seed is None:
        raise UsageError("shards must share a seed; add --seed N")
    try:
        if args.cases is None:
            return Limits(seconds_of(_DEFAULT_SECONDS if args.time is None else args.time), None, shard)
        limits = Limits(math.inf, count_of(args.cases), shard)
    except UsageError as error:
        raise UsageError(f"{'--time' if args.cases is None else '--cases'}: {error}") from None
    if next(limits.numbers(), None) is None:
        raise UsageError("shard {}/{} has no case; use fewer shards".format(*shard))
    return limits


def _require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--save {folder} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "suite.py")


def _plan(dialect: Dialect, targets: Sequence[Target], settings: Settings) -> Plan:
    """For any one of its cases."""
    return make_plan([CaseRef(ids.source([]), CaseInfo("", "", (dialect.format,)))], targets, settings)


def _dialect(args: argparse.Namespace, targets: Sequence[Target], settings: Settings, asked: bool) -> Dialect:
    if args.like:
        found = like.read(args.like, settings)
        if args.framework not in (None, found.name):
            raise UsageError(
                f"--like {args.like[0]} gives cases from {found.name}, not from {args.framework}"
            )
        return found
    dialects = [dialect_of(name) for name in ([args.framework] if args.framework else FRAMEWORKS)]
    installed = [each for each in dialects if not model_format(each.format).missing()]
    if not installed:
        raise UsageError(
            f"{dialects[0].name} is not installed; run {model_format(dialects[0].format).missing()[0]}"
        )

    def unfit(dialect: Dialect) -> tuple[bool, bool]:
        plan = _plan(dialect, targets, settings)
        return bool(plan.left_out) if asked else not plan.jobs, asked and any(r.guesses for r in plan.routes)

    return min(installed, key=unfit)


def _fuzz(
    args: argparse.Namespace,
    fuzzing: Fuzzing,
    dialect: Dialect,
    plan: Plan,
    settings: Settings,
    limits: Limits,
    saved: dict[Cause, str],
    failures: FailureLimit,
) -> None:
    if args.cluster:
        pool: Pool[batch.Batch, batch.Message] = ClusterPool(batch.run, settings, args.cluster, plan.routes)
    else:
        preload(tools_of(plan.routes), [batch.__name__, type(dialect).__module__])
        pool = Pool(batch.run, settings)
    total = limits.cases and len(list(limits.numbers())) * len(plan.jobs[0].targets)
    seen = set()
    with pool, progress.of_results(total) as advance:
        for report in fuzzing.run(pool, limits):
            if (report.number, report.result.target) not in seen:
                seen.add((report.number, report.result.target))
                advance(report.result)
                continue
            # A failure comes a second time, when it is shrunk.
            is_new = report.script and report.cause not in saved and _is_kept(report.result)
            if report.cause and args.save and is_new:
                saved[report.cause] = str(save(args.save, dialect, report))
            if failures.is_reached_by(_completed(report, dialect, settings, saved)):
                return


def _is_kept(result: Result) -> bool:
    return result.verdict is not Verdict.UNSUPPORTED


def _completed(report: Report, dialect: Dialect, settings: Settings, saved: dict[Cause, str]) -> Result:
    result = report.result
    if not ids.is_id(result.case):
        return result
    own = ["--", *dialect.arguments] if dialect.arguments else []
    words = ["opdiff", "run", result.case, "-t", result.target, *decisive_flags(settings), *own]
    kept = saved.get(report.cause) if report.cause and report.script else None
    return replace(
        result, source=result.case, command="" if result.ok else shlex.join(words), reproducer=kept
    )


def _tally(reports: Sequence[Report], seed: int, folder: Path | None) -> str:
    graphs, ops = {each.number for each in reports}, {op for each in reports for op in each.result.ops}
    causes = {each.cause for each in reports if each.cause and _is_kept(each.result)}
    said = f"Seed {seed}: {count(len(graphs), 'graph')} with {count(len(ops), 'operator type')}"
    return f"{said}; {count(len(causes), 'cause')} besides refusals" + f", saved in {folder}" * bool(folder)
