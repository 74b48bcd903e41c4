import json
import re
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

PAIRS = "patterns:chains=Relu-Clip+Transpose-MatMul+Conv-Add"


@pytest.fixture(scope="module")
def fuzz(cli, tmp_path_factory):
    return lambda *words: cli("fuzz", "--json", tmp_path_factory.mktemp("fuzz") / "results.json", *words)


@pytest.fixture(scope="module")
def found(fuzz, tmp_path_factory):
    saved = tmp_path_factory.mktemp("saved")
    return fuzz("-t", PAIRS, "--cases", 900, "--seed", 1, "--save", saved, "--all"), saved


def shrunk(outcome, verdict="mismatch"):
    own = (each for each in outcome.results if each["verdict"] == verdict)
    return [(each, each["culprits"][0]) for each in own if each.get("culprits", [{}])[0].get("code")]


def test_each_planted_pattern_is_shrunk_to_its_two_nodes_once(found):
    outcome, _ = found
    ops = [culprit["ops"] for _, culprit in shrunk(outcome)]
    assert outcome.status == 1 and "t0" in outcome.out
    assert [ops.count(each) for each in (["Relu", "Clip"], ["Transpose", "MatMul"], ["Conv", "Add"])] == [
        1,
        1,
        1,
    ]
    wrong = [each for each in outcome.results if each["verdict"] == "mismatch"]
    assert len(wrong) < 45 and all(each["culprits"] for each in wrong)
    assert {each["verdict"] for each in outcome.results} & {"internal", "invalid"} == set()


def test_saved_cases_are_small_and_fail_only_on_that_target(cli, found):
    outcome, saved = found
    (result,) = [each for each, culprit in shrunk(outcome) if culprit["ops"] == ["Relu", "Clip"]]
    assert '(), "float32"' in next(saved.glob("relu_clip_*.py")).read_text()
    again = cli("run", result["reproducer"], "-t", f"onnxruntime,{PAIRS}")
    assert [each["verdict"] for each in again.results] == ["pass", "mismatch"]
    assert "pass" not in cli("run", saved, "-t", PAIRS).verdicts().values()


def test_an_id_rebuilds_its_case_in_another_process(cli, found, environment):
    result = shrunk(found[0])[0][0]
    words = [sys.executable, "-m", *shlex.split(result["command"])]
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and result["message"] in done.stdout
    assert cli("run", "--case", result["case"], "-t", "onnxruntime").status == 0
    (other,) = cli("run", result["case"].replace("seed=1", "seed=2"), "-t", "onnxruntime").results
    assert other["verdict"] == "invalid" and "another release" in other["message"]


def test_the_same_seed_gives_the_same_cases_with_any_number_of_workers(fuzz, found):
    again = fuzz("-t", PAIRS, "--cases", 300, "--seed", 1, "-j", 1)
    assert list(again.verdicts().items()) == list(found[0].verdicts().items())[:300]


def test_shards_share_the_cases_out_and_merge(cli, tmp_path):
    files = [tmp_path / f"{shard}.json" for shard in (1, 2)]
    for shard, file in enumerate(files, 1):
        cli(
            "fuzz",
            "-t",
            "onnx-reference:fallback",
            "--cases",
            21,
            "--seed",
            3,
            "--shard",
            f"{shard}/2",
            "--json",
            file,
        )
    merged = cli("report", *files, "--json", tmp_path / "all.json")
    assert merged.status == 0 and len(merged.verdicts()) == 21
    assert cli("report", files[0]).status == 1


def test_known_failures_cover_a_cause_under_another_seed(fuzz, tmp_path):
    flags = ("-t", "patterns:chains=Tanh", "--known", tmp_path / "known.toml", "--cases", 60)
    fuzz(*flags, "--seed", 1, "--update-known")
    wrong = [each for each in fuzz(*flags, "--seed", 2).results if each["verdict"] == "mismatch"]
    assert wrong and all(each.get("known") for each in wrong)


