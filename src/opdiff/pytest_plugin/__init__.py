"""Runs opdiff's suites under pytest.

pytest loads this in every project of the environment, so it imports nothing until a suite turns up.
"""

import sys
from collections.abc import Generator
from typing import Any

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


def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> Any:
    # Only a file that has imported this module can hold a suite.
    authoring = sys.modules.get("opdiff.suites.suite")
    if authoring is None or not isinstance(collector, pytest.Module):
        return None
    members: list[Any] = obj if type(obj) is list else [obj]
    if not (names := {each.name for each in members if issubclass(type(each), authoring.Suite)}):
        return None
    from opdiff.pytest_plugin.items import items_in_module

    return items_in_module(collector, names)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and collector.config.getoption("opdiff_suite"):
        from opdiff.pytest_plugin.items import NamedSuites

        report.result.append(NamedSuites.from_parent(collector, name="opdiff", nodeid="opdiff"))
    return report
