"""A format that is defined only in tests gets all that the built-in ones do."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import opdiff
from toy_format import toy_suite

@toy_suite(opdiff.grid(middle=["tanh", "sinh", "arctan"]))
def layer(case, middle):
    product = case.call("matmul", case.input("x", (4, 32)), case.input("w", (32, 8), constant=True))
    scaled = case.call(middle, case.call("tanh", product))
    return case.call("exp", case.call("add", scaled, case.input("b", (8,))))
"""


@pytest.fixture(scope="module")
def results(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    (folder / "layers.py").write_text(SUITE)
    outcome = cli(
        "run", folder, "-t", "onnxruntime,faulty:value", "--reproducer", tmp_path_factory.mktemp("bugs")
    )
    return {(result["params"]["middle"], result["target"]): result for result in outcome.results}


def test_its_suites_get_a_budget_from_its_semantics(results):
    right, slightly_off = results["tanh", "onnxruntime"], results["tanh", "faulty:value"]
    assert (right["verdict"], right["rule"], right["notes"]) == ("pass", "budget", [])
    assert 0 < right["budget_used"] < 1
    assert (slightly_off["verdict"], slightly_off["suspect"]) == ("mismatch", "runtime")


def test_an_operator_without_semantics_is_named(results):
    result = results["arctan", "onnxruntime"]
    assert result["verdict"] == "pass"
    assert any("generic" in note and "arctan" in note for note in result["notes"])


def test_a_fault_of_its_converter_gets_a_suspect_a_culprit_and_a_reproducer(results):
    result = results["sinh", "onnxruntime"]
    assert (result["verdict"], result["suspect"]) == ("mismatch", "converter")
    assert [culprit["ops"] for culprit in result["culprits"]] == [["sinh"]]
    folder = Path(result["reproducer"])
    assert [call[1] for call in json.loads((folder / "model.toy").read_text())["calls"]] == ["sinh"]
    done = subprocess.run([sys.executable, "reproduce.py"], cwd=folder, capture_output=True, text=True)
    assert done.stderr.startswith("REPRODUCED")


def test_its_files_can_be_checked(cli, results):
    outcome = cli(
        "check", Path(results["sinh", "onnxruntime"]["reproducer"], "model.toy"), "-t", "numpy,openvino"
    )
    assert [result["verdict"] for result in outcome.results] == ["pass", "mismatch"]
