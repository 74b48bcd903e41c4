import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference.ops.op_pool_common import pool

from opdiff.compat import onnx_node_tests
from opdiff.core.tensors import same_bits

X, Y = np.float32([5, 7]), np.float32([1, 2])
SUBTRACT = "g (float[2] x, float[2] y) => (float[2] z) { z = Sub(x, y) }"
LENGTH = "g (seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }"
PRESENT = "g (optional(float[2]) o) => (bool b) { b = OptionalHasElement(o) }"


def write_case(folder, graph, *data_sets):
    folder.mkdir(parents=True)
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    onnx.save(model, folder / "model.onnx")
    for number, (inputs, outputs) in enumerate(data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for role, values in (("input", inputs), ("output", outputs)):
            for index, value in enumerate(values):
                proto = value if hasattr(value, "SerializeToString") else numpy_helper.from_array(value)
                (data_set / f"{role}_{index}.pb").write_bytes(proto.SerializeToString())
    return folder


def test_folders_are_judged_by_their_stored_answers(cli, tmp_path):
    right = ([X, Y], [X - Y])
    named = [numpy_helper.from_array(Y, "y"), numpy_helper.from_array(X, "x")]
    write_case(tmp_path / "a/sub", SUBTRACT, right, (named, [X - Y]))
    write_case(tmp_path / "a/unanswered", SUBTRACT, right, ([Y, X], []))
    write_case(tmp_path / "b/sub", SUBTRACT, right, ([X, Y], [X + Y]))
    lists = [([numpy_helper.from_list([X] * size)], [np.array(size)]) for size in (3, 0)]
    write_case(tmp_path / "a/sequence", LENGTH, *lists)
    optionals = [([numpy_helper.from_optional(each)], [np.array(each is X)]) for each in (X, None)]
    write_case(tmp_path / "a/optional", PRESENT, *optionals)
    write_case(tmp_path / "a/short", SUBTRACT, ([X], [X]))
    damaged = write_case(tmp_path / "a/damaged", SUBTRACT, right)
    (damaged / "test_data_set_0/output_0.pb").write_bytes(b"\x0a\xff")

    results = {each["case"]: each for each in cli("run", tmp_path, "-t", "onnxruntime").results}
    assert {case: each["verdict"] for case, each in results.items()} == {
        "a/sub": "pass",
        "b/sub": "mismatch",
        "a/sequence": "pass",
        "a/optional": "pass",
        "a/short": "invalid",
        "a/unanswered": "invalid",
        "a/damaged": "invalid",
    }
    assert "takes 2 values" in results["a/short"]["message"]
    assert "output_0.pb" in results["a/damaged"]["message"]


def test_only_the_very_bits_of_a_stored_answer_pass_without_a_budget(cli, tmp_path):
    write_case(tmp_path / "a/same", SUBTRACT, ([X, Y], [X - Y]))
    write_case(tmp_path / "a/near", SUBTRACT, ([X, Y], [np.nextafter(X - Y, 9, dtype=np.float32)]))
    write_case(tmp_path / "a/retyped", SUBTRACT, ([X, Y], [(X - Y).view(np.int32)]))
    write_case(tmp_path / "a/reshaped", SUBTRACT, ([X, Y], [(X - Y)[None]]))
    results = {each["case"]: each for each in cli("run", tmp_path, "-t", "onnxruntime").results}
    assert [(results[f"a/{name}"]["verdict"], results[f"a/{name}"]["rule"]) for name in ("same", "near")] == [
        ("pass", "identical"),
        ("pass", "budget"),
    ]
    assert results["a/retyped"]["verdict"] == results["a/reshaped"]["verdict"] == "mismatch"


@pytest.mark.parametrize(("rtol", "verdict"), [("0.2", "pass"), ("0.01", "mismatch")])
def test_the_upstream_tolerance_is_the_folders_own(cli, tmp_path, rtol, verdict):
    folder = write_case(tmp_path / "loose", SUBTRACT, ([X, Y], [(X - Y) * 1.1]))
    (folder / "data.json").write_text(f'\ufeff{{"model_name": "m",\r\n "rtol": {rtol}}}', encoding="utf-8")
    (result,) = cli("run", folder, "-t", "onnxruntime", "--tolerance", "upstream").results
    assert result["verdict"] == verdict


def test_a_gap_in_the_numbers_is_bad_input(cli, tmp_path):
    folder = write_case(tmp_path / "gap", SUBTRACT, ([X, Y], [X - Y]))
    (folder / "test_data_set_0/input_0.pb").unlink()
    outcome = cli("run", folder, "-t", "onnxruntime")
    assert outcome.status == 2
    assert "input_0.pb is missing" in outcome.err


def test_onnx_own_cases_run_with_every_kind_of_value(cli):
    names = [
        "test_add",
        "test_cast_FLOAT_to_BFLOAT16",
        "test_cast_INT4_to_FLOAT",
        "test_loop13_seq",
        "test_identity_opt",
        "test_sequence_insert_at_back",
        "test_string_concat",
    ]
    outcome = cli("run", "onnx-backend", "-t", "onnxruntime", *(f"--case={name}" for name in names))
    assert outcome.verdicts() == {(name, "onnxruntime"): "pass" for name in names}


@pytest.mark.parametrize(("kind", "options"), [("MAX", {}), ("LPPOOL", {"p": 3})])
def test_large_pools_have_the_bits_that_onnx_gives(kind, options):
    x = np.random.default_rng(0).normal(size=(1, 3, 16, 15, 14)).astype("float32")
    arguments, calls = (x, x.shape, [2, 2, 2], [1, 1, 1], [15, 14, 13], kind), []

    def own(*arguments, **options):
        calls.append(arguments[0].size)
        return pool(*arguments, **options)

    assert same_bits(onnx_node_tests._pool(own, *arguments, **options), pool(*arguments, **options))
    assert max(calls) < x.size
