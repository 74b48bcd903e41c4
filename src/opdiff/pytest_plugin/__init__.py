"""Runs opdiff's suites under pytest.

pytest loads this in every project of the environment, so it imports nothing until a suite turns up.
Its hooks are written so that old releases of pytest load them too.
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from types import ModuleType
from typing import Any

import pytest

_TOO_OLD = "opdiff's suites need pytest 7 or later; upgrade it, or use `opdiff run`"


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
    if _is_too_old() and any(map(config.getoption, ("opdiff_target", "opdiff_known", "opdiff_suite"))):
        raise pytest.UsageError(_TOO_OLD)
    if config.getoption("opdiff_target") or config.getoption("opdiff_known"):
        from opdiff.pytest_plugin.runner import runner

        # A mistake in them is said once, before anything is collected.
        runner(config)


def _is_too_old() -> bool:
    return not hasattr(pytest, "StashKey")


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    outcome = yield
    if outcome.excinfo:
        return
    report = outcome.get_result()
    if isinstance(collector, pytest.Session) and collector.config.getoption("opdiff_suite"):
        from opdiff.pytest_plugin.items import NamedSuites

        report.result.append(NamedSuites.from_parent(collector, name="opdiff", nodeid="opdiff"))
    elif isinstance(collector, pytest.Module) and report.passed and _has_suites(collector):
        if _is_too_old():
            outcome.force_result(type(report)(collector.nodeid, "failed", _TOO_OLD, []))
            return
        from opdiff.pytest_plugin.items import add_suites

        outcome.force_result(add_suites(collector, report))


def _has_suites(collector: pytest.Module) -> bool:
    """Whether it makes or names one. Only a process that has imported their module can hold any."""
    if "opdiff.suites.suite" not in sys.modules or not isinstance(module := collector.obj, ModuleType):
        return False
    from opdiff.suites.files import suites_in
    from opdiff.suites.suite import origins

    return bool(suites_in(module)) or any(getattr(module, "__file__", None) in files for files in origins)
