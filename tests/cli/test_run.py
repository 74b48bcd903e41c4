import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from opdiff.report.results_file import read_results, write_results


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "-t", "onnxruntme"], "unknown target 'onnxruntme'; did you mean 'onnxruntime'?"),
        (["run", "-t", "litert:int9"], "did you mean 'int8'?"),
        (["run", "-t", "litert:int8:float16"], "do not go together"),
        (["run", "-t", "onnxruntime:opset=new"], "opset=N"),
        (["run", "softsgn"], "unknown suite 'softsgn'; did you mean 'softsign'?"),
        (["run", "absent.py"], "no such file or folder: absent.py"),
        (["run", "onnx/cast", "-k", "nothing like it"], "no case's id holds"),
        (["run", "onnx/cast", "-k", "int8", "-k", "flaot"], "no case's id holds 'flaot'"),
        (["run", "--op", "Casst"], "did you mean 'Cast'?"),
        (["run", "onnx/cast", "--case", "onnx/cast"], "no case has the id"),
        (["run", "--json", "/no/such/folder/out.json"], "cannot write /no/such/folder/out.json"),
        (["run", "-j", "0"], "whole number of 1 or more"),
        (["run", "--timeout", "nan"], "seconds above 0"),
        (["run", "--memory", "lots"], "such as 500M"),
        (["run", "--shard", "3/2"], "I from 1 to N"),
        (["run", "onnx/cast", "--", "--flag"], "none of these suites takes flags"),
        (["rnu"], "did you mean 'run'?"),
        ([], "required: COMMAND"),
    ],
)
def test_bad_usage_is_one_line(cli, words, said):
    outcome = cli(*words)
    assert (outcome.status, outcome.out) == (2, "")
    assert said in outcome.err
    assert outcome.err.count("\n") == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n1 / 0", "bad.py:3: ZeroDivisionError"),
        ("def (", "bad.py:2: SyntaxError"),
        ("raise SystemExit(0)", "bad.py:2: SystemExit"),
        ("import os; os.abort()", "bad.py died with SIGABRT"),
        ("grid(a=range(2000), b=range(2000))", "bad.py:2: ValueError: this grid has 4,000,000 cases"),
        (
            "@opdiff.onnx_suite(grid(a=[1]))\ndef s(case, b): ...",
            "bad.py:2: the function of suite 's' does not fit",
        ),
        ("@opdiff.onnx_suite\ndef s(case): ...", "bad.py:2: TypeError: a suite takes grids"),
        ("", "bad.py defines no suite"),
    ],
)
def test_a_broken_suite_file_is_named_and_the_others_run(cli, write_suite, sizes, text, said):
    outcome = cli("run", write_suite(text, "bad.py"), sizes, "-t", "onnxruntime", "--exit-zero")
    assert outcome.status == 2
    assert said in outcome.err
    assert outcome.err.count("\n") == 1
    assert list(outcome.verdicts().values()) == ["pass"] * 3 + ["invalid"]
    assert said in outcome.results[-1]["message"]


def test_a_suite_file_as_windows_saves_it(cli, sizes, tmp_path):
    saved = tmp_path / "My Suite.PY"
    saved.write_bytes(b"\xef\xbb\xbf" + sizes.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("run", tmp_path, "-t", " OnnxRuntime ").status == 0
    assert list(tmp_path.iterdir()) == [saved]


def test_a_finding_is_shown_once_with_a_command_that_reruns_it(cli, sizes):
    outcome = cli("run", sizes, "-t", "onnxruntime,faulty:value")
    assert outcome.status == 1
    assert outcome.out.splitlines()[0].split() == ["suite", "onnxruntime", "faulty:value"]
    assert outcome.out.count("worst at") == 1
    (command,) = [line for line in outcome.out.splitlines() if line.startswith("  opdiff run")]
    assert cli(*shlex.split(command)[1:]).verdicts() == {("sizes[shape=(4)]", "faulty:value"): "mismatch"}
    assert cli("run", sizes, "-t", "faulty:value", "--exit-zero").status == 0


def test_a_tolerance_on_the_command_line_replaces_the_budget(cli, sizes):
    outcome = cli("run", sizes, "-t", "faulty:value", "--rtol", "0.002")
    assert outcome.status == 0
    assert outcome.results[1]["budget_used"] == pytest.approx(0.5, rel=0.01)
    assert "rtol" in outcome.results[1]["rule"]


def test_op_finds_the_operators_of_a_suite_that_declares_none(cli, sizes):
    assert len(cli("run", sizes, "onnx/tile", "--op", "sqrt", "-t", "onnxruntime").results) == 3


def test_rerun_failed_needs_only_the_results_file(cli, sizes, tmp_path):
    cli("run", sizes, "-t", "onnxruntime,faulty:nan", "--json", tmp_path / "old.json")
    again = cli("run", "--rerun-failed", tmp_path / "old.json")
    assert again.verdicts() == {("sizes[shape=(4)]", "faulty:nan"): "mismatch"}


def test_shards_are_even_and_make_up_the_whole(cli):
    whole = cli("list", "--cases").out.splitlines()
    shards = [cli("list", "--cases", "--shard", f"{index}/3").out.splitlines() for index in (1, 2, 3)]
    assert sorted(case for shard in shards for case in shard) == sorted(whole)
    assert max(map(len, shards)) < 1.05 * min(map(len, shards))
    assert set(cli("list", "onnx/cast", "--cases", "--shard", "2/3").out.splitlines()) <= set(shards[1])


def test_quick_touches_every_operator(cli):
    from opdiff import sources
    from opdiff.engine import plan, selection, settings

    cases = plan.list_cases(sources.resolve([]).found, settings.Settings()).cases
    sample = selection.quick_sample(cases)
    assert {case.info.ops for case in sample} == {case.info.ops for case in cases}
    assert len(sample) < len(cases) / 3


def test_the_parent_imports_no_framework_and_prints_no_noise(environment):
    script = """
import sys
from opdiff.cli.main import main
main(["list"]), main(["targets"]), main(["run", "tf/mlp", "-t", "litert,onnxruntime,openvino,iree"])
print(sorted({"tensorflow", "onnxruntime", "openvino", "iree", "ai_edge_litert"} & sys.modules.keys()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert (done.stdout.splitlines()[-1], done.stderr) == ("[]", "")


def holds(new, old):
    """Fields may have been added at any depth."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_results_of_format_1_open_whole(tmp_path):
    sample = Path(__file__).parents[1] / "samples" / "results-1.json"
    write_results(tmp_path / "again.json", read_results(sample))
    stored, again = json.loads(sample.read_text()), json.loads((tmp_path / "again.json").read_text())
    assert again["versions"] == stored["versions"]
    for old, new in zip(stored["results"], again["results"], strict=True):
        assert holds(new, old)
