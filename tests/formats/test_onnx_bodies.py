"""Subgraphs and functions on the reference, and the verdicts where ONNX Runtime stands in."""

import numpy as np
import onnx
import pytest

import opdiff
from opdiff.core.semantics import Function
from opdiff.engine import peers
from opdiff.engine.target_text import parse_target
from opdiff.formats.onnx import onnx_model
from opdiff.formats.onnx.graph import OnnxGraph
from opdiff.formats.onnx.reference.table import KERNELS

X = np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4)
POWERS = np.exp(X)
FLATTENED_SOFTMAX = POWERS / POWERS.sum((1, 2), keepdims=True)


def parsed(text, opset=20):
    imports = f'"": {opset}, "my": 1, "com.microsoft": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def function(text, opset=20, overload=""):
    return f'<domain: "my", overload: "{overload}", opset_import: ["": {opset}, "my": 1]> {text} '


def answers(model, **inputs):
    graph = OnnxGraph(onnx_model.from_proto(model))
    outputs = graph.run(inputs)
    assert not any(map(graph.stood_in, graph.nodes))
    return outputs


def test_onnx_node_cases_pass_on_our_kernels(cli):
    untested = {
        "GlobalLpPool",
        "MaxRoiPool",
        "Multinomial",
        "TreeEnsembleClassifier",
        "TreeEnsembleRegressor",
        "ZipMap",
    }
    tested = {op for domain, op in KERNELS if onnx.defs.has(op, domain)} - untested
    ops = [word for op in sorted(tested) for word in ("--op", op)]
    results = cli("run", "onnx-backend", "-t", "onnx-reference:fallback", *ops).results
    # These test the other operators of a function's body too.
    results = [each for each in results if "_expanded" not in each["case"]]
    assert tested <= {op for each in results for op in each["ops"]}
    assert [each["case"] for each in results if each["verdict"] != "pass" or each["ran"]] == []


def test_our_kernels_apply_in_a_branch_within_a_function():
    branch = "{0} () => (float[2,3,4] {0}) {{ {0} = Softmax<axis: int = @axis>(a) }}"
    body = f"b = If(c) <then_branch = {branch.format('p')}, else_branch = {branch.format('q')}>"
    model = parsed(
        "g (float[2,3,4] x, bool c) => (float[2,3,4] y) { y = my.F<axis = 1>(x, c) }"
        + function(f"F <axis> (a, c) => (b) {{ {body} }}", 11),
        11,
    )
    np.testing.assert_allclose(answers(model, x=X, c=np.array(True))["y"], FLATTENED_SOFTMAX, 1e-6)


def test_a_function_keeps_its_own_opset():
    model = parsed(
        "g (float[2,3,4] x) => (float[2,3,4] y) { y = my.F(x) }"
        + function("F (a) => (b) { b = Softmax(a) }", 11)
    )
    np.testing.assert_allclose(answers(model, x=X)["y"], FLATTENED_SOFTMAX, 1e-6)


def test_calls_become_nodes_with_their_overload_attributes_and_defaults():
    model = parsed(
        """g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z, float[2,3,4] same) {
            t = my.F:leaky<slope = 0.5>(x)  y = my.F:leaky(t)  z, same = my.F:plain(x) }"""
        + function(
            "F <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }", 20, "leaky"
        )
        + function("F (a) => (b, a) { t = Exp(a) b = my.F:leaky(t) }", 20, "plain")
    )
    outputs = answers(model, x=X)
    np.testing.assert_array_equal(outputs["y"], np.where(X < 0, X / 8, X))
    np.testing.assert_array_equal(outputs["z"], POWERS)
    np.testing.assert_array_equal(outputs["same"], X)
    nodes = OnnxGraph(onnx_model.from_proto(model)).nodes
    assert {node.name: node.semantics.function for node in nodes}["z/t"] is Function.EXP


@pytest.mark.parametrize(("trips", "condition", "steps"), [(3, '""', 3), (3, "go", 1), (0, '""', 0)])
def test_a_loop_without_a_condition_runs_its_count(trips, condition, steps):
    model = parsed(f"""g (float[2,3,4] x, int64 n, bool go) => (float[2,3,4] y, float[N,2,3,4] all) {{
        y, all = Loop(n, {condition}, x) <body = b (int64 i, bool c, float[2,3,4] v)
            => (bool d, float[2,3,4] w, float[2,3,4] s) {{
            d = Less(i, i) w = Add(v, v) s = Identity(x) }}> }}""")
    outputs = answers(model, x=X, n=np.array(trips), go=np.array(True))
    np.testing.assert_array_equal(outputs["y"], X * 2**steps)
    np.testing.assert_array_equal(outputs["all"], np.broadcast_to(X, (steps, 2, 3, 4)), strict=True)


# No kernel of ours has this operator.
ONE_OUTPUT = "g (float[2,3,3] x) => (float[2,3,3] y) { y = com.microsoft.Inverse(x) }"
WELL_CONDITIONED = {"x": X[:, :, :3] / 8 + np.eye(3, dtype=np.float32)}


def checked(text, target, witnesses, monkeypatch, **options):
    """`faulty` and `fusing` are ONNX Runtime under other names, and so count as other runtimes."""
    monkeypatch.setattr(peers, "of", lambda model: [parse_target(each) for each in witnesses])
    (result,) = opdiff.check(parsed(text), targets=target, inputs=WELL_CONDITIONED, **options)
    return result


@pytest.mark.parametrize(
    ("target", "witnesses", "verdict", "said"),
    [
        ("onnxruntime", [], "inconclusive", "agrees only with itself"),
        ("onnxruntime", ["faulty:value"], "inconclusive", "faulty:value does not agree"),
        ("onnxruntime", ["faulty:decline", "faulty"], "pass", ""),
        ("faulty", [], "pass", ""),
        ("faulty:value", ["faulty"], "inconclusive", "differs from faulty:value"),
        ("faulty:value", ["fusing"], "mismatch", "wrong"),
    ],
)
def test_a_stand_in_alone_decides_nothing(target, witnesses, verdict, said, monkeypatch):
    result = checked(ONE_OUTPUT, target, witnesses, monkeypatch)
    assert (result.verdict, said in result.message) == (verdict, True)


@pytest.mark.parametrize("source", ["x", "y"])
def test_a_fault_beside_or_behind_a_stand_in_is_still_one(source, monkeypatch):
    nodes = f"y = com.microsoft.Inverse(x) z = Exp({source})"
    result = checked(
        f"g (float[2,3,3] x) => (float[2,3,3] y, float[2,3,3] z) {{ {nodes} }}",
        "faulty:value",
        [],
        monkeypatch,
    )
    assert result.verdict == "mismatch"
    assert [culprit.nodes for culprit in result.culprits] == [("z",)]


def test_a_stand_in_that_contradicts_itself_is_a_mismatch(monkeypatch):
    against = parsed("g (float[2,3,3] x) => (float[2,3,3] y) { t = com.microsoft.Inverse(x) y = Neg(t) }")
    assert checked(ONE_OUTPUT, "onnxruntime", [], monkeypatch, against=against).verdict == "mismatch"
