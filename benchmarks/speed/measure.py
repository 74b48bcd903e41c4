"""Times `opdiff run` beside its baselines. Each time is the wall clock of a whole process, start included."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import venv
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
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
        return f"{self.seconds:.2f} s" + (f" ({tally})" if tally else "")


def timed(command, cases=0, python=sys.executable, **variables):
    environment = {**os.environ, **QUIET, "OPDIFF_BENCH_CASES": str(cases), **variables}
    parent = worker = 0
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log, ThreadPoolExecutor() as pool:
        process = psutil.Popen([python, *command], env=environment, stdout=log, stderr=log)
        ended = pool.submit(process.communicate)
        while not wait([ended], 0.5).done:
            with suppress(psutil.Error):
                parent = max(parent, process.memory_info().rss)
                worker = max(
                    [worker, *(child.memory_info().rss for child in process.children(recursive=True))]
                )
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return Timed(seconds, parent / 1e6, worker / 1e6, {})


def opdiff(*words, cases=0, cache=None, python=sys.executable):
    """Cold, unless `cache` is a folder that an earlier run has filled."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = ["-m", "opdiff", "run", *words, "--exit-zero", "--json", results]
        run = timed(command, cases, python, OPDIFF_CACHE_DIR=cache or folder)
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


def medians(*measures, rounds=3):
    """Takes turns, so that a slow minute of the machine falls on all of them."""
    runs = zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)
    return [sorted(each, key=lambda run: run.seconds)[rounds // 2] for each in runs]


def onnx_backend(args):
    ours, baseline = medians(
        lambda: opdiff("onnx-backend", "-t", "onnxruntime"),
        lambda: timed([HERE / "baselines.py", "onnx-runner"]),
    )
    compare("onnx-backend on ONNX Runtime", ours, baseline)


def bundle(args):
    if not args.litert:
        return
    files = [args.litert / f"tflite/testing/op_tests/{name}.py" for name in ("conv", "concat")]
    root = HERE.parents[1]
    with tempfile.TemporaryDirectory() as folder:
        made, python = Path(folder, "cases.zip"), Path(folder, "bin/python")
        venv.create(folder, with_pip=True)
        install = ["install", "--quiet", "--constraint", root / "constraints.txt", f"{root}[litert]"]
        subprocess.run([python, "-m", "pip", *install], check=True)
        export, replay = medians(
            lambda: timed(
                ["-m", "opdiff", "export", *files, "-t", "litert", "-j1", "--no-cache", "-o", made]
            ),
            lambda: opdiff(made, python=python),
        )
    compare("A bundle's replay with only opdiff[litert], against its export", replay, export)
    direct = opdiff(*files, "-t", "litert")
    # A case that TensorFlow rejects has no model to store.
    direct.verdicts = {key: verdict for key, verdict in direct.verdicts.items() if verdict != "invalid"}
    report_same("Replayed and run", replay, direct)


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


PARTS = {
    each.__name__: each for each in (litert, op_tests, iree, onnx_backend, bundle, scale, packing, cluster)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--litert", type=Path, help="a checkout of LiteRT, to measure its op tests too")
    args = parser.parse_args()
    for name in args.parts or PARTS:
        PARTS[name](args)
