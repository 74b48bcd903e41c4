"""The benchmark's pairs, at one scale for each of two types."""

import runpy
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_equal_pairs_pass_and_faulty_ones_do_not(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    benchmark = runpy.run_path(str(BENCHMARKS / "judge.py"))
    pairs = list(benchmark["pairs"](1, {"float32": (1.0,), "float16": (1.0,)}))
    verdicts = {pair.name: benchmark["judged"](pair).judgement.verdict for pair in pairs}
    assert len(pairs) > 100
    assert verdicts == {pair.name: "pass" if pair.equal else "mismatch" for pair in pairs}
