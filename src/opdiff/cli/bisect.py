"""`opdiff bisect`."""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from packaging.version import Version

from opdiff.cli import terminal
from opdiff.cli.model_options import add_model_options, files_to_read, model_among
from opdiff.cli.options import add_engine_options
from opdiff.cli.selecting import add_selection_options, plan_for, select
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable, write_atomically
from opdiff.core.plugins import PYTHON, RELEASES
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.diagnose import python_files
from opdiff.diagnose.bisection import Bisection, Boundary, State
from opdiff.diagnose.check import plan_check, prepared
from opdiff.engine import registry, releases, target_text
from opdiff.engine.evaluation import evaluate
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.options import configured
from opdiff.engine.progress import Status
from opdiff.engine.run import preload, run_plan
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.engine.trial import Trial, build_trial
from opdiff.packages import installed_version
from opdiff.report.messages import count, first_line, shorten, way_of

_LONGEST_REASON = 200
_FAULTS = (Verdict.MISMATCH, Verdict.CRASH, Verdict.TIMEOUT)


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser, "a model, ")
    add = parser.add_argument_group("releases").add_argument
    add("--package", metavar="NAME", help="the package on the route to vary (default: the runtime's)")
    add("--good", type=releases.version_of, metavar="X", help="a release in which the case passes")
    add(
        "--bad",
        type=releases.version_of,
        metavar="X",
        help="one in which it fails (default: the installed one)",
    )
    add("--json", type=Path, metavar="FILE", help="write the answer")
    add_model_options(parser)
    add_engine_options(parser)


def run(args: argparse.Namespace) -> int:
    asked, settings = configured(vars(args))
    if not (args.suites or args.ids):
        raise UsageError("name the suite or the model to bisect")
    if asked is None or len(targets := target_text.parse_targets(asked)) != 1:
        raise UsageError("bisect takes one target; name it with -t")
    (target,) = targets
    if PYTHON.name in target.options and RELEASES.name not in target.options:
        raise UsageError(f"target {target} names an environment, so its releases cannot be varied")
    package = releases.package_named(args.package or releases.own_package(target), target)
    if args.json:
        require_writable(args.json)
    with _trial(args, target, settings) as (executor, trial):
        converters = map(registry.converter, executor.route(trial.start_for(target), target).converters)
        used = {releases.own_package(target), *(name for each in converters for name in each.own_packages)}
        if package not in used:
            raise UsageError(
                f"{package} is not on this case's route to {target}, which has {', '.join(sorted(used))}"
            )
        search = _Search(executor, trial, target, package, releases.published(package))
        boundary = search.boundary(args.good, args.bad)
    good, bad = (None if at is None else search.versions[at] for at in (boundary.good, boundary.bad))
    print(search.conclusion(boundary))
    if args.json:
        fixed = boundary.good is not None and boundary.bad is not None and boundary.bad < boundary.good
        answer: dict[str, object] = {"package": package, "last_good": good, "first_bad": bad, "fixed": fixed}
        answer |= {"case": trial.info.id, "target": str(target), "tried": search.tried}
        write_atomically(args.json, msgspec.json.format(msgspec.json.encode(answer)) + b"\n")
    return 1 if bad is None else 0


@contextmanager
def _trial(args: argparse.Namespace, target: Target, settings: Settings) -> Iterator[tuple[Executor, Trial]]:
    request = model_among(args, "bisected")
    read = [*args.suites, *(files_to_read(request) if request else ())]
    if args.json and any(Path(each).resolve() == args.json.resolve() for each in read):
        raise UsageError(f"--json {args.json} would overwrite an input")
    try:
        if request is None:
            with Executor(settings) as executor:
                yield executor, build_trial(executor, _only_case(args, target, settings))
            return
        with tempfile.TemporaryDirectory(prefix="opdiff-") as scratch:
            name, request = str(request.model), python_files.resolved(request, settings, Path(scratch))
            with prepared(
                name, request, plan_check(request, [target], settings, True), settings, Status()
            ) as model:
                if isinstance(model.trial, Failure):
                    raise model.trial
                yield model.executor, model.trial
    except Failure as failure:
        raise UsageError(f"the case is {failure.verdict} at {failure.stage}: {failure.message}") from None


