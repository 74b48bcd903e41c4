"""Python and the commands share their settings and their verdicts."""

import json

import numpy as np
import onnx
import pytest

import opdiff


def test_run_gives_what_the_command_writes(cli, sizes, tmp_path, capsys):
    results = opdiff.run(
        sizes, targets=["onnxruntime", "faulty:value"], k=["(4)", "()"], json=tmp_path / "out"
    )
    assert capsys.readouterr().out == ""
    command = cli("run", sizes, "-t", "onnxruntime,faulty:value", "-k", "(4)", "-k", "()")
    assert {(each.case, each.target): each.verdict for each in results} == command.verdicts()
    assert [each.ok for each in results] == [True, True, True, False]
    assert len(json.loads((tmp_path / "out").read_text())["results"]) == 4


@pytest.mark.parametrize("options", [{"quik": True}, {"timeout": -1}, {"targets": []}, {"shard": "4/3"}])
def test_run_refuses_bad_input(sizes, options):
    with pytest.raises(opdiff.UsageError):
        opdiff.run([sizes], **options)


def test_a_suite_that_does_not_load_is_among_the_results(sizes, write_suite):
    results = opdiff.run(sizes, write_suite("1 / 0"), targets="onnxruntime")
    assert [each.ok for each in results] == [True, True, True, False]


def save(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), path)


def test_python_takes_the_configured_defaults(sizes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "opdiff.toml").write_text('[defaults]\ntargets = "faulty:value"\nrtol = 0.01')
    save("model.onnx", "g (float[4] x) => (float[4] y) { y = Exp(x) }")
    for results in (opdiff.check("model.onnx"), opdiff.run(sizes)):
        assert {(each.target, each.verdict, each.rule) for each in results} == {
            ("faulty:value", "pass", "--rtol/--atol")
        }
    assert opdiff.check("model.onnx", rtol=1e-6)[0].verdict == "mismatch"


@pytest.mark.parametrize(("off_by", "verdict"), [(0, "pass"), (1, "inconclusive")])
def test_stored_answers_get_one_verdict_under_run_and_check(cli, tmp_path, off_by, verdict):
    """The difference is no larger than its budget, so only the very bits show anything."""
    data = tmp_path / "case/test_data_set_0"
    data.mkdir(parents=True)
    save(data.with_name("model.onnx"), "g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    first, second = np.float32([1000.1, 2000.1]), np.float32([1000.1001, 2000.1002])
    answer = (first - second) * np.float32(1 + off_by * 1e-3)
    for name, value in {"input_0": first, "input_1": second, "output_0": answer}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(value), data / f"{name}.pb")
    for targets in ("onnxruntime", "onnxruntime,openvino"):
        ran = cli("run", data.parent, "-t", targets)
        checked = cli(
            "check", data.with_name("model.onnx"), "--inputs", data, "--expected", data, "-t", targets
        )
        assert {*ran.verdicts().values(), *checked.verdicts().values()} == {verdict}


def test_a_case_that_cannot_be_built_is_not_filtered_away_by_operator(sizes, write_suite):
    typo = write_suite("@opdiff.onnx_suite()\ndef typo(case): return case.op.Sqrt(x)")
    results = opdiff.run(sizes, typo, op="Sqrt", targets="onnxruntime")
    assert [each.verdict for each in results] == ["pass"] * 3 + ["invalid"]
