"""Suites in PyTorch and JAX, the catalog's and the operator database's, and the graphs that judge them."""

import numpy as np
import pytest

from opdiff import catalog
from opdiff.core.model_format import open_graph
from opdiff.core.target import Target
from opdiff.engine import steps

SUITES = """
    import jax.numpy as jnp, torch

    @opdiff.torch_suite(grid(size=[2, 3, 5], dtype=["float32", "float64"]))
    def tensors(case, size, dtype):
        x = case.input("x", (size, 4), dtype, opdiff.uniform(1, 9))
        return {"root": x.sqrt() * case.constant(np.random.rand(4), dtype), "top": x.max(1)}

    @opdiff.torch_suite(grid(features=[1, 3]))
    def layers(case, features):
        case.input("x", ("batch", 4))
        return torch.nn.Linear(4, features)

    @opdiff.jax_suite(grid(dtype=["float32", "float64"], size=[2, 3]))
    def arrays(case, dtype, size):
        return jnp.sqrt(case.input("x", (size,), dtype, opdiff.uniform(1, 9))) + case.array((size,), dtype)
"""


def test_suites_pass_and_are_packed(
    cli,
    write_suite,
):
    outcome = cli("run", write_suite(SUITES), "-t", "onnxruntime", "-j", "1", "--no-cache", "-vv")
    assert outcome.status == 0 and len(outcome.results) == 12
    assert {op for result in outcome.results for op in result["ops"]} >= {
        "aten.sqrt",
        "aten.linear",
        "lax.sqrt",
    }
    assert outcome.err.count("torch-onnx: converting") == 3


def test_a_layer_that_is_made_and_called_in_a_suite_is_refused(cli, write_suite):
    suite = write_suite("""
        import torch

        @opdiff.torch_suite()
        def called(case):
            return torch.nn.Linear(4, 2)(case.input("x", (4,)))
    """)
    (result,) = cli("run", suite, "-t", "torch").results
    assert result["verdict"] == "invalid" and "makes a Linear must return it" in result["message"]


@pytest.mark.parametrize(("framework", "step"), [("torch", 4), ("jax", 11)])
def test_each_catalog_graph_has_its_operator_and_gives_what_the_reference_does(framework, step):
    cases = [case for name in catalog.names()[framework] for case in catalog.load(catalog.source(name))]
    lacking, differing = [], []
    for case in cases[::step]:
        program = case.build()
        if set(case.info.ops) - set(program.model.ops):
            lacking.append((case.info.id, program.model.ops))
        for call in program.calls:
            (right,) = steps.run_here(program.model, Target(framework), [call])
            found = open_graph(program.model.for_call(call.inputs)).run(call.inputs)
            pairs = ((found[name].astype(float), value.astype(float)) for name, value in right.items())
            if not all(
                a.shape == b.shape and np.allclose(a, b, 1e-5, 1e-6, equal_nan=True) for a, b in pairs
            ):
                differing.append(case.info.id)
    assert (lacking, differing) == ([], [])


def test_the_operator_database(cli):
    chosen = [
        word
        for op in ("softmax", "topk", "sort", "empty", "nn.functional.layer_norm")
        for word in ("--op", f"torch.{op}")
    ]
    outcome = cli("run", "torch-opinfo", *chosen, "-t", "torch:decomposed", "--", "--samples", "2")
    assert outcome.status == 0
    assert {result["params"]["op"] for result in outcome.results if result["verdict"] != "pass"} == {"empty"}
