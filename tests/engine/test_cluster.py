import json
import subprocess
import sys
import threading
import time

import pytest
from distributed import Client

from opdiff.engine import cluster

SUITE = """
import time
from neighbour import FACTOR

@opdiff.onnx_suite(grid(size=range(1, 41)))
def scaled(case, size):
    time.sleep(0.05)
    return case.op.Mul(case.input("x", (size,)), FACTOR)
"""


@pytest.fixture
def loopback(tmp_path, environment):
    """A scheduler's address, and its two workers."""

    def start(*words):
        command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", described]
        started.append(subprocess.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL))

    described, started = tmp_path / "scheduler.json", []
    start("scheduler", "--port", "0")
    for _ in range(2):
        start("worker", "--nthreads", "1", "--no-nanny")
    try:
        with Client(scheduler_file=str(described), set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads(described.read_text())["address"], started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(cli, write_suite, loopback, tmp_path):
    def without_pids(outcome):
        return [{**result, "ran": None, "log": None} for result in outcome.results]

    def kill_once_it_has_the_suite():
        while not list((tmp_path / "tmp").rglob("neighbour.py")):
            time.sleep(0.05)
        time.sleep(0.5)
        workers[0].kill()

    address, workers = loopback
    suite = write_suite(SUITE)
    suite.with_name("neighbour.py").write_text("FACTOR = 3.0")
    words = ["run", suite, "-t", "onnxruntime,faulty:segfault"]
    threading.Thread(target=kill_once_it_has_the_suite, daemon=True).start()
    remote = cli(*words, "--cluster", address)
    assert workers[0].wait(timeout=5) < 0
    assert without_pids(remote) == without_pids(cli(*words))
    assert [result["verdict"] for result in remote.results].count("crash") == 39


def test_other_versions_are_refused(cli, sizes, loopback, monkeypatch):
    monkeypatch.setattr(cluster.platform, "python_version_tuple", lambda: ("3", "99", "0"))
    outcome = cli("run", sizes, "-t", "onnxruntime", "--cluster", loopback[0])
    assert outcome.status == 2
    assert "but this run needs 3.99" in outcome.err


def test_fuzzing_on_a_cluster_gives_the_local_cases(cli, loopback, tmp_path):
    words = ["fuzz", "-t", "onnxruntime", "--cases", 80, "--seed", 3, "--json", tmp_path / "results.json"]
    local, there = cli(*words), cli(*words, "--cluster", loopback[0])
    assert there.verdicts() == local.verdicts()
    assert len(there.results) == 80
