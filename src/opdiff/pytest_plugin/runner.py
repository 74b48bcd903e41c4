"""The engine, for the length of one pytest session."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from opdiff import sources
from opdiff.core.errors import UsageError
from opdiff.core.result import Result
from opdiff.core.target import Target
from opdiff.diagnose.hook import Diagnose
from opdiff.engine import registry, target_text
from opdiff.engine.batch import Job, run_batch
from opdiff.engine.executor import Executor
from opdiff.engine.options import configured
from opdiff.engine.plan import Plan, list_cases, make_plan
from opdiff.engine.rejections import count_id, miscounted
from opdiff.engine.run import preload
from opdiff.engine.steps import CaseRef
from opdiff.report.known.file import read_known
from opdiff.report.known.review import Review

_RUNNER = pytest.StashKey["Runner"]()


class Runner:
    """Its settings are those of `opdiff run` here, so the configuration file's defaults hold."""

    def __init__(self, config: pytest.Config) -> None:
        asked, self.settings = configured({"targets": config.getoption("opdiff_target")})
        self.targets = target_text.parse_targets(asked)
        self._asked_for = asked is not None
        self._listed: list[CaseRef] = []
        self._miscounts: dict[str | None, list[Result]] = {}
        path = config.getoption("opdiff_known")
        self._known = read_known(config.invocation_params.dir / path) if path else None
        self._config = config
        self._plan = Plan()
        self._executor: Executor | None = None
        self._review: Review | None = None
        self._diagnose = Diagnose(None)

    def cases(self, suites: Sequence[str]) -> list[CaseRef]:
        """Raises UsageError for a suite that does not load."""
        resolved = sources.resolve(suites)
        listing = list_cases(resolved.found, self.settings)
        if problems := [
            *listing.problems.values(),
            *(f"these suites need: {how}" for how in resolved.left_out),
        ]:
            raise UsageError("\n".join(problems))
        plan = make_plan(listing.cases, self.targets, self.settings)
        self._plan.jobs += plan.jobs
        self._plan.routes |= plan.routes
        self._listed += listing.cases
        return listing.cases

    def obstacle(self, case: CaseRef, target: Target) -> str | None:
        return next(iter(make_plan([case], [target], self.settings).left_out), None)

    def is_idle(self, case: CaseRef, target: Target) -> bool:
        """Whether no case at all runs of this suite of the user's, or on this target that was asked for."""
        jobs = self._plan.jobs
        suite_runs = any(job.case.info.suite == case.info.suite for job in jobs)
        return not (suite_runs or case.source.plain) or (
            self._asked_for and all(target not in job.targets for job in jobs)
        )

    def run(self, case: CaseRef, target: Target) -> Result:
        if self._executor is None:
            preload(self._plan, self.settings)
            executor = self._executor = Executor(self.settings).__enter__()
            self._config.add_cleanup(lambda: executor.__exit__())
        (result,) = run_batch(self._executor, [Job(case, (target,))], self._diagnose)
        if not result.declared or (group := count_id(case.info)) is None:
            return result
        if group not in self._miscounts:
            self._miscounts[group] = miscounted(self._listed, [result], self.settings)
        wrong = self._miscounts[group]
        return (
            replace(result, declared=False, message=f"{wrong[0].message}: {result.message}")
            if wrong
            else result
        )

    @property
    def review(self) -> Review | None:
        """Made on first use, when collection has found every route."""
        if self._known and self._review is None:
            self._review = Review(self._known, registry.versions(self._plan.routes))
        return self._review


def runner(config: pytest.Config) -> Runner:
    if _RUNNER not in config.stash:
        try:
            config.stash[_RUNNER] = Runner(config)
        except UsageError as error:
            raise pytest.UsageError(f"opdiff: {error}") from None
    return config.stash[_RUNNER]
