"""Times `opdiff run` beside its baselines. Each time is the wall clock of a whole process, start included."""

import argparse
import json
import os
import shutil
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
from functools import partial
from pathlib import Path

import known_failures
import psutil

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EARLIER, FOUR = "891c8dd", "litert,onnxruntime,iree,openvino"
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
        ended = pool.submit(lambda: (process.communicate(), time.perf_counter())[1])
        while not wait([ended], 0.5).done:
            with suppress(psutil.Error):
                parent = max(parent, process.memory_info().rss)
                worker = max(
                    [worker, *(child.memory_info().rss for child in process.children(recursive=True))]
                )
        seconds = ended.result() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
    return Timed(seconds, parent / 1e6, worker / 1e6, {})


def opdiff(*words, cases=0, cache=None, python=sys.executable, **variables):
    """Cold, unless `cache` is a folder that an earlier run has filled."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = ["-m", "opdiff", "run", *words, "--exit-zero", "--json", results]
        run = timed(command, cases, python, OPDIFF_CACHE_DIR=str(cache or folder), **variables)
        run.verdicts = {
            (each["case"], each["target"]): each["verdict"]
            for each in json.loads(results.read_bytes())["results"]
        }
    return run


def compare(title, ours, baseline):
    print(
        f"{title}: {ours}, against {baseline}: {baseline.seconds / ours.seconds:.2f} times as fast",
        flush=True,
    )


def medians(*measures, rounds=3):
    """Takes turns, so that a slow minute of the machine falls on all of them."""
    runs = zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)
    return [sorted(each, key=lambda run: run.seconds)[rounds // 2] for each in runs]


def cold_and_warm(*words, baseline, rounds=3, **options):
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache")

        def cold():
            shutil.rmtree(cache, ignore_errors=True)
            return opdiff(*words, cache=cache, **options)

        return medians(cold, lambda: opdiff(*words, cache=cache, **options), baseline, rounds=rounds)


def litert(args):
    baseline = timed([HERE / "baselines.py", "litert"])
    with tempfile.TemporaryDirectory() as folder:
        suite, cache = Path(shutil.copy(HERE / "mixed_tensorflow.py", folder)), Path(folder, "cache")

        def run(state):
            if state == "cold":
                shutil.rmtree(cache, ignore_errors=True)
            edit = ("tf.tanh(x)", "tf.tanh(x * 2)") if state == "after an edit of one kind" else ("", "")
            suite.write_text((HERE / suite.name).read_text().replace(*edit))
            return opdiff(suite, "-t", "litert", cache=cache)

        states = ("cold", "warm", "after an edit of one kind")
        for state, ours in zip(states, medians(*(partial(run, each) for each in states)), strict=True):
            compare(f"LiteRT, mixed cases, {state}", ours, baseline)


def op_tests(args):
    if args.litert:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (
                opdiff(args.litert / "tflite/testing/op_tests", "-t", "litert", cache=cache) for _ in "cw"
            )
        report_same(f"LiteRT's op tests, cold and warm: {cold}", cold, warm)


def iree(args):
    baseline = partial(timed, [HERE / "baselines.py", "iree"], 200)
    cold, warm, baseline = cold_and_warm(
        HERE / "mixed_onnx.py", "-t", "iree", cases=200, baseline=baseline, rounds=1
    )
    compare("IREE, cold", cold, baseline)
    compare("IREE, warm", warm, baseline)


def onnx_backend(args):
    baseline = partial(timed, [HERE / "baselines.py", "onnx-runner"])
    cold, warm, baseline = cold_and_warm("onnx-backend", "-t", "onnxruntime", baseline=baseline)
    compare("onnx-backend on ONNX Runtime, cold", cold, baseline)
    compare("onnx-backend on ONNX Runtime, warm", warm, baseline)


def small_suite(args):
    baseline = partial(timed, ["-c", "import onnx, onnxruntime"])
    words = HERE / "mixed_onnx.py", "-t", "onnxruntime"
    cold, warm, baseline = cold_and_warm(*words, cases=10, baseline=baseline, rounds=15)
    for state, ours in (("cold", cold), ("warm", warm)):
        times = ours.seconds / baseline.seconds
        print(
            f"Ten ONNX cases, {state}: {ours}, against {baseline} for the imports: {times:.2f} times as long"
        )


def quick(args):
    """Beside an earlier commit of opdiff, on the cases that it chose."""
    with tempfile.TemporaryDirectory() as folder:
        source, site, caches = (
            Path(folder, "source.zip"),
            Path(folder, "site"),
            (f"{folder}/old", f"{folder}/new"),
        )
        subprocess.run(
            ["git", "-C", ROOT, "archive", "--prefix", "opdiff/", "-o", source, EARLIER], check=True
        )
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, source], check=True
        )
        for state in ("cold", "warm"):
            earlier = opdiff("--quick", "-t", FOUR, cache=caches[0], PYTHONPATH=str(site))
            chosen = [f"--case={case}" for case in dict.fromkeys(case for case, _ in earlier.verdicts)]
            # That is the timeout of --quick.
            ours = opdiff("tf", "onnx", *chosen, "--timeout", "20", "-t", FOUR, cache=caches[1])
            compare(f"--quick on four runtimes beside {EARLIER}, {state}", ours, earlier)


def rules(args):
    with tempfile.TemporaryDirectory() as folder:
        commands = []
        for count in (10_000, 100_000):
            results, known = known_failures.write(Path(folder), count)
            commands.append(partial(timed, ["-m", "opdiff", "report", results, "--known", known]))
        small, large = medians(*commands)
    print(
        f"Ten times the rules and results: {small}, then {large}: "
        f"{large.seconds / small.seconds:.1f} times as long"
    )


def bundle(args):
    if not args.litert:
        return
    files = [args.litert / f"tflite/testing/op_tests/{name}.py" for name in ("conv", "concat")]
    with tempfile.TemporaryDirectory() as folder:
        made, python = Path(folder, "cases.zip"), Path(folder, "bin/python")
        venv.create(folder, with_pip=True)
        install = ["install", "--quiet", "--constraint", ROOT / "constraints.txt", f"{ROOT}[litert]"]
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


def bundle_memory(args):
    for elements in (4, 65_536):
        with tempfile.TemporaryDirectory() as folder:
            made = Path(folder, "cases.zip")
            export = ["export", HERE / "square_roots.py", "-t", "onnxruntime", "--no-cache", "-o", made]
            timed(["-m", "opdiff", *export], OPDIFF_BENCH_ELEMENTS=str(elements))
            size, replay = made.stat().st_size / 1e6, opdiff(made)
        print(
            f"A bundle of {size:.0f} MB: {replay}, "
            f"peak memory: parent {replay.parent_mb:.0f} MB, worker {replay.worker_mb:.0f} MB"
        )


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


def same_verdicts(args):
    """Of the whole catalog, which takes hours, unless --shard chooses a part."""
    words = ["--shard", args.shard]
    with tempfile.TemporaryDirectory() as cache:
        packed, cached = (opdiff(*words, cache=cache) for _ in "pc")
    report_same("The catalog, packed and from the cache", packed, cached)
    report_same("The catalog, packed and plain", packed, opdiff(*words, "--no-pack", "--no-cache"))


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
    each.__name__: each
    for each in (
        *(litert, onnx_backend, small_suite, quick, rules),
        *(iree, op_tests, bundle, bundle_memory, scale, cluster, same_verdicts),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--litert", type=Path, help="a checkout of LiteRT, to measure its op tests too")
    parser.add_argument("--shard", default="1/1", help="the part of the catalog for same_verdicts")
    args = parser.parse_args()
    for name in args.parts or PARTS:
        PARTS[name](args)
