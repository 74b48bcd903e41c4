"""Measures the fuzzer and `opdiff bisect`, and fails if a figure is below its aim.

python benchmarks/fuzz/measure.py FOLDER [valid|planted|nnsmith|bisect ...] [--nnsmith PYTHON]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
from regressions import REGRESSIONS

import opdiff
from opdiff.engine import target_text

HERE = Path(__file__).parent
STALLED_SECONDS = 5
# Its set-up tries operators on random shapes, and now and then fails on one.
MOST_SET_UPS = 8
FAULTS = ("mismatch", "crash", "error")
# By framework: its reference, another target that takes all of it, and how many cases.
REFERENCES = {
    "onnx": ("onnx-reference:fallback", "onnx-reference:fallback", 2000),
    "tensorflow": ("tensorflow", "tensorflow", 1000),
    "torch": ("torch", "torch", 500),
    "jax": ("jax", "jax", 100),
}
# Operators of float results that models are full of, and others that they have now and then.
FREQUENT = (
    "Add Sub Mul Div Relu Sigmoid Tanh Softmax MatMul Conv Reshape Transpose Concat Slice ReduceMean Clip"
)
OCCASIONAL = """Gemm Pad MaxPool AveragePool Exp Log Sqrt Abs Pow Erf LeakyRelu Gather Unsqueeze Flatten
Expand Tile Where ReduceSum ReduceMax Resize BatchNormalization LayerNormalization ConvTranspose Softplus Min
Max
CumSum"""


def command(name, output, *arguments, **keywords):
    """Starts opdiff. Its report goes to a text file beside its results."""
    output.unlink(missing_ok=True)
    words = [sys.executable, "-m", "opdiff", name, "--json", output, *arguments]
    with output.with_suffix(".txt").open("w") as report:
        return subprocess.Popen(list(map(str, words)), stdout=report, **keywords)


def written(name, output, *arguments, **keywords):
    if command(name, output, *arguments, **keywords).wait() not in (0, 1):
        raise SystemExit(f"opdiff {name} failed; see {output.with_suffix('.txt')}")
    return json.loads(output.read_bytes())


def valid(args):
    """`--reference` has each budget worked out, also where the answer repeats the reference's bits."""
    for framework, (reference, target, count) in REFERENCES.items():
        flags = ("--from", framework, "-t", target, "--reference", reference, "--seed", args.seed)
        results = written("fuzz", args.folder / "valid.json", *flags, "--cases", count)["results"]
        again = written("fuzz", args.folder / "again.json", *flags, "--cases", count // 5, "-j1")["results"]
        share = sum(each["verdict"] == "pass" for each in results) / count
        same = [each["case"] for each in again] == [each["case"] for each in results[: len(again)]]
        ops = len({op for each in results for op in each.get("ops", ())})
        yield (
            f"{framework}: {share:.1%} of {count} valid and conclusive, with {ops} operator types",
            share >= 0.95,
        )
        yield (
            f"{framework}: the same seed gives {'the same' if same else 'OTHER'} cases with one worker",
            same,
        )


def planted(args):
    """Six pairs and four triples, drawn from the seed."""
    draw = random.Random(args.seed)
    chains = [draw.sample([*FREQUENT.split(), *OCCASIONAL.split()], 2) for _ in range(6)]
    chains += [draw.sample(FREQUENT.split(), 3) for _ in range(4)]
    target = f"patterns:chains={'+'.join(map('-'.join, chains))}"
    environment = {**os.environ, "PYTHONPATH": str(HERE.parents[1] / "tests" / "plugins")}
    flags = ("-t", target, "--time", 120, "--seed", args.seed)
    results = written("fuzz", args.folder / "planted.json", *flags, env=environment)["results"]
    wrong = (each for each in results if each["verdict"] == "mismatch")
    shrunk = [culprit["ops"] for each in wrong for culprit in each.get("culprits", ()) if culprit.get("code")]
    missed = [each for each in chains if not any(set(each) <= set(ops) and len(ops) <= 4 for ops in shrunk)]
    said = f"{10 - len(missed)} of 10 patterns in {len(results):,} graphs, each in 4 nodes or fewer"
    yield said + f"; missed {missed}" * bool(missed), len(missed) <= 2


def cause(result):
    return result["verdict"], *sorted({op for each in result.get("culprits", ()) for op in each["ops"]})


def nnsmith(args):
    """Both run at once, each on one core. A fault counts once for each verdict and set of operators."""
    if not args.nnsmith:
        yield "NNSmith is left out: name the Python that has it with --nnsmith", True
        return
    cores = sorted(os.sched_getaffinity(0))
    for target in args.targets.split(","):
        framework = "onnx" if target == "onnxruntime" else "tensorflow"
        (folder := args.folder / f"{target}-{time.time_ns()}").mkdir()
        flags = ("--from", framework, "-t", target, "--time", args.seconds, "--seed", args.seed)
        ours = command(
            "fuzz",
            folder / "ours.json",
            *(*flags, "--save", folder / "saved"),
            preexec_fn=lambda: os.sched_setaffinity(0, cores[:1]),
        )
        graphs = their_graphs(args, target, folder, cores[-1])
        ours.wait()
        yield from compared(target, folder, graphs)


def compared(target, folder, graphs):
    results = json.loads((folder / "ours.json").read_bytes())["results"]
    judged = [each for each in results if each["verdict"] in ("pass", *FAULTS)]
    types = [len({op for each in side for op in each["ops"]}) for side in (judged, graphs)]
    reports = [Path(each["inputs"]) for each in graphs if each["inputs"]]
    faults = len(our_faults(target, folder)), len(their_faults(target, reports))
    yield (
        f"{target}: {len(judged):,} graphs judged against {len(graphs):,}",
        len(judged) >= 5 * len(graphs),
    )
    yield "{}: {} operator types against {}".format(target, *types), types[0] >= 2 * types[1]
    said = f"{target}: {faults[0]} confirmed faults against {faults[1]}, from its {len(reports):,} reports"
    yield said, faults[0] > faults[1]


def their_graphs(args, target, folder, core):
    """Its clock starts after its set-up. It is started again after a crash, or if its solver stalls."""
    left, set_ups = args.seconds, iter(range(MOST_SET_UPS - 1))
    while left >= 1:
        (folder / "started").unlink(missing_ok=True)
        words = [args.nnsmith, HERE / "nnsmith_loop.py", target, int(left), args.nodes, folder]
        with (folder / "nnsmith.log").open("a") as log:
            process = psutil.Popen(list(map(str, words)), stdout=log, stderr=log)
            process.cpu_affinity([core])
            _until_it_ends_or_stalls(process, folder, left)
        if (folder / "started").exists():
            left -= time.time() - (folder / "started").stat().st_mtime
        elif next(set_ups, None) is None:
            raise SystemExit(f"NNSmith did not start; see {folder / 'nnsmith.log'}")
    return [json.loads(line) for line in (folder / "graphs.jsonl").read_text().splitlines()]


def _until_it_ends_or_stalls(process, folder, left):
    while process.poll() is None:
        time.sleep(0.5)
        stamps = [
            each.stat().st_mtime for each in (folder / "started", folder / "graphs.jsonl") if each.exists()
        ]
        if (folder / "started").exists() and time.time() > min(
            max(stamps) + STALLED_SECONDS, stamps[0] + left
        ):
            process.kill()
            process.wait()


def our_faults(target, folder):
    """Those that show again when the saved suites are run."""
    results = written("run", folder / "again.json", folder / "saved", "-t", target)["results"]
    return {
        (each["verdict"], *sorted(each["ops"])) if each["verdict"] == "error" else cause(each)
        for each in results
        if each["verdict"] in FAULTS
    }


def their_faults(target, reports):
    """Those that opdiff's judge confirms. Of the reports with one message, the first few are judged."""
    found, seen = set(), {}
    for inputs in reports:
        (report,) = inputs.parent.glob(f"bug-*-{inputs.stem.partition('-')[2]}")
        last = (report / "err.log").read_text().strip().splitlines()[-1]
        kind = report.name if "INCONSISTENCY" in report.name else "".join(filter(str.isalpha, last))[:120]
        if seen.setdefault(kind, report) == report:
            model = report / ("model.onnx" if target == "onnxruntime" else "model/tfnet")
            try:
                (result,) = opdiff.check(model, inputs=inputs, targets=target)
            except opdiff.UsageError as error:
                print(f"  {report.name} cannot be judged: {error}")
                continue
            if result.verdict in FAULTS:
                ops = sorted({op for each in result.culprits for op in each.ops})
                found.add((result.verdict, *(ops or ["".join(filter(str.isalpha, result.message))[:40]])))
    return found


def bisect(args):
    """Each answer is confirmed on both sides by a script that imports only the runtime."""
    for name, (case, target) in REGRESSIONS.items():
        answer = written("bisect", args.folder / "bisect.json", "--case", case, "-t", target)
        statuses = []
        for version in (answer["last_good"], answer["first_bad"]):
            (release,) = target_text.parse_targets(f"{target}:version={version}")
            script = [release.options["python"], HERE / "regressions.py", name]
            statuses.append(
                subprocess.run(script, capture_output=True, text=True, check=False).stdout.strip()
            )
        sides = f"right in {answer['last_good']}, wrong in {answer['first_bad']}"
        yield (
            f"{name}: {answer['package']} is {sides}; the script says {statuses}",
            statuses == ["right", "wrong"],
        )


PARTS = {each.__name__: each for each in (valid, planted, nnsmith, bisect)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--nnsmith", metavar="PYTHON")
    parser.add_argument("--targets", default="onnxruntime,litert", help="of the comparison")
    parser.add_argument("--nodes", type=int, default=10, help="of NNSmith's graphs")
    parser.add_argument("--seconds", type=int, default=600, help="for each side of the comparison")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    missed = 0
    for part in args.parts:
        for said, met in PARTS[part](args):
            print(said if met else f"{said}: BELOW THE AIM", flush=True)
            missed += not met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
