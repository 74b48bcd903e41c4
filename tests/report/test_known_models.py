"""A rule for one fault of a model does not cover a second."""

import onnx
import pytest


def save(path, body):
    text = f'<ir_version: 9, opset_import: ["": 18]> g (float[4] x) => (float[4] y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), path)


@pytest.mark.parametrize("rule", [None, 'op = "Cosh"', 'case = "model.onnx"'])
def test_a_second_fault_is_new(cli, tmp_path, monkeypatch, rule):
    monkeypatch.chdir(tmp_path)
    words = ("check", "model.onnx", "-t", "fusing", "--known", "known.toml")
    save("model.onnx", "y = Cosh(x)")
    if rule:
        (tmp_path / "known.toml").write_text(
            f'[[known]]\nreason = "Cosh"\ntarget = "fusing"\nverdict = "mismatch"\n{rule}'
        )
    assert cli(*words, *([] if rule else ["--update-known"])).status == 0
    save("model.onnx", "n = Neg(x) y = Cosh(n)")
    assert cli(*words).status == 0
    save("model.onnx", "s = Softplus(x) r = Sqrt(s) y = Cosh(r)")
    assert cli(*words).status == 1


def test_a_written_rule_does_not_cover_another_operator_of_the_same_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ("check", "model.onnx", "-t", "faulty:value", "--known", "known.toml")
    save("model.onnx", "y = Abs(x)")
    assert cli(*words, "--update-known").status == 0
    save("model.onnx", "y = Neg(x)")
    assert cli(*words).status == 1
