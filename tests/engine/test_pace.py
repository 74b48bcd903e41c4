"""What is slow goes last and keeps its verdict, and the profile says whose time it was."""

import re

import pytest

from opdiff.engine import batch, timing
from opdiff.engine.timing import Pace, Spent

SUITE = """
    @opdiff.onnx_suite(grid(index=range(12)))
    def one_hangs(case, index):
        return case.op.Abs(case.input("x", (4 if index == 6 else 1,)))
"""


@pytest.fixture
def arrivals(monkeypatch, tmp_path):
    monkeypatch.setenv("OPDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(batch, "LEAST_PATIENCE", 0.5)
    monkeypatch.setattr("opdiff.engine.first_pass.ANSWER_AFTER_SECONDS", 0)
    seen = []
    monkeypatch.setattr("opdiff.engine.journal.Journal.add", lambda _, result: seen.append(result.verdict))
    return seen


def test_a_hang_comes_last_with_the_whole_timeout_and_is_not_waited_for_twice_next_time(
    cli, write_suite, arrivals
):
    words = "run", write_suite(SUITE), "-t", "faulty:hang", "-j1", "--timeout", 2, "-v"
    first, second = cli(*words), cli(*words)
    assert arrivals == (["pass"] * 11 + ["timeout"]) * 2
    assert [each.results[6]["message"] for each in (first, second)] == ["faulty did not answer in 2 s"] * 2
    assert ["is put last" in each.err for each in (first, second)] == [True, False]


def test_a_case_that_is_merely_slow_passes(cli, write_suite, arrivals):
    outcome = cli("run", write_suite(SUITE), "-t", "faulty:slow", "-j1", "-v")
    assert (outcome.status, len(outcome.results), "is put last" in outcome.err) == (0, 12, True)


def test_patience_follows_the_run():
    pace, part = Pace(least_patience=4), ("convert", "compiler")
    assert not pace.is_overdue(part, 100)
    pace.learn({part: Spent(5, 6.0, 3.0)})
    assert not pace.is_overdue(("run", "compiler"), 100)
    # If many take that long, it is their pace.
    assert [pace.is_overdue(part, 7) for _ in range(4)] == [True, True, False, False]


def test_the_profile_charges_each_owner_with_its_time(cli, write_suite):
    suite = write_suite("""
        import time

        @opdiff.onnx_suite()
        def slow_to_build(case):
            time.sleep(0.5)
            return case.op.Abs(case.input("x", (4,)))
    """)
    out = cli("run", suite, "-t", "faulty:slow", "--profile").out
    seconds = timing.profile.seconds
    assert seconds["build", "building the case"] >= 0.5
    assert seconds["run", "faulty"] >= 1
    assert re.search(r"(?m)^run +runtime +faulty +[\d.]+ +\d+%$", out)
    assert re.search(r"(?m)^build +suite +[\d.]+ +\d+%$", out)
    assert re.search(r"By owner: .*ours \d+%", out)
    assert "By owner" not in cli("run", suite, "-t", "faulty").out


def test_the_profile_tells_the_reference_from_a_converter_and_a_runtime(cli):
    cli("run", "tf/softsign", "-t", "litert,tensorflow:xla", "--no-cache", "--profile")
    parts = {("reference", "tensorflow"), ("run", "tensorflow"), ("convert", "tflite"), ("load", "litert")}
    assert parts | {("budget", "opdiff")} <= timing.profile.seconds.keys()
