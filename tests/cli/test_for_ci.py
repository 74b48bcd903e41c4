import json
import re
import shlex

import pytest

from opdiff.cli import progress
from opdiff.engine import machine
from opdiff.engine.settings import Settings
from opdiff.report.results_file import Results, read_results, write_results

SEVERITIES = ["wrong", "crash", "edge", "precision", "refused"]


@pytest.fixture(scope="module")
def graded(cli, write_suite, tmp_path_factory):
    """A target for each severity, which also passes a case. One NaN spoils every sum after it."""
    suite = write_suite("""
        @opdiff.onnx_suite(grid(x=[(2.0,), (1.0, 2.0, float("nan"), 4.0)]))
        def running(case, x):
            return case.op.CumSum(case.input("x", (len(x),), values=x), 0)
    """)
    path = tmp_path_factory.mktemp("graded") / "results.json"
    cli(
        "run",
        suite,
        "-t",
        "faulty:decline,faulty:value,faulty:finite,faulty:abort,faulty:sign",
        "--json",
        path,
    )
    return path


def test_reports_put_the_gravest_first(cli, graded, tmp_path):
    outcome = cli("report", graded, "--markdown", tmp_path / "summary.md")
    assert re.findall(r"(?m)^\[(\w+)\] faulty:(\w+)", outcome.out) == list(
        zip(SEVERITIES, ["sign", "abort", "finite", "value", "decline"], strict=True)
    )
    assert "CumSum: sign flipped" in outcome.out
    assert re.findall(r"(?m)^`(\w+)` ", (tmp_path / "summary.md").read_text()) == SEVERITIES
    assert {each["severity"] for each in json.loads(graded.read_text())["results"]} == {None, *SEVERITIES}


def test_fail_on_that_and_worse(cli, graded, tmp_path):
    results, path = read_results(graded).results, tmp_path / "one.json"
    for failure in (each for each in results if each.severity):
        write_results(path, Results([each for each in results if each.target == failure.target]))
        statuses = [cli("report", path, "--fail-on", each.upper()).status for each in SEVERITIES]
        assert statuses == [int(at >= SEVERITIES.index(failure.severity)) for at in range(5)]
    assert "did you mean 'edge'" in cli("report", path, "--fail-on", "egde").err


def test_fail_on_lets_nothing_pass_that_tested_nothing(cli, graded, tmp_path):
    results, path = read_results(graded).results, tmp_path / "one.json"
    write_results(path, Results([each for each in results if each.severity == "refused"]))
    outcome = cli("report", path, "--fail-on", "wrong")
    assert (outcome.status, "Every case was refused on faulty:decline" in outcome.out) == (1, True)
    write_results(path, Results([each for each in results if each.ok], complete=False))
    assert cli("report", path, "--fail-on", "wrong").status == 1


def test_a_special_value_makes_an_edge_only_if_the_fault_needs_it(cli, write_suite):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(op=["ReduceMax"]))
        def largest(case, op):
            return case.op.ReduceMax(case.input("x", (2, 2), values=[[1, -np.inf], [3, 2]]), [1])
    """)
    (result,) = cli("run", suite, "-t", "faulty:sign").results
    assert (result["severity"], result["difference"]["only_with"]) == ("wrong", [])
    (result,) = cli("run", suite, "-t", "faulty:spoilt").results
    assert (result["severity"], result["difference"]["only_with"]) == ("edge", ["infinite"])


def test_a_long_summary_fits_a_screen_and_names_the_way_to_the_rest(cli):
    out = cli(
        "fuzz", "-t", "faulty:shape,faulty:value,faulty:sign,faulty:dtype", "--cases", 20, "--seed", 1
    ).out
    assert len(out.splitlines()) <= 40
    findings = int(re.search(r"(\d+) findings\n$", out)[1])
    assert f"Not shown: {findings - 10} more findings" in out
    command = shlex.split(re.search(r"to: opdiff (.*)", out)[1])
    assert len(re.findall(r"(?m)^\[\w+\] faulty", cli(*command, "--all").out)) == findings


def test_max_failures_counts_what_fails_the_run(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(size=range(2, 22)))
        def many(case, size):
            return case.op.Abs(case.input("x", (size,)))
    """)
    words = ["run", suite, "-t", "faulty:value", "-j1", "--max-failures", 2]
    outcome = cli(*words)
    assert (outcome.status, len(outcome.results)) == (1, 2)
    assert "Stopped at --max-failures, after 2 of 20 results" in outcome.out
    assert len(cli(*words, "--resume").results) == 4
    assert cli(*words, "--fail-on", "edge").status == 0
    known = tmp_path / "known.toml"
    known.write_text(
        'format = 1\n[[known]]\nreason = "r"\ntarget = "faulty*"\nsuite = "many"\nverdict = "mismatch"\n'
    )
    assert cli(*words, "--known", known).status == 0
    stopped = cli("fuzz", "-t", "faulty:shape", "--cases", 5000, "--seed", 1, "--max-failures", 1)
    assert (stopped.status, "Stopped at --max-failures" in stopped.out) == (1, True)


def test_excluding(cli):
    def listed(*flags):
        return set(cli("list", "--cases", "onnx/wide_integers", "onnx/tile", *flags).out.splitlines())

    every = {each for each in listed() if each.startswith("onnx/")}
    for flags, mark in [
        (["--exclude", " Tile"], "onnx/tile"),
        (["--exclude", "*dtype=uint8,values*"], "dtype=uint8,values"),
        (["--exclude", min(every)], min(every)),
        (["--exclude-op", "div"], "op=Div"),
    ]:
        assert every - listed(*flags) == {each for each in every if mark in each} != set()
    for flags in (["--exclude", "onnx/tiel"], ["--exclude-op", "Dvi"], ["--exclude", "onnx"]):
        outcome = cli("list", "onnx/tile", *flags)
        assert (outcome.status, outcome.err.count("\n")) == (2, 1)


def test_progress_is_told_without_a_terminal_while_nothing_arrives(cli, sizes, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.2)
    outcome = cli("run", sizes, "-t", "faulty:hang", "-j1", "--timeout", 2, "--no-cache")
    assert re.search(r"(?m)^\[0:00:\d\d\] 1 of 3 results, 0 not passing$", outcome.err)


@pytest.mark.parametrize(
    ("target", "remark"),
    [
        ("onnxrutime", "unknown target 'onnxrutime'; did you mean 'onnxruntime'?"),
        ("onnxrutime:*", "did you mean 'onnxruntime'?"),
        ("onnxruntime:noopt", "did you mean 'no-opt'?"),
        ("IREE:vmvx", None),
        ("open*", None),
    ],
)
def test_a_rule_with_a_mistyped_target_is_named(cli, graded, tmp_path, target, remark):
    known = tmp_path / "known.toml"
    known.write_text(
        f'format = 1\n[[known]]\nreason = "r"\ntarget = "{target}"\nop = "Abs"\nverdict = "crash"\n'
    )
    said = [line for line in cli("report", graded, "--known", known).out.splitlines() if "line 2" in line]
    assert [remark in line for line in said] == [True] * bool(remark)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000", "memory.max": 3 << 30},
        ),
        (
            "4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f",
            {
                "cpu/cpu.cfs_quota_us": 300000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 3 << 30,
            },
        ),
    ],
)
def test_a_containers_limits_hold(tmp_path, monkeypatch, membership, files):
    for name, content in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_MOUNT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    for name in ("cores", "memory"):
        monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)
    assert (machine.cores(), machine.memory(), Settings().jobs) == (3, 3 << 30, 2)
    assert Settings().memory_limit < 3 << 30
