"""Whatever goes into a built-in target comes out unchanged, so that a finding is the target's own."""

import pytest

SUITES = """
    import ml_dtypes
    import numpy as np
    import tensorflow as tf

    @opdiff.onnx_suite(grid(dtype=["bool", "uint8", "uint32", "int64", "float16", "bfloat16", "float64"]))
    def onnx_types(case, dtype):
        top = {"bool": 1, "uint32": 2**32 - 1}.get(dtype, 200)
        return case.op.Transpose(case.input("x", None, dtype, [[0, top, 1], [1, 0, top]]))

    @opdiff.onnx_suite(grid(dtype=["float8_e4m3fn", "int4", "uint4"]))
    def narrow_types(case, dtype):
        to = np.dtype(getattr(ml_dtypes, dtype))
        wide = case.op.Cast(case.input("x", None, dtype, [1, 0, 7]), to=np.dtype("float32"))
        return wide, case.op.Cast(case.input("y", None, "float32", [3, 2, 1]), to=to)

    @opdiff.onnx_suite(grid(opset=[9, 29]))
    def opsets(case, opset):
        case.input("unused", [2])
        x = case.input("x", [])
        return case.op.Add(x, x)

    @opdiff.onnx_suite(grid(kind=["strings", "sequence"]))
    def objects(case, kind):
        if kind == "strings":
            x = case.input("x", None, "string", ["a", "é b"])
            return case.op.Concat(x, x, axis=0)
        return case.op.SequenceConstruct(case.input("x", [2]), case.input("y", [3]))

    @opdiff.tensorflow_suite(grid(size=[None]))
    def interface(case, size):
        case.input("unused", [3])
        x = case.input("x", [size, 2], shapes=[(3, 2), (1, 2)])
        doubled = x + x
        return doubled, doubled, x

    @opdiff.tensorflow_suite(grid(size=[2]))
    def branch(case, size):
        x = case.input("x", [size])
        return tf.cond(case.input("p", None, "bool", True), lambda: x * 2, lambda: -x)

    class Account(tf.Module):
        def __init__(self):
            self.balance = tf.Variable(5.0)

        @tf.function
        def pay(self, amount):
            self.balance.assign_add(amount)

        @tf.function
        def report(self, z, a):
            return {"later": z - a, "earlier": z * self.balance}

    @opdiff.module_suite(grid(pays=[False, True]))
    def account(case, pays):
        if pays:
            case.call("pay", np.float32(2))
        case.call("report", case.array([2]), case.array([2]))
        return Account()
"""
TARGETS = ["litert", "onnxruntime", "iree", "openvino", "tensorflow:xla"]
# What a release may decline, by case and target. All else must pass.
MAY_DECLINE = {
    "narrow_types": {"iree"},
    "objects": {"iree", "openvino"},
    "account[pays=True]": {"onnxruntime", "openvino"},
}


@pytest.fixture(scope="module")
def results(cli, write_suite):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPDIFF_ONNX2TF", "no such folder")
        return cli("run", write_suite(SUITES), "-t", ",".join(TARGETS)).results


@pytest.mark.parametrize("target", TARGETS)
def test_types_shapes_names_and_state_survive(results, target):
    own = [result for result in results if result["target"] == target]
    assert len(own) == (4 if target in ("litert", "tensorflow:xla") else 18)
    for result in own:
        declining = MAY_DECLINE.get(result["case"]) or MAY_DECLINE.get(result["suite"], ())
        allowed = {"pass", "unsupported"} if target in declining else {"pass"}
        assert result["verdict"] in allowed, (result["case"], result["message"])


def test_what_iree_may_do_differently_is_no_finding(cli):
    cases = (
        "onnx/cast_values[op=Cast,dtype=uint8,values=top_bit,to=int8]",
        "onnx/activation[op=HardSwish,dtype=float64,values=ordinary]",
        "onnx/other_normalization[op=LRN,dtype=float64,values=ordinary,size=3]",
        "tf/unary[op=Atan]",
        "onnx/unary[op=Tan,shape=rank_7]",
    )
    outcome = cli("run", "-t", "iree", *(f"--case={case}" for case in cases))
    assert [result["verdict"] for result in outcome.results] == ["pass"] * len(cases)


def test_a_subnormal_that_tensorflow_flushes_is_no_finding(cli, write_suite):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite(grid(x=[-93.0]))
        def underflow(case, x):
            return tf.exp(case.input("x", None, "float32", x))
    """)
    assert [result["verdict"] for result in cli("run", suite, "-t", "onnxruntime").results] == ["pass"]


def test_results_say_what_really_ran(results):
    found = {(result["case"], result["target"]): result for result in results}
    assert found["interface[size=None]", "litert"]["ran"]["builtins"] == "ADD"
    assert found["opsets[opset=9]", "openvino"]["ran"]["precision"] == "float32"
    assert "opset raised from 9 to 17" in found["opsets[opset=9]", "iree"]["notes"][0]


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ("int8", "int8"),
        ("int8:io=uint8", "int8"),
        ("int16x8", "int16x8"),
        ("dynamic-range", "int8 weights"),
        ("float16", "float16 weights"),
    ],
)
def test_a_quantized_mode_names_the_operators_left_in_float(cli, write_suite, options, precision):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite(grid(width=[48]))
        def dense(case, width):
            unit = opdiff.uniform(-0.5, 0.5)
            weights = case.input("w", [width, width], values=unit, constant=True)
            return tf.sin(case.input("x", [4, width], values=unit) @ weights)
    """)
    (result,) = cli("run", suite, "-t", f"litert:{options}").results
    assert result["verdict"] == "pass", result["message"]
    assert "FULLY_CONNECTED" in result["ran"]["builtins"]
    assert ("FULLY_CONNECTED" in result["ran"]["float_ops"]) == (options == "float16")
    assert precision in result["ran"]["precision"].split(", ")


def test_an_operator_that_a_converter_lacks_is_unsupported_there(cli, write_suite):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite(grid(size=[3]))
        def bessel(case, size):
            return tf.raw_ops.BesselY1(x=case.input("x", [size], values=opdiff.uniform(1, 2)), name="odd")
    """)
    results = cli("run", suite, "-t", "litert,onnxruntime,iree,openvino").results
    assert [result["verdict"] for result in results] == ["unsupported"] * 4
    assert [result["stage"] for result in results] == ["convert", "convert", "convert", "load"]
    assert all("BesselY1" in result["message"] for result in results)


@pytest.mark.parametrize("target", ["onnxruntime:provider=Abacus", "openvino:device=ABACUS"])
def test_a_device_that_is_not_there_is_bad_usage(cli, sizes, target):
    outcome = cli("run", sizes, "-t", target)
    assert outcome.status == 2
    assert "abacus" in outcome.err.lower() and "CPU" in outcome.err
