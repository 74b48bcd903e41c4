import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opdiff
from opdiff.diagnose.search import smallest_failing

WEIGHTS = np.random.default_rng(0).normal(size=(64, 48)).astype(np.float32)


def chain(planted):
    """100 right nodes, with lists of others planted after the given positions."""
    lines, last = [], "x"
    for at in range(100):
        for op in [("Sin", "Neg", "Abs", "Cos", "Exp")[at % 5], *planted.get(at, ())]:
            lines.append(f"{op.lower()}{at} = {op}({last})")
            last = f"{op.lower()}{at}"
    lines += [f"y = Add({last}, x)", "z = Neg(x)"]
    return f"g (float[4, 8] x) => (float[4, 8] y, float[4, 8] z) {{ {' '.join(lines)} }}"


def named(result):
    return [culprit.nodes for culprit in result.culprits]


@pytest.mark.parametrize(
    ("planted", "verdict", "culprits"),
    [
        ({90: ["Cosh"]}, "mismatch", [("cosh90",)]),
        ({95: ["Softplus", "Sqrt"]}, "mismatch", [("softplus95", "sqrt95")]),
        ({50: ["Atan", "Erf"]}, "crash", [("atan50", "erf50")]),
        (
            {10: ["Cosh"], 50: ["Atan", "Erf"], 70: ["Cosh"], 95: ["Softplus", "Sqrt"]},
            "crash",
            [("cosh10",), ("cosh70",), ("atan50", "erf50"), ("softplus95", "sqrt95")],
        ),
    ],
)
def test_each_fault_is_cut_down_to_its_own_nodes(onnx_from, planted, verdict, culprits):
    (result,) = opdiff.check(onnx_from(chain(planted)), targets="fusing")
    assert (result.verdict, named(result)) == (verdict, culprits)


def test_a_fault_that_the_outputs_hide_is_found_only_per_operator(onnx_from):
    model = onnx_from("g (float[8] x) => (float[8] y) { c = Cosh(x) a = Abs(c) s = Sign(a) y = Mul(s, x) }")
    (plain,), (each,) = (opdiff.check(model, targets="fusing", per_op=flag) for flag in (False, True))
    assert (plain.verdict, plain.layers) == ("pass", ())
    assert (each.verdict, each.suspect, named(each)) == ("mismatch", "runtime", [("c",)])
    assert [layer.verdict for layer in each.layers] == ["mismatch", "pass", "pass", "pass"]


def test_a_wrong_reference_is_located_by_another(onnx_from):
    model = onnx_from("g (float[8] x) => (float[8] y) { a = Neg(x) c = Cosh(a) y = Exp(c) }")
    (result,) = opdiff.check(model, targets="onnx-reference", reference="fusing")
    assert (result.verdict, result.suspect, named(result)) == ("mismatch", "reference", [("c",)])


DENSE = """g (float[N, 64] x) => (float[N, 48] y) {{
    {0} = MatMul(x, w) {1} = Mul({0}, k) {2} = Tanh({1}) y = Neg({2}) }}"""


@pytest.mark.parametrize("names", ["abc", "pqr"], ids=["same names", "renamed"])
def test_against_names_the_node_that_differs_by_the_model_s_name(onnx_from, names):
    model = onnx_from(DENSE.format(*"abc"), w=WEIGHTS, k=np.float32(0.1))
    other = onnx_from(DENSE.format(*names), w=WEIGHTS, k=np.float32(0.2))
    (result,) = opdiff.check(model, against=other, targets="onnxruntime")
    assert (result.verdict, result.suspect, named(result)) == ("mismatch", "converter", [("b",)])


def test_tensors_that_only_share_a_name_accuse_no_one(onnx_from):
    head = "g (float[64] a, float[64] b) => (float[64] y)"
    model = onnx_from(head + "{ p = Mul(a, a) q = Mul(b, b) y = Sub(p, q) }")
    other = onnx_from(head + "{ p = Add(a, b) q = Sub(a, b) y = Mul(p, q) }")
    (result,) = opdiff.check(model, against=other, targets="onnxruntime", per_op=True)
    assert (result.verdict, result.culprits) == ("pass", ())


def test_a_reproducer_is_small_has_random_weights_and_stands_alone(onnx_from, tmp_path):
    text = "g (float[N, 64] x) => (float[N, 48] y) {{ a = Neg(x) b = Gemm<alpha = {}>(a, w) y = Tanh(b) }}"
    model, other = (onnx_from(text.format(alpha), w=WEIGHTS) for alpha in (0.1, 0.2))
    (result,) = opdiff.check(model, against=other, targets="onnxruntime", reproducer=tmp_path)
    folder = Path(result.reproducer)
    small = onnx.load(folder / "model.onnx")
    (weights,) = map(onnx.numpy_helper.to_array, small.graph.initializer)
    assert [node.op_type for node in small.graph.node] == ["Gemm"]
    assert weights.shape == (2, 2) and not np.isin(weights, WEIGHTS).any()
    assert "was run, and reproduces the fault. The weights are random" in (folder / "report.md").read_text()
    assert "opdiff" not in (folder / "reproduce.py").read_text()
    (folder / "original.onnx").replace(folder / "model.onnx")
    assert subprocess.run([sys.executable, folder / "reproduce.py"], check=False).returncode == 0


def test_a_reproducer_says_when_it_keeps_the_weights_and_replaces_no_other(onnx_from, tmp_path):
    text = "g (float[N, 64] x) => (float[N, 48] y) { y = MatMul(x, w) }"
    model, other = onnx_from(text, w=WEIGHTS), onnx_from(text, w=WEIGHTS * 2)
    first, second = (
        opdiff.check(model, against=other, targets="onnxruntime", reproducer=tmp_path)[0] for _ in "12"
    )
    assert "ORIGINAL WEIGHTS" in " ".join(first.notes)
    assert sorted(tmp_path.iterdir()) == [Path(first.reproducer), Path(second.reproducer)]


def test_a_suite_s_cases_get_culprits_and_one_reproducer_for_each_kind(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(size=[4, 5]))
        def fused(case, size):
            return case.op.Neg(case.op.Sqrt(case.op.Softplus(case.input("x", (size,)))))
    """)
    results = cli("run", suite, "-t", "fusing", "-j", "1", "--reproducer", tmp_path).results
    assert [[each["ops"] for each in result["culprits"]] for result in results] == [
        [["Softplus", "Sqrt"]]
    ] * 2
    (folder,) = tmp_path.iterdir()
    assert "There is no script for fusing" in (folder / "report.md").read_text()
    again = ["--inputs", folder / "inputs.npz", "--expected", folder / "expected.npz"]
    verdicts = cli("check", folder / "model.onnx", *again, "-t", "fusing,onnxruntime").verdicts()
    assert list(verdicts.values()) == ["mismatch", "pass"]


@settings(derandomize=True, max_examples=60)
@given(st.sets(st.integers(0, 199), min_size=1, max_size=6))
def test_the_search_finds_exactly_the_items_that_fail_together(needed):
    assert smallest_failing(range(200), lambda some: needed <= set(some)) == sorted(needed)