def _only_case(args: argparse.Namespace, target: Target, settings: Settings) -> CaseRef:
    """Of several, the one that fails."""
    selection = select(args, settings)
    if not selection.cases:
        raise UsageError("there is no case to bisect")
    plan = plan_for(selection, [target], settings, asked_for=True)[0]
    preload(plan, settings)
    cases = [job.case for job in plan.jobs]
    if cases[1:]:
        failing = {result.case for result in run_plan(plan, settings) if not result.ok}
        if len(failing) != 1:
            example = min(failing, default=cases[0].info.id)
            said = f"{len(failing)} of {count(len(cases), 'case')} fail on {target}"
            raise UsageError(f"{said}; choose one, as in --case '{example}'")
        cases = [case for case in cases if case.info.id in failing]
    if cases[0].is_script:
        raise UsageError(f"{cases[0].info.id} is a test that runs its own models, which bisect cannot take")
    return cases[0]


class _Search:
    """The first release that fails decides the way, and one that fails in another is skipped."""

    def __init__(
        self, executor: Executor, trial: Trial, target: Target, package: str, versions: Sequence[str]
    ) -> None:
        self._executor, self._trial, self._target, self._package = executor, trial, target, package
        self.versions = list(versions)
        self.tried: list[dict[str, str]] = []
        self._way: object = None
        self._any_failure_counts = False

    def boundary(self, good: str | None, bad: str | None) -> Boundary:
        own = self._target.pairs(RELEASES.name).get(self._package) or installed_version(self._package)
        named = [each for each in (good, bad) if each]
        self.versions = sorted(
            {Version(each): each for each in (*named, *self.versions)}.values(), key=Version
        )
        places = {Version(each): at for at, each in enumerate(self.versions)}
        search = Bisection(len(self.versions), self._test)
        start = places.get(Version(Version(bad or own or "0").public), len(self.versions) - 1)
        # The release that a user has in mind may also fail by an error.
        self._any_failure_counts = True
        state = search.state(start)
        self._any_failure_counts = False
        for flag, version, wanted in (("--bad", bad, State.BAD), ("--good", good, State.GOOD)):
            if version and search.state(places[Version(version)]) is not wanted:
                said = next(each for each in self.tried if Version(each["version"]) == Version(version))
                raise UsageError(f"{flag} {version} is not {wanted}: {said['reason'] or 'the case passes'}")
        if good and state is State.BAD:
            return search.between(places[Version(good)], start)
        if state is State.SKIPPED:
            found = places[Version(good)] if good else search.find(State.BAD, start)
            found = search.find(State.GOOD, start) if found is None else found
            if found is None:
                raise UsageError(f"no release of {self._package} that was tried can run the case")
            start = found
        return search.around(start)

    def _test(self, at: int) -> State:
        try:
            target = releases.installed(releases.with_release(self._target, self._package, self.versions[at]))
        except releases.Uninstallable as error:
            state, reason = State.SKIPPED, str(error)
        else:
            result = evaluate(self._executor, self._trial, target).result()
            # Its worker holds a process for each release.
            self._executor.sandbox.close()
            state, reason = self._state(result), result.message and f"{result.verdict}: {result.message}"
        reason = shorten(first_line(reason), _LONGEST_REASON)
        self.tried.append({"version": self.versions[at], "state": state, "reason": reason})
        line = f"{self._package} {self.versions[at]}: {state}" + f" ({reason})" * bool(reason)
        terminal.console().print(terminal.plain(line), soft_wrap=True)
        return state

    def _state(self, result: Result) -> State:
        if result.verdict is Verdict.PASS:
            return State.GOOD
        faults = (*_FAULTS, *(Verdict.ERROR, Verdict.UNSUPPORTED) * self._any_failure_counts)
        if self._way is None and result.verdict in faults and result.stage is not Stage.BUDGET:
            self._way = way_of(result)
        return State.BAD if way_of(result) == self._way else State.SKIPPED

    def conclusion(self, boundary: Boundary) -> str:
        ran = count(sum(each["state"] != State.SKIPPED for each in self.tried), "release")
        if boundary.bad is None:
            return f"The case passes in each of the {ran} of {self._package} that ran."
        bad = f"{self._package} {self.versions[boundary.bad]}"
        if boundary.good is None:
            return f"The fault is in each of the {ran} that ran, back to {bad}."
        good, (low, high) = self.versions[boundary.good], sorted((boundary.good, boundary.bad))
        said = f"The fault came with {bad}; {good} is the last without it."
        if boundary.bad < boundary.good:
            said = f"The fault was fixed in {self._package} {good}; {self.versions[low]} is the last with it."
        between = self.versions[low + 1 : high]
        return said + f" It may be {', '.join(between)}, which could not be tried." * bool(between)
