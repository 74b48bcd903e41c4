import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff.core.errors import UsageError
from opdiff.engine import target_text

CONFIG = """
[defaults]
targets = ["plain"]
timeout = 77

[targets]
plain = "onnxruntime:no-opt:opset=15"
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("opdiff.toml", CONFIG),
        ("opdiff.toml", "\ufeff" + CONFIG.replace("\n", " \r\n").replace("plain =", "Plain =")),
        ("pyproject.toml", CONFIG.replace("\n[", "\n[tool.opdiff.")),
    ],
)
def test_named_targets_and_defaults_apply_below_the_file(cli, sizes, project, name, text):
    (project / name).write_bytes(text.encode())
    results = cli("run", sizes).results
    assert {(result["target"], result["ran"]["optimizer"]) for result in results} == {("plain", "none")}
    assert {result["target"] for result in cli("run", sizes, "-t", "onnxruntime").results} == {"onnxruntime"}
    assert target_text.parse_target("plain:opset=18").options == {"no-opt": "", "opset": "18"}


def test_a_flag_wins_over_its_default(cli, sizes, project):
    (project / "opdiff.toml").write_text("[defaults]\nrtol = 100\n")
    assert (
        cli("run", sizes, "-t", "faulty:value").verdicts()["sizes[shape=(4)]", "faulty:value"] != "mismatch"
    )
    assert "mismatch" in cli("run", sizes, "-t", "faulty:value", "--rtol", "1e-6").verdicts().values()


def test_paths_start_from_the_file(project):
    (project / "runner").write_text("#!/bin/sh\n")
    (project / "runner").chmod(0o755)
    (project / "opdiff.toml").write_text('[targets]\nboard = "command:./runner -v:format=tflite"\n')
    assert target_text.parse_target("board").options == {
        "run": f"{project / 'runner'} -v",
        "format": "tflite",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[target]\n", "unknown key 'target'; did you mean 'targets'?"),
        ("[defaults]\ntimeuot = 3\n", "unknown key 'timeuot'; did you mean 'timeout'?"),
        ("timeout = 3\n", "goes under [defaults]"),
        ("[defaults]\njobs = 0\n", "jobs: '0' is not a whole number"),
        ("[defaults]\nno-cache = 'no'\n", "true or false"),
        ("[targets]\nmine = 3\n", "'mine' as text"),
        ("[targets]\nmine = 'litert:int9'\n", "did you mean 'int8'?"),
        ("[targets\n", "not valid TOML"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(cli, sizes, project, text, words):
    (project / "opdiff.toml").write_text(text)
    outcome = cli("run", sizes, "-t", "mine")
    assert outcome.status == 2
    assert "opdiff.toml" in outcome.err and words in outcome.err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("command", "names no program"),
        ("command:./absent", "was not found"),
        ("command:true 'open", "no closing quotation"),
        ("command:true:format=caffe", "onnx|tflite"),
        ("litert:int8:float16", "do not go together"),
        ("onnxruntime:python=/absent/python", "not a Python interpreter"),
        ("onnxruntime:python=true", "not a working Python"),
    ],
)
def test_a_bad_target_is_named_with_its_cause(text, words):
    with pytest.raises(UsageError) as caught:
        target_text.parse_targets(text)
    assert words in str(caught.value)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from(["command", "litert", "true", "run", "int8", "io", "~x", "\0", *":,= '\"\\/"])
    ).map("".join)
)
def test_any_text_gives_targets_or_a_usage_error(text):
    try:
        targets = target_text.parse_targets(text)
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert [target_text.parse_target(str(target)) for target in targets] == targets
