import json
import random
import subprocess
import sys
import time

import pytest

from opdiff.diagnose.bisection import Bisection, State
from opdiff.engine import releases

# Until 1.29, ONNX Runtime took any Transpose before a Gemm for one that swaps the axes.
FIXED = "onnx/folded_transpose[layer=Gemm,side=left,perm=(0,1)]"


def test_the_search_ends_at_two_releases_with_none_that_runs_between():
    draw = random.Random(0)
    for _ in range(2000):
        count = draw.randint(1, 40)
        change, first, second = draw.randint(0, count), *draw.sample([State.GOOD, State.BAD], 2)
        states = [
            State.SKIPPED if draw.random() < 0.3 else first if at < change else second for at in range(count)
        ]
        if not (running := [at for at in range(count) if states[at] is not State.SKIPPED]):
            continue
        found = Bisection(count, states.__getitem__).around(draw.choice(running))
        if State.BAD not in states:
            assert found.bad is None
        elif State.GOOD not in states:
            assert (found.good, found.bad) == (None, running[0])
        else:
            assert (states[found.good], states[found.bad]) == (State.GOOD, State.BAD)
            assert abs(running.index(found.good) - running.index(found.bad)) == 1


def test_few_releases_are_tried():
    search = Bisection(200, lambda at: State.BAD if at >= 57 else State.GOOD)
    assert search.around(199).bad == 57 and len(search.states) <= 17


def test_a_release_runs_beside_the_installed_one(cli):
    outcome = cli("run", "--case", FIXED, "-t", "onnxruntime,onnxruntime:version=1.20.1")
    assert [each["verdict"] for each in outcome.results] == ["pass", "mismatch"]
    assert outcome.results[1]["ran"]["versions"] == "onnxruntime 1.20.1"
    assert "environment" in cli("cache").out


def test_bisect_names_the_release_of_a_fix(tmp_path):
    flags = [
        "--case",
        FIXED,
        "-t",
        "onnxruntime",
        "--bad",
        "1.29.0",
        "--good",
        "1.31.0",
        "--json",
        tmp_path / "b.json",
    ]
    done = subprocess.run([sys.executable, "-m", "opdiff", "bisect", *flags], capture_output=True, text=True)
    answer = json.loads((tmp_path / "b.json").read_text())
    assert done.returncode == 0 and "was fixed in onnxruntime 1.30.0" in done.stdout
    assert [answer[key] for key in ("package", "first_bad", "last_good", "fixed")] == [
        "onnxruntime",
        "1.29.0",
        "1.30.0",
        True,
    ]


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("onnxruntime:version=--index-url=x", "not a version number"),
        ("onnxruntime:version=1.20.1 requests", "not a version number"),
        ("onnxruntime:version=1.20.*", "not a version number"),
        ("onnxruntime:with=requests=2.0", "unknown package"),
        (f"onnxruntime:version=1.20.1:python={sys.executable}", "takes no release"),
    ],
)
def test_only_a_known_package_and_a_version_number_reach_the_installer(cli, monkeypatch, target, said):
    monkeypatch.setattr(releases, "_uv", None)
    outcome = cli("run", "onnx/cast", "-t", target)
    assert outcome.status == 2 and said in outcome.err


@pytest.mark.parametrize(("version", "offline"), [("0.0.99", "0"), ("1.19.0", "1")])
def test_a_failed_install_gets_one_line_and_leaves_nothing(cli, monkeypatch, tmp_path, version, offline):
    monkeypatch.setenv("OPDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", offline)
    outcome = cli("run", "onnx/cast", "-t", f"onnxruntime:version={version}")
    assert outcome.status == 2 and version in outcome.err and outcome.err.count("\n") == 1
    assert list((tmp_path / "releases").iterdir()) == []


def test_a_killed_install_leaves_nothing(environment, tmp_path):
    words = [sys.executable, "-m", "opdiff", "run", "onnx/cast", "-t", "onnxruntime:version=1.20.1"]
    with subprocess.Popen(words, env={**environment, "OPDIFF_CACHE_DIR": str(tmp_path)}) as process:
        while not list(tmp_path.glob("releases/.*/folder/lib/*/*/onnxruntime")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    deadline = time.monotonic() + 30
    while list((tmp_path / "releases").iterdir()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert list((tmp_path / "releases").iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("onnx/cast", "one target"),
        ("-t onnxruntime", "name the suite"),
        ("onnx/transpose -t onnxruntime", "--case"),
        (f"--case {FIXED} -t onnxruntime --package tf2onnx", "not on this case's route"),
        (f"--case {FIXED} -t onnxruntime --good latest", "not a version number"),
        (f"--case {FIXED} -t onnxruntime --good 1.20.1 --bad 1.20.1", "--good 1.20.1 is not good"),
    ],
)
def test_bad_input_to_bisect_gets_one_line(cli, flags, said):
    outcome = cli("bisect", *flags.split())
    assert outcome.status == 2 and said in outcome.err and outcome.err.count("\n") == 1
