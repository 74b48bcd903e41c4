"""Whatever part of a passing run is removed, truncated or renamed, the gate does not stay green."""

import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

SUITE = """
import pathlib, numpy, opdiff
from sizes import SIZES
WEIGHTS = numpy.load(pathlib.Path(__file__).with_name("weights.npy"))
@opdiff.onnx_suite(opdiff.grid(n=SIZES))
def scaled(case, n):
    return case.op.Mul(case.input("x", [n, 3]), WEIGHTS)"""
COPY = """
import pathlib, shutil, sys
for path in pathlib.Path("answers").iterdir():
    shutil.copy(path, sys.argv[-1])
"""
X = np.float32([1, 2, 3])


def suite_files(cli):
    Path("suite.py").write_text(SUITE)
    Path("sizes.py").write_text("SIZES = [1, 2, 3]")
    np.save("weights.npy", X)
    return ["run", "suite.py", "-t", "onnxruntime"], ["suite.py", "sizes.py", "weights.npy"]


def save_model(path):
    graph = "g (float[3] x) => (float[3] a, float[3] b) { a = Abs(x) b = Neg(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}'), path)


def data_folders(cli):
    for name in ("data/first", "data/second"):
        Path(name, "test_data_set_0").mkdir(parents=True)
        save_model(f"{name}/model.onnx")
        for file, value in (("input_0", X), ("output_0", X), ("output_1", -X)):
            onnx.save_tensor(onnx.numpy_helper.from_array(value), f"{name}/test_data_set_0/{file}.pb")
    return ["run", "data", "-t", "onnxruntime"], list(Path("data/second").rglob("*"))


def shards(cli):
    command, _ = suite_files(cli)
    for index in (1, 2, 3):
        cli(*command, "--shard", f"{index}/3", "--json", f"shard-{index}.json")
    return lambda: ["report", *Path().glob("shard-*.json")], list(Path().glob("shard-*.json"))


def two_runs(cli):
    command, _ = suite_files(cli)
    cli(*command, "--json", "old.json")
    shutil.copy("old.json", "new.json")
    return ["diff", "old.json", "new.json"], ["old.json", "new.json"]


def bundle(cli):
    command, _ = suite_files(cli)
    cli("export", *command[1:], "-o", "cases.zip")
    return ["run", "cases.zip"], ["cases.zip"]


def outputs_of_a_device(cli):
    bundle(cli)
    shutil.unpack_archive("cases.zip", "back")
    for path in Path("back").rglob("call0_expected0.bin"):
        shutil.copy(path, path.with_name("call0_output0.bin"))
    outputs = list(Path("back").rglob("call0_output0.bin"))
    return ["run", "cases.zip", "--actual", "back"], [*outputs, *(path.parent for path in outputs)]


def checked_model(cli):
    save_model("model.onnx")
    np.savez("inputs.npz", x=X)
    np.savez("expected.npz", a=X, b=-X)
    Path("answers").mkdir()
    np.save("answers/0.npy", X)
    Path("answers/1.bin").write_bytes((-X).tobytes())
    Path("runner.py").write_text(COPY)
    files = ["model.onnx", "--inputs", "inputs.npz", "--expected", "expected.npz"]
    target = f"command:{sys.executable} -S runner.py"
    return ["check", *files, "-t", target], [*files[::2], *Path("answers").iterdir()]


def damage(path, rng):
    """Does one of these things, and says which."""
    ways = ["remove", "rename"] + ["truncate", "empty"] * path.is_file() + ["drop"] * (path.suffix == ".json")
    way = rng.choice(ways)
    if way == "remove":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif way == "rename":
        path.rename(path.with_name(f"renamed{rng.randrange(10)}"))
    elif way == "drop":
        content = json.loads(path.read_text())
        del content["results"][rng.randrange(len(content["results"]))]
        path.write_text(json.dumps(content))
    else:
        # Trailing white space is no part of a file's content.
        size = len(path.read_bytes().rstrip())
        path.write_bytes(path.read_bytes()[: 0 if way == "empty" else rng.randrange(size)])
    return way


@pytest.mark.parametrize(
    "prepare", [suite_files, data_folders, shards, two_runs, bundle, outputs_of_a_device, checked_model]
)
def test_a_damaged_run_is_never_green(cli, tmp_path, monkeypatch, prepare):
    whole = tmp_path / "whole"
    whole.mkdir()
    monkeypatch.chdir(whole)
    command, parts = prepare(cli)

    def status():
        return cli(*(command() if callable(command) else command)).status

    assert status() == 0
    rng = random.Random(prepare.__name__)
    for number in range(20):
        monkeypatch.chdir(shutil.copytree(whole, tmp_path / str(number)))
        part = Path(sorted(map(str, parts))[number % len(parts)])
        way = damage(part, rng)
        assert status() in (1, 2), f"{way} {part}"
