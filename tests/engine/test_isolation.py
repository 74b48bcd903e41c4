import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from opdiff.engine import first_pass, sandbox


@pytest.mark.parametrize(
    ("fault", "verdict", "stage", "words"),
    [
        ("segfault", "crash", "run", "faulty died with SIGSEGV"),
        ("abort", "crash", "run", "faulty died with SIGABRT"),
        ("exit", "crash", "run", "faulty exited with status 3"),
        ("raise", "error", "run", "out of cheese"),
        ("decline", "unsupported", "run", "no such kernel"),
        ("shape", "mismatch", "compare", "shape"),
        ("dtype", "mismatch", "compare", "float64"),
        ("value", "mismatch", "compare", "4 of 4"),
        ("nan", "mismatch", "compare", "nan"),
    ],
)
def test_a_fault_costs_one_result_and_gets_its_verdict(cli, sizes, fault, verdict, stage, words):
    outcome = cli("run", sizes, "-t", f"faulty:{fault},onnxruntime", "-j", "1")
    assert outcome.status == 1
    (finding,) = [result for result in outcome.results if result["verdict"] != "pass"]
    assert len(outcome.results) == 6
    assert (finding["case"], finding["target"]) == ("sizes[shape=(4)]", f"faulty:{fault}")
    assert (finding["verdict"], finding["stage"]) == (verdict, stage)
    assert words.lower() in finding["message"].lower()


def test_a_crash_keeps_its_native_log_as_text(cli, sizes):
    outcome = cli("run", sizes, "-t", "faulty:segfault")
    assert [("native last words" in result["log"]) for result in outcome.results] == [False, True, False]
    assert "native last words" in outcome.out
    assert "\x1b" not in outcome.out


def test_a_hang_is_a_timeout_and_its_children_are_ended(cli, sizes, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTY_PIDS", str(tmp_path / "pids"))
    outcome = cli("run", sizes, "-t", "faulty:hang", "--timeout", "5", "-j", "1")
    assert [result["verdict"] for result in outcome.results] == ["pass", "timeout", "pass"]
    assert outcome.results[1]["stage"] == "run"
    assert "--timeout 5" in outcome.results[1]["command"]
    assert_ended(int(pid) for pid in (tmp_path / "pids").read_text().split())


def test_runaway_allocation_is_stopped(cli, sizes):
    outcome = cli("run", sizes, "-t", "faulty:allocate", "--memory", "300M", "-j", "1")
    assert [result["verdict"] for result in outcome.results] == ["pass", "crash", "pass"]
    assert "300 MiB" in outcome.results[1]["message"]


def test_a_worker_is_replaced_only_once_it_has_grown(cli, sizes, monkeypatch):
    def workers():
        return {result["ran"]["pid"] for result in cli("run", sizes, "-t", "faulty", "-j", "1").results}

    assert len(workers()) == 1
    monkeypatch.setattr(sandbox, "_REPLACE_ABOVE", 1)
    monkeypatch.setattr(first_pass, "ANSWER_AFTER_SECONDS", 0)
    assert len(workers()) == 3


def assert_ended(pids):
    deadline = time.monotonic() + 20
    for pid in pids:
        while psutil.pid_exists(pid) and _status(pid) != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, f"process {pid} is still there"
            time.sleep(0.05)


def _status(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_stopped_run_leaves_nothing_behind_and_can_be_resumed(sizes, environment, tmp_path, stop):
    report = tmp_path / "results.json"
    # One that knows of the hang would put it last.
    environment["OPDIFF_CACHE_DIR"] = str(tmp_path / "cache")
    command = [sys.executable, "-m", "opdiff", "run", sizes, "-t", "faulty:hang", "-j", "1", "--timeout", "6"]
    command += ["--json", report]
    # A background job ignores SIGINT, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    signal.signal(signal.SIGINT, before)
    while not ((tmp_path / "pids").exists() and any(map(Path.read_bytes, tmp_path.glob("cache/runs/*")))):
        assert process.poll() is None
        time.sleep(0.05)
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    process.send_signal(stop)
    output = process.communicate(timeout=60)[0].decode()

    assert_ended(family)
    assert len(family) >= 3
    assert list((tmp_path / "tmp").iterdir()) == []
    assert "Traceback" not in output
    if stop is signal.SIGKILL:
        subprocess.run([*command, "--resume"], env=environment, capture_output=True, check=False)
        first, hung, last = json.loads(report.read_text())["results"]
        assert (first["verdict"], hung["verdict"], last["verdict"]) == ("pass", "timeout", "pass")
        assert int(first["ran"]["pid"]) in family
    else:
        kept = json.loads(report.read_text())
        assert process.returncode == 130
        assert [result["verdict"] for result in kept["results"]] == ["pass"]
        assert kept["complete"] is False
