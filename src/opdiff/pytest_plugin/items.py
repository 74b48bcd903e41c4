"""One test item for each case and target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from opdiff.cli.options import rerun_command
from opdiff.core.errors import UsageError
from opdiff.core.result import Verdict
from opdiff.core.target import Target
from opdiff.engine.steps import CaseRef
from opdiff.pytest_plugin.runner import runner
from opdiff.report.describe import describe
from opdiff.report.messages import log_excerpt

_LONGEST_LOG = 8000


class CaseItem(pytest.Item):
    def __init__(self, *, parent: pytest.Collector, case: CaseRef, target: Target) -> None:
        name = _name(case.info.id, target)
        # The id that pytest 9.2 would derive from a name with brackets is not the one that --lf reads back.
        super().__init__(name, parent, nodeid=f"{parent.nodeid}::{name}")
        self.case, self.target = case, target
        self.extra_keyword_matches.update(case.info.ops)
        self.add_marker("opdiff")

    def runtest(self) -> None:
        engine = runner(self.config)
        if obstacle := engine.obstacle(self.case, self.target):
            if engine.is_idle(self.case, self.target):
                pytest.fail(
                    f"nothing of this suite, or nothing on {self.target}, can run: {obstacle}", pytrace=False
                )
            pytest.skip(f"left out: {obstacle}")
        result = engine.run(self.case, self.target)
        if engine.review:
            result = engine.review.mark(result)
            if result.known is not None:
                pytest.xfail(result.known)
            strict = [rule for rule in engine.review.selecting(result) if rule.strict]
            if strict and result.verdict is Verdict.PASS:
                where = f"{engine.review.known.path}, line {strict[0].line}"
                pytest.fail(f"[XPASS(strict)] {strict[0].reason} ({where})", pytrace=False)
        if result.declared:
            pytest.skip(f"rejected, as its suite declares: {result.message}")
        if not result.ok:
            self.add_report_section("call", "log", log_excerpt(result.log, _LONGEST_LOG))
            command = rerun_command(self.case.source, result, engine.settings)
            pytest.fail(describe(replace(result, command=command)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class NamedSuites(pytest.Collector):
    """The suites that --opdiff-suite names."""

    def collect(self) -> list[CaseItem]:
        return _items(self, _cases(self, self.config.getoption("opdiff_suite")))


def add_suites(module: pytest.Module, report: pytest.CollectReport) -> pytest.CollectReport:
    """With an item for each case of the suites that the module makes or names."""
    try:
        report.result.extend(_items(module, _cases(module, [str(module.path)])))
    except module.CollectError as error:
        return pytest.CollectReport(module.nodeid, "failed", str(error), [])
    return report


def _cases(collector: pytest.Collector, suites: Sequence[str]) -> list[CaseRef]:
    try:
        return runner(collector.config).cases(suites)
    except (UsageError, pytest.UsageError) as error:
        raise collector.CollectError(str(error)) from None


def _items(parent: pytest.Collector, cases: Iterable[CaseRef]) -> list[CaseItem]:
    return [
        CaseItem.from_parent(parent, case=case, target=target)
        for case in cases
        for target in runner(parent.config).targets
    ]


def _name(case: str, target: Target) -> str:
    """As pytest names a parametrized test, so that `file.py::suite` selects the whole suite."""
    return f"{case[:-1]}-{target}]" if case.endswith("]") else f"{case}[{target}]"
