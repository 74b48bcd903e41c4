"""A costly model's lower bounds against its whole budget."""

import numpy as np
import onnx
import pytest
from small_models import onnx_text

import opdiff
from opdiff import sources
from opdiff.core.case import Call
from opdiff.core.model_format import open_graph
from opdiff.engine.expect import count_tails, expectations
from opdiff.engine.steps import cases_of
from opdiff.judge import budget, last_operator

STEPS = ["Relu({})", "Tanh({})", "Softmax({})", "Add({}, x)", "Mul({0}, {0})", "LayerNormalization({}, gain)"]


def random_network(seed, layers=8, width=128, off=1.0, steps=STEPS):
    rng = np.random.default_rng(seed)
    weights = {f"w{at}": rng.normal(0, width**-0.5, (width, width)).astype("f") for at in range(layers)}
    weights["w3"][:, ::2] *= np.float32(off)
    names = ["x", *(f"t{at}" for at in range(layers - 1)), "y"]
    body = " ".join(
        f"m{at} = MatMul({names[at]}, w{at}) {names[at + 1]} = {rng.choice(steps).format(f'm{at}')}"
        for at in range(layers)
    )
    inputs = {"x": rng.uniform(-1, 1, (512, width)).astype("f")}
    return onnx_text(body, inputs, gain=np.ones(width, "f"), **weights), inputs


@pytest.mark.parametrize("seed", range(0, 24, 2))
@pytest.mark.parametrize("steps", [STEPS, STEPS[-1:]], ids=["mixed", "normalized"])
def test_none_outgrows_the_budget(seed, steps):
    model, inputs = random_network(seed, steps=steps)
    arguments = model, [Call(inputs)], [open_graph(model).run(inputs)], None, None
    whole = expectations(*arguments)[0]["y"]
    bounds = [expectations(*arguments, tail=at)[0]["y"] for at in range(count_tails(model, ["main"]))]
    assert len(bounds) > 1 and not whole.lower_bound and all(each.lower_bound for each in bounds)
    # A last normalization is sampled as the budget is, so that both are estimates of the same spread.
    sampled = open_graph(model).nodes[-1].op == "LayerNormalization"
    typical, largest = (1.5, 10) if sampled else (1, 1.5)
    for each in bounds:
        shares = each.allowed / np.maximum(whole.allowed, 1e-30)
        assert np.median(shares) < typical and shares.max() < largest


@pytest.mark.parametrize("seed", range(3))
def test_a_right_model_needs_no_more_and_a_wrong_one_is_screened(seed):
    steps = [each for each in STEPS if "Softmax" not in each]  # Two in a row wipe out the fault.
    (model, inputs), (copy, _) = (random_network(seed, off=off, steps=steps) for off in (1, 1.01))
    (right,) = opdiff.check(onnx.load_from_string(model.read()), inputs=inputs, targets="onnxruntime")
    assert (right.verdict, right.rule) == ("pass", "budget (lower bound)")
    both = [onnx.load_from_string(each.read()) for each in (model, copy)]
    (wrong,) = opdiff.check(both[0], against=both[1], inputs=inputs, targets="onnxruntime")
    assert [culprit.nodes for culprit in wrong.culprits] == [("m3",)]


def test_the_last_operator_never_allows_more_than_the_budget_in_the_catalog():
    compared = 0
    for source in sources.resolve(["onnx"]).found:
        for case in list(cases_of(source).values())[::9]:
            try:
                program = case.build()
                graph, inputs = open_graph(program.model), program.calls[0].inputs
                outputs = graph.run(inputs)
            except Exception:  # A case that is rejected has no budget.
                continue
            if least := last_operator.lower_bound(graph, outputs):
                whole = budget.for_graph(graph, inputs, outputs)
                for name in (name for name, each in least.items() if each.allowed is not None):
                    compared += 1
                    allowed = 0 if whole[name].allowed is None else whole[name].allowed
                    assert (least[name].allowed <= allowed).all(), case.info.id
    assert compared > 50
