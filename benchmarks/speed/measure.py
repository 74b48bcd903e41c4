"""Times `opdiff run` beside its baselines. Each time is the wall clock of a whole process, start included."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}


@dataclass
class Timed:
    seconds: float
    parent_mb: float
    worker_mb: float
    verdicts: dict

    def __str__(self):
        tally = ", ".join(f"{count} {name}" for name, count in Counter(self.verdicts.values()).most_common())
        return f"{self.seconds:.1f} s" + (f" ({tally})" if tally else "")


def timed(command, cases=0, **variables):
    environment = {**os.environ, **QUIET, "OPDIFF_BENCH_CASES": str(cases), **variables}
    parent = worker = 0
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *command], env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                parent = max(parent, process.memory_info().rss)
                worker = max(
                    [worker, *(child.memory_info().rss for child in process.children(recursive=True))]
                )
                process.wait(0.5)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return Timed(seconds, parent / 1e6, worker / 1e6, {})


def opdiff(*words, cases=0, cache=None):
    """Cold, unless `cache` is a folder that an earlier run has filled."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = ["-m", "opdiff", "run", *words, "--exit-zero", "--json", results]
        run = timed(command, cases, OPDIFF_CACHE_DIR=cache or folder)
        run.verdicts = {
            (each["case"], each["target"]): each["verdict"]
            for each in json.loads(results.read_bytes())["results"]
        }
    return run


def compare(title, ours, baseline):
    print(
        f"{title}: {ours}, against {baseline}: {baseline.seconds / ours.seconds:.1f} times as fast",
        flush=True,
    )


def litert(args):
    ours = opdiff(HERE / "mixed_tensorflow.py", "-t", "litert")
    compare("LiteRT, mixed cases, cold", ours, timed([HERE / "baselines.py", "litert"]))


def op_tests(args):
    if args.litert:
        print(f"LiteRT's op tests, cold: {opdiff(args.litert / 'tflite/testing/op_tests', '-t', 'litert')}")


def iree(args):
    baseline = timed([HERE / "baselines.py", "iree"], 200)
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            compare(
                f"IREE, {state}",
                opdiff(HERE / "mixed_onnx.py", "-t", "iree", cases=200, cache=cache),
                baseline,
            )


def onnx_backend(args):
    ours = opdiff("onnx-backend", "-t", "onnxruntime")
    compare("onnx-backend on ONNX Runtime", ours, timed([HERE / "baselines.py", "onnx-runner"]))


def scale(args):
    small, large = (
        opdiff(HERE / "mixed_onnx.py", "-t", "onnxruntime", cases=count) for count in (10_000, 100_000)
    )
    print(f"Ten times the cases: {small}, then {large}: {large.seconds / small.seconds:.1f} times as long")
    print(f"Peak memory at 100,000 results: parent {large.parent_mb:.0f} MB, worker {large.worker_mb:.0f} MB")


def report_same(title, first, second):
    differing = [
        key for key in first.verdicts | second.verdicts if first.verdicts.get(key) != second.verdicts.get(key)
    ]
    print(
        f"{title}: {len(differing)} of {len(first.verdicts)} verdicts differ"
        f" ({first.seconds:.0f} s and {second.seconds:.0f} s)"
    )
    for key in differing:
        print(f"  {key}: {first.verdicts.get(key)}, {second.verdicts.get(key)}")


def packing(args):
    runs = {
        "catalog on litert": ["tf", "-t", "litert"],
        "--quick on the others": ["--quick", "-t", "onnxruntime,iree,openvino"],
    }
    if args.litert:
        runs["LiteRT's op tests on litert"] = [args.litert / "tflite/testing/op_tests", "-t", "litert"]
    for title, words in runs.items():
        report_same(f"Packed and unpacked, {title}", opdiff(*words), opdiff(*words, "--no-pack"))


def cluster(args):
    words = ["tf", "--quick", "-t", "litert,onnxruntime"]
    with tempfile.TemporaryDirectory() as folder:
        described = Path(folder, "scheduler.json")
        common = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            described,
        ]
        worker = ["worker", "--nthreads", "1", "--no-nanny"]
        started = [
            subprocess.Popen(
                [sys.executable, "-m", "dask", *role, *common],
                env={**os.environ, "OPDIFF_CACHE_DIR": folder},
                stderr=subprocess.DEVNULL,
            )
            for role in (["scheduler", "--port", "0"], worker, worker)
        ]
        try:
            local = opdiff(*words)
            threading.Timer(local.seconds / 2, started[-1].kill).start()
            remote = opdiff(*words, "--cluster", json.loads(described.read_text())["address"])
            assert started[-1].poll(), "the run ended before its worker was killed"
        finally:
            for process in started:
                process.kill()
    report_same("Local and on a cluster that loses one of its two workers", local, remote)


PARTS = {each.__name__: each for each in (litert, op_tests, iree, onnx_backend, scale, packing, cluster)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--litert", type=Path, help="a checkout of LiteRT, to measure its op tests too")
    args = parser.parse_args()
    for name in args.parts or PARTS:
        PARTS[name](args)
