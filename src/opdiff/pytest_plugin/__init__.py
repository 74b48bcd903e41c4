"""Runs opdiff's suites under pytest.

pytest loads this in every project of the environment, so it imports nothing until a suite turns up.
"""

import sys
from collections.abc import Generator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opdiff").addoption
    add(
        "--opdiff-target",
        action="append",
        metavar="TARGETS",
        help="comma-separated NAME[:OPTION]... to run suites on (default: as for `opdiff run`)",
    )
    add("--opdiff-known", metavar="FILE", help="the known failures, which become strict xfails")
    add(
        "--opdiff-suite",
        action="append",
        default=[],
        metavar="SUITE",
        help="also collect a catalog name, a bundle or another harness's file",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opdiff: a case of an opdiff suite on one target")
    if config.getoption("opdiff_target") or config.getoption("opdiff_known"):
        from opdiff.pytest_plugin.runner import runner

        # A mistake in them is said once, before anything is collected.
        runner(config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and collector.config.getoption("opdiff_suite"):
        from opdiff.pytest_plugin.items import NamedSuites

        report.result.append(NamedSuites.from_parent(collector, name="opdiff", nodeid="opdiff"))
    elif isinstance(collector, pytest.Module) and report.passed and "opdiff.suites.suite" in sys.modules:
        # Only a process that has imported that module can hold a suite.
        from opdiff.pytest_plugin.items import add_suites

        return add_suites(collector, report)
    return report
