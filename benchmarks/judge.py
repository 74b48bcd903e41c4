"""Prints the false alarms and missed faults of opdiff's judge, beside those of fixed tolerances.

Each pair's first model runs on ONNX's reference, and its second on ONNX Runtime where that has the kernels.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from judge_pairs import SCALES, Pair, pairs

from opdiff.core.case import Call
from opdiff.core.model_format import open_graph
from opdiff.core.result import Judgement, Verdict
from opdiff.engine.expect import expectations
from opdiff.frameworks import lazy
from opdiff.judge.compare import judge

ort = lazy("onnxruntime")


def close(rtol: float, atol: float) -> Callable[[np.ndarray, np.ndarray], bool]:
    return lambda want, got: np.allclose(got, want, rtol, atol, equal_nan=True)


PEERS = {
    "LiteRT's driver (1e-2 / 1e-4)": close(1e-2, 1e-4),
    "ONNX backend tests (1e-3 / 1e-7)": close(1e-3, 1e-7),
    "Polygraphy, IREE (1e-5 / 1e-5)": close(1e-5, 1e-5),
}


@dataclass(frozen=True)
class Outcome:
    pair: Pair
    judgement: Judgement
    peers_pass: dict[str, bool]
    seconds: float


def run_against(pair: Pair) -> np.ndarray:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return ort.InferenceSession(pair.against.read(), options).run(None, pair.inputs)[0]
    except ort.capi.onnxruntime_pybind11_state.NotImplemented:
        return open_graph(pair.against).run(pair.inputs)["y"]


def judged(pair: Pair) -> Outcome:
    calls, want, got = [Call(pair.inputs)], open_graph(pair.model).run(pair.inputs), run_against(pair)
    start = time.process_time()
    expected = expectations(pair.model, calls, [want], None, lambda calls: [])
    judgement = judge(calls, expected, [{"y": got}])
    seconds = time.process_time() - start
    return Outcome(pair, judgement, {name: rule(want["y"], got) for name, rule in PEERS.items()}, seconds)


def print_table(outcomes: list[Outcome]) -> None:
    counts = Counter((each.pair.dtype, each.pair.equal) for each in outcomes)
    print("False alarms / missed faults\n")
    titles = [f"{dtype} ({counts[dtype, True]} equal, {counts[dtype, False]} faulty)" for dtype in SCALES]
    print(f"| Rule (rtol / atol) | {' | '.join(titles)} |\n|{'---|' * (len(SCALES) + 1)}")
    for rule in ("opdiff", *PEERS):
        wrong = Counter(
            (each.pair.dtype, each.pair.equal)
            for each in outcomes
            if each.peers_pass.get(rule, each.judgement.verdict is not Verdict.MISMATCH) != each.pair.equal
        )
        print(
            f"| {rule} | {' | '.join(f'{wrong[dtype, True]} / {wrong[dtype, False]}' for dtype in SCALES)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws other inputs")
    parser.add_argument("--verbose", action="store_true", help="print each pair's share of the budget")
    args = parser.parse_args()
    outcomes = [judged(pair) for pair in pairs(args.seed)]
    print_table(outcomes)
    print()
    for each in outcomes:
        found = each.judgement
        if args.verbose or found.verdict is not (Verdict.PASS if each.pair.equal else Verdict.MISMATCH):
            print(f"{each.pair.name}: {found.verdict}, {found.budget_used:.3g} budgets. {found.message}")
    print(f"Inconclusive: {sum(each.judgement.verdict is Verdict.INCONCLUSIVE for each in outcomes)}")
    milliseconds = np.median([each.seconds for each in outcomes]) * 1e3
    print(f"Median CPU time for the budget and the verdict: {milliseconds:.1f} ms")


if __name__ == "__main__":
    main()
