"""`check` of JAX functions, on real exporters and runtimes."""

from pathlib import Path

import flax.linen
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import opdiff

X = np.sin(np.arange(12, dtype="float32")).reshape(3, 4)


@flax.struct.dataclass
class Weights:
    matrix: jax.Array


def model(weights, x, *, steps):
    state, states = jax.lax.scan(lambda h, row: (jnp.tanh(h @ weights.matrix + row), h), jnp.zeros(4), x)
    return {"last": jax.nn.softmax(state), "all": jax.nn.gelu(states[:steps])}


def test_every_route():
    targets = "onnxruntime,openvino,iree,litert,jax:jit"
    inputs = Weights(np.eye(4, dtype="float32") / 2), X
    results = opdiff.check(model, inputs=inputs, kwargs={"steps": 2}, targets=targets)
    assert {result.target: result.verdict for result in results} == dict.fromkeys(targets.split(","), "pass")


def test_openvinos_own_front_end():
    (result,) = opdiff.check(lambda x: jnp.tanh(x) * 2, inputs=(X,), targets="openvino:via=openvino-jax")
    assert result.verdict == "pass"


def test_jax2onnx_leaves_the_reference_as_it_is():
    results = opdiff.check(lambda x: jnp.cumsum(x, 1), inputs=(X,), targets="onnxruntime,jax:jit")
    assert results[1].verdict == "pass"


def test_dynamic_sizes_and_bfloat16():
    results = opdiff.check(
        lambda x: jnp.mean(x, 0) + x.shape[0], inputs=(X,), dims={"x:0": [2, 9]}, targets="onnxruntime"
    )
    assert results[0].verdict == "pass" and "shape [9, 4]" in results[0].notes[0]
    (result,) = opdiff.check(jnp.tanh, inputs=(jnp.asarray(X, jnp.bfloat16),), targets="iree")
    assert result.verdict == "pass" and 1e-3 < result.sensitivity < 0.2


def test_a_function_that_does_not_trace():
    (result,) = opdiff.check(lambda x: jnp.sin(x) if x.sum() > 0 else x, inputs=(X,), targets="iree")
    assert (result.verdict, result.stage) == ("unsupported", "convert") and "TracerBool" in result.message


class Encoder(flax.linen.Module):
    @flax.linen.compact
    def __call__(self, x):
        x = flax.linen.Dense(4, name="inner")(x)
        return jnp.sqrt(jnp.abs(x))


def test_a_culprit_has_its_scope_its_line_and_a_plain_reproducer(tmp_path):
    weights = Encoder().init(jax.random.key(0), X)
    dense = weights["params"]["inner"]
    wrong = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20]>
        wrong (float[3, 4] x) => (float[3, 4] y) { a = MatMul(x, w) b = Abs(a) y = Tanh(b) }
    """)
    wrong.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(dense["kernel"]), "w"))
    (result,) = opdiff.check(
        lambda x: Encoder().apply(weights, x), inputs=(X,), against=wrong, targets="onnxruntime"
    )
    (culprit,) = result.culprits
    assert (culprit.ops, culprit.modules) == (("lax.sqrt",), ("Encoder",))
    assert culprit.lines[0].startswith("test_jax_check.py:")


@pytest.mark.parametrize("target", ["iree", "litert"])
def test_a_reproducer_runs_without_opdiff(target, tmp_path):
    def changed(x):
        return jnp.sin(x) * 2

    (result,) = opdiff.check(
        lambda x: jnp.sin(x) * 3, inputs=(X,), against=changed, targets=target, reproducer=tmp_path
    )
    assert "reproduce.py was run, and reproduces the fault" in result.notes[-1]
    assert "lax.mul_p.bind" in Path(result.reproducer, "model.py").read_text()
