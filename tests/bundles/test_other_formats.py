import io
import unittest
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.bundles import driver_text

SUITE = """
import tensorflow as tf

@opdiff.tensorflow_suite(grid(op=["Sub", "Zeta"], quantize=[None, "int8"]))
def pair(case, op):
    x, y = (case.input(name, (2, 3), values=opdiff.uniform(2, 3)) for name in "xy")
    return x - y if op == "Sub" else tf.math.zeta(x, y)

@opdiff.tensorflow_suite(grid(mark=["a/b <i>"]))
def text(case, mark):
    return tf.gather(case.input("words", (3,), "string"), case.input("at", (None,), "int32", [2, 0]))
"""


@pytest.fixture(scope="module")
def suite(write_suite):
    return write_suite(SUITE)


def test_a_tflite_zip_has_what_the_driver_reads_and_replays(cli, suite, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    words = ["export", suite, "--format", "tflite-zip", "-o", tmp_path / "ops.zip", "--save-graphdefs"]
    assert cli(*words).status == 1
    assert cli(*words, "--known-bug", "pair_.*op=Zeta").status == 0
    archive = zipfile.ZipFile(tmp_path / "ops.zip")
    plain, quantized, odd = archive.read("manifest.txt").decode().split("\n")[:-1]
    assert (plain, quantized) == (
        "ops/pair_op=Sub,quantize=None",
        "ops/pair_fully_quantize=True,op=Sub,quantize=int8",
    )
    assert odd.split(" ")[1] == "ops/text_mark=a/b<i>"
    assert {f"{plain}{end}" for end in (".bin", ".inputs", "_tests.txt", ".pbtxt")} <= set(archive.namelist())
    assert archive.read("report_pair.html").count(b"<td>FAILED") == 2
    assert b"<i>" not in archive.read("report_text.html")

    runner = Interpreter(model_content=archive.read(f"{plain}.bin")).get_signature_runner("serving_default")
    assert (
        runner(x=np.full((2, 3), 5, "float32"), y=np.ones((2, 3), "float32"))["output"].tolist()
        == [[4] * 3] * 2
    )
    assert list(cli("run", tmp_path / "ops.zip").verdicts().values()) == ["pass"] * 3


def test_a_quantized_model_in_a_tflite_zip_is_judged_by_its_real_scales(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.tensorflow_suite(grid(size=[0.01, 100], quantize=["int8"]))
        def difference(case, size):
            x, y = (case.input(name, (64,), values=opdiff.uniform(-size, size)) for name in "xy")
            return x - y
    """)
    exported, right, wrong = (tmp_path / f"{name}.zip" for name in ("exported", "right", "wrong"))
    assert cli("export", suite, "--format", "tflite-zip", "-o", exported).status == 0
    for path, function in ((right, np.subtract), (wrong, np.add)):
        with zipfile.ZipFile(exported) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                content = old.read(name)
                if name.endswith("_tests.txt"):
                    model, (call,) = driver_text.parse_tests(content.decode())
                    x, y = (driver_text.parse_values(call.input[each], "float32", [64]) for each in "xy")
                    content = driver_text.tests_text(model, [({"x": x, "y": y}, {"output": function(x, y)})])
                new.writestr(name, content)

    def verdicts(*words):
        return list(cli("run", *words).verdicts().values())

    assert (verdicts(right), verdicts(wrong)) == (["pass"] * 2, ["mismatch"] * 2)
    # The driver's thresholds accuse the large right one, and miss the small wrong one.
    assert verdicts(right, "--tolerance", "upstream")[1] == "mismatch"
    assert verdicts(wrong, "--tolerance", "upstream")[0] != "mismatch"


def test_edge_tpu_cases_take_and_give_uint8(cli, suite, tmp_path):
    assert (
        cli(
            "export", suite, "-k", "Sub", "--format", "tflite-zip", "--edgetpu", "-o", tmp_path / "tpu.zip"
        ).status
        == 0
    )
    archive = zipfile.ZipFile(tmp_path / "tpu.zip")
    (label,) = archive.read("manifest.txt").decode().splitlines()
    assert archive.read(f"{label}.inputs").count(b"dtype,uint8") == 3
    assert cli("run", tmp_path / "tpu.zip", "-t", "litert:reference").status == 0


def test_the_generator_s_way_of_writing_is_read():
    text = 'load_model: "m.bin"\r\nreshape { input { key: "a" value: "2" } }\r\n\r\n'
    text += 'invoke { id: "1" input { key: "a" value: "-7.000000000,1.000000000" }'
    text += ' output { key: "b:1" value: "" } }'
    model_file, (call,) = driver_text.parse_tests(text)
    assert (model_file, call.input_shapes, call.output) == ("m.bin", {"a": "2"}, {"b:1": ""})
    assert driver_text.parse_values(call.input["a"], "int32", [2]).tolist() == [-7, 1]
    assert driver_text.format_values(np.array([b"A", b""], object)) == "0200000010000000110000001100000041"
    with pytest.raises(ValueError, match="ends inside a block"):
        driver_text.parse_tests(text[:-1])


DTYPES = st.sampled_from(["float16", "float32", "float64", "int64", "uint64", "bool", "complex64"])


@settings(derandomize=True, database=None, deadline=None)
@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)))
def test_values_survive_the_driver_s_text(array):
    _, (call,) = driver_text.parse_tests(driver_text.tests_text("m.bin", [({"x": array}, {"y": array})]))
    back = driver_text.parse_values(
        call.output["y"], array.dtype.name, driver_text.parse_shape(call.output_shape["y"])
    )
    np.testing.assert_array_equal(back, array, strict=True)


def run_by_onnx(folder):
    """How many tests ONNX's own runner ran on ONNX Runtime, and those that did not pass."""
    import onnx.backend.test
    import onnxruntime.backend
    from onnx.backend.test.loader import load_model_tests

    runner = onnx.backend.test.BackendTest.__new__(onnx.backend.test.BackendTest)
    # Its constructor would generate all of ONNX's own cases.
    runner.backend, runner._test_kwargs, runner._test_items = (
        onnxruntime.backend,
        {},
        {"OursModel": {}},
    )
    for test in load_model_tests(str(folder.parent), folder.name):
        runner._add_model_test(test, "Ours")
    tests = {name: item.func for name, item in runner._test_items["OursModel"].items() if "_cpu" in name}
    loaded = unittest.defaultTestLoader.loadTestsFromTestCase(type("Exported", (unittest.TestCase,), tests))
    outcome = unittest.TextTestRunner(io.StringIO()).run(loaded)
    return outcome.testsRun, [*outcome.errors, *outcome.failures, *outcome.skipped]


def test_onnx_s_runner_gets_only_what_a_right_kernel_passes(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite()
        def drawn(case):
            return case.op.RandomUniformLike(case.input("x", (9,)))

        @opdiff.onnx_suite()
        def dropped(case):
            ratio, training = case.constant(np.float32(0.5)), case.constant(True)
            return case.op.Dropout(case.input("x", (9,)), ratio, training)

        @opdiff.onnx_suite()
        def out_of_range(case):
            return case.op.Cast(case.input("x", (2,), values=[1, 1e20]), to=6)

        @opdiff.onnx_suite()
        def half(case):
            x = case.input("x", (500,), "float16")
            return case.op.Sub(case.op.Mul(case.op.Exp(x), x), case.op.Sin(x))

        @opdiff.onnx_suite()
        def large_beside_small(case):
            x = case.input("x", (9,), values=opdiff.uniform(1e6, 2e6))
            return case.op.Sub(case.op.Mul(x, x), case.op.Mul(x, x)), case.op.Sqrt(x)
    """)
    outcome = cli("export", suite, "--format", "onnx", "-o", tmp_path / "exported")
    assert (outcome.status, run_by_onnx(tmp_path / "exported")) == (1, (1, []))
    assert all(why in outcome.out for why in ("random", "unspecified", "zeros pass"))
    (thresholds,) = tmp_path.glob("exported/test_half*/data.json")
    thresholds.unlink()
    assert len(run_by_onnx(tmp_path / "exported")[1]) == 1


def test_onnx_s_runner_passes_an_exported_folder(cli, sizes, tmp_path):
    folder = tmp_path / "exported"
    assert cli("export", sizes, "tf/mlp", "--format", "onnx", "-o", folder).status == 0
    assert run_by_onnx(folder) == (5, [])
    assert list(cli("run", folder, "-t", "onnxruntime").verdicts().values()) == ["pass"] * 5
    assert "not an empty folder" in cli("export", sizes, "--format", "onnx", "-o", folder).err
