"""Prints the false alarms and missed faults of opdiff's judge, beside those of fixed tolerances.

Each pair's first model runs on ONNX's reference, and its second on ONNX Runtime where that has the kernels.
Small pairs go straight to the judge, and deep networks through `opdiff.check`.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from judge_networks import HELD_OUT, TUNING, networks
from judge_pairs import Pair, pairs

import opdiff
from opdiff.core.case import Call
from opdiff.core.model_format import open_graph
from opdiff.core.result import Judgement, Result, Verdict
from opdiff.engine.expect import expectations
from opdiff.formats.onnx import onnx_model
from opdiff.frameworks import lazy
from opdiff.judge.compare import judge
from opdiff.judge.high_precision import run_wide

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
    judgement: Judgement | Result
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


def checked(pair: Pair) -> Outcome:
    start = time.perf_counter()
    model, against = map(onnx_model.parse, (pair.model, pair.against))
    (result,) = opdiff.check(model, against=against, inputs=pair.inputs, targets="onnxruntime")
    seconds = time.perf_counter() - start
    want, got = open_graph(pair.model).run(pair.inputs)["y"], run_against(pair)
    return Outcome(pair, result, {name: rule(want, got) for name, rule in PEERS.items()}, seconds)


def margin(outcome: Outcome) -> float:
    """The median budget over the root mean square of the reference's real error."""
    graph, inputs = open_graph(outcome.pair.model), outcome.pair.inputs
    exact = run_wide(graph, inputs).outputs["y"]
    return (
        outcome.judgement.sensitivity * np.linalg.norm(exact) / np.linalg.norm(graph.run(inputs)["y"] - exact)
    )


def print_margins(outcomes: list[Outcome]) -> None:
    for dtype in dict.fromkeys(each.pair.dtype for each in outcomes):
        own = [each for each in outcomes if each.pair.dtype == dtype and each.pair.model == each.pair.against]
        seen, margins = [each.judgement.sensitivity for each in own], list(map(margin, own))
        print(
            f"{dtype}: sensitivity {min(seen):.2g} to {max(seen):.2g}, "
            f"which is {min(margins):.0f} to {max(margins):.0f} times the reference's real error"
        )


def print_table(outcomes: list[Outcome]) -> None:
    counts = Counter((each.pair.dtype, each.pair.equal) for each in outcomes)
    dtypes = list(dict.fromkeys(each.pair.dtype for each in outcomes))
    titles = [f"{dtype} ({counts[dtype, True]} equal, {counts[dtype, False]} faulty)" for dtype in dtypes]
    print(f"| Rule (rtol / atol) | {' | '.join(titles)} |\n|{'---|' * (len(dtypes) + 1)}")
    for rule in ("opdiff", *PEERS):
        wrong = Counter(
            (each.pair.dtype, each.pair.equal)
            for each in outcomes
            if each.peers_pass.get(rule, each.judgement.verdict is not Verdict.MISMATCH) != each.pair.equal
        )
        print(
            f"| {rule} | {' | '.join(f'{wrong[dtype, True]} / {wrong[dtype, False]}' for dtype in dtypes)} |"
        )


def report(title: str, outcomes: list[Outcome], verbose: bool) -> None:
    print(f"\n{title}: false alarms / missed faults\n")
    print_table(outcomes)
    print()
    for each in outcomes:
        found = each.judgement
        if verbose or found.verdict is not (Verdict.PASS if each.pair.equal else Verdict.MISMATCH):
            print(f"{each.pair.name}: {found.verdict}, {found.budget_used or 0:.3g} budgets. {found.message}")
    undecided = sum(each.judgement.verdict not in (Verdict.PASS, Verdict.MISMATCH) for each in outcomes)
    print(f"Neither pass nor mismatch: {undecided}")
    print(f"Median time for a verdict: {np.median([each.seconds for each in outcomes]) * 1e3:.1f} ms")


def main() -> None:
    parts = {"deep": TUNING, "held-out": HELD_OUT}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["small", *parts], help="run just this part")
    parser.add_argument("--seed", type=int, default=0, help="draws other inputs for the small pairs")
    parser.add_argument("--verbose", action="store_true", help="print each pair's share of the budget")
    args = parser.parse_args()
    if args.only in (None, "small"):
        report("Small pairs", [judged(pair) for pair in pairs(args.seed)], args.verbose)
    for name in (each for each in parts if args.only in (None, each)):
        outcomes = [checked(pair) for pair in networks(parts[name])]
        report(f"Networks, {name}", outcomes, args.verbose)
        print_margins(outcomes)


if __name__ == "__main__":
    main()