def test_a_crash_is_shrunk_as_a_crash(fuzz):
    outcome = fuzz("-t", "patterns:chains=Sigmoid:abort", "--cases", 40, "--seed", 1)
    assert [culprit["ops"] for _, culprit in shrunk(outcome, "crash")] == [["Sigmoid"]]


@pytest.mark.parametrize(
    ("framework", "count"), [("onnx", 300), ("tensorflow", 100), ("torch", 60), ("jax", 4)]
)
def test_cases_are_valid_and_conclusive(fuzz, framework, count):
    target = "onnx-reference:fallback" if framework == "onnx" else framework
    results = fuzz(
        "--from", framework, "-t", target, "--reference", target, "--cases", count, "--seed", 1
    ).results
    assert len(results) == count and not any(each.get("rule") == "identical" for each in results)
    assert sum(each["verdict"] == "pass" for each in results) >= 0.95 * count


def test_tensorflow_cases_reach_litert(fuzz):
    outcome = fuzz("--from", "tf", "-t", "litert", "--cases", 40, "--seed", 1)
    assert sum(each["verdict"] == "pass" for each in outcome.results) > 20
    assert all(each["culprits"] for each in outcome.results if each["verdict"] == "unsupported")


def test_like_takes_a_models_operators_attributes_and_shapes_but_not_its_weights(fuzz, tmp_path):
    weight = np.full((4, 3, 3, 3), 0.123456, np.float32)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"], strides=[2, 1]),
        helper.make_node("LeakyRelu", ["a"], ["b"], alpha=0.375),
        helper.make_node("Softmax", ["b"], ["y"], axis=1),
    ]
    edges = (
        [helper.make_tensor_value_info(*each)] for each in (("x", 1, [1, 3, 11, 13]), ("y", 1, [1, 4, 5, 11]))
    )
    graph = helper.make_graph(nodes, "model", *edges, [numpy_helper.from_array(weight, "w")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        tmp_path / "m.onnx",
    )
    outcome = fuzz(
        "--like", tmp_path / "m.onnx", "-t", "patterns:chains=Conv-LeakyRelu", "--cases", 30, "--seed", 1
    )
    assert {op for each in outcome.results for op in each["ops"]} == {"Conv", "LeakyRelu", "Softmax"}
    ((result, culprit),) = shrunk(outcome)
    code = "\n".join(culprit["code"])
    assert "strides=[2, 1]" in code and "alpha=0.375" in code and "0.1234" not in code
    again = subprocess.run(
        [sys.executable, "-m", *shlex.split(result["command"].replace(result["target"], "onnxruntime"))]
    )
    assert again.returncode == 0


def test_ctrl_c_keeps_what_was_found(environment, tmp_path):
    flags = [
        "-t",
        "patterns:chains=Tanh",
        "--time",
        "300",
        "--save",
        tmp_path / "saved",
        "--json",
        tmp_path / "r.json",
    ]
    with subprocess.Popen([sys.executable, "-m", "opdiff", "fuzz", *flags], env=environment) as process:
        while not list(tmp_path.glob("saved/tanh_*.py")) and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
    written = json.loads((tmp_path / "r.json").read_text())
    assert process.returncode == 130 and not written["complete"]
    assert any(each.get("reproducer") for each in written["results"])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--time 0", "--time"),
        ("--cases many", "--cases"),
        ("--time 1 --cases 1", "not allowed"),
        ("--seed -1", "--seed"),
        ("--from caffe", "--from"),
        ("--shard 1/2", "--seed"),
        ("--from onnx -t executorch", "no route"),
        ("--like absent.onnx", "absent.onnx"),
        (f"--save {__file__}", "not a folder"),
    ],
)
def test_bad_input_gets_one_line(fuzz, flags, said):
    outcome = fuzz(*flags.split())
    assert outcome.status == 2 and said in outcome.err and outcome.err.count("\n") == 1


def test_the_results_of_one_planted_pattern_are_one_finding(found):
    assert len(re.findall(r"(?m)^\[wrong\] \S+ Clip \+ Relu:", found[0].out)) == 1
