"""Plug-ins, commands, other environments and onnx2tf."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest

from opdiff.converters.environments import ONNX2TF
from opdiff.core.errors import ToolCrash, ToolError
from opdiff.core.foreign import Foreign

EXAMPLES = Path(__file__).parents[2] / "examples"
RUN_ONNX = shlex.join([sys.executable, str(EXAMPLES / "command" / "run_onnx.py")])


@pytest.fixture(scope="module")
def relu(write_suite):
    return write_suite("""
        @opdiff.onnx_suite(grid(opset=[17]))
        def relu(case, opset):
            return case.op.Relu(case.input("my input; $(x)", None, "float32", [[-1, 2, 3]]))
    """)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_the_example_plug_in_is_found_through_its_entry_point(sizes, tmp_path, environment):
    project = tomllib.loads((EXAMPLES / "tract_plugin" / "pyproject.toml").read_text())["project"]
    info = tmp_path / "opdiff_tract-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: opdiff-tract\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(
        f"[opdiff.runtimes]\ntract = {project['entry-points']['opdiff.runtimes']['tract']}\n"
    )
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(EXAMPLES / "tract_plugin")])
    program = Path(sys.executable).with_name("opdiff")
    subprocess.run(
        [program, "run", sizes, "-t", "tract", "--json", tmp_path / "r.json"], env=environment, check=True
    )
    written = json.loads((tmp_path / "r.json").read_text())
    assert [result["verdict"] for result in written["results"]] == ["pass"] * 3
    assert written["versions"]["tract"] == metadata.version("tract")


def test_the_example_runner_passes_here_and_through_the_ssh_wrapper(cli, relu, tmp_path, monkeypatch):
    # This stands in for ssh by running the remote command in a local shell.
    script(tmp_path / "ssh", 'shift; exec sh -c "$1"')
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    wrapper = shlex.join([str(EXAMPLES / "command" / "over_ssh.sh"), "board"])
    targets = [RUN_ONNX, f'{wrapper} "{RUN_ONNX}"', f"{wrapper} \"sh -c 'exit 139'\""]
    outcome = cli("run", relu, "-t", ",".join(f"command:{each}" for each in targets))
    assert [result["verdict"] for result in outcome.results] == ["pass", "pass", "crash"]


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ('cp "$2/0.bin" "$3"', "mismatch", "1 of 3"),
        ('cp "$2/0.npy" "$3"; rm "$1"', "mismatch", "1 of 3"),
        ("true", "mismatch", "relu_0"),
        ('echo abc > "$3/0.bin"', "error", "4 bytes"),
        ('echo abc > "$3/0.npy"', "error", "0.npy"),
        ("echo Relu is not supported; exit 1", "unsupported", "Relu is not supported"),
        ("echo no device; exit 4", "error", "status 4: no device"),
        ("kill -SEGV $$", "crash", "SIGSEGV"),
    ],
)
def test_what_a_command_does_decides_the_verdict(cli, relu, tmp_path, body, verdict, words):
    (result,) = cli("run", relu, "-t", f"command:{script(tmp_path / 'my runner', body)}").results
    assert result["verdict"] == verdict
    assert words in result["message"]


def test_arguments_reach_a_command_as_plain_text(cli, relu, tmp_path):
    runner = script(tmp_path / "runner", f'printf "%s\\n" "$@" > {shlex.quote(str(tmp_path / "seen"))}')
    cli("run", relu, "-t", f"command:{runner} 'a, b: $(c); *' host:22 --model={{model}}:format=onnx")
    first, second, third = (tmp_path / "seen").read_text().splitlines()
    assert (first, second) == ("a, b: $(c); *", "host:22")
    assert third.startswith("--model=/") and third.endswith("model.onnx")


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An environment with ONNX Runtime and NumPy, and nothing else."""
    folder = tmp_path_factory.mktemp("bare environment")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in ("numpy", "onnxruntime"):
        found = metadata.distribution(name)
        for top in {file.parts[0] for file in found.files} - {".."}:
            (packages / top).symlink_to(found.locate_file(top))
    return folder / "bin" / "python"


def test_a_target_runs_in_an_environment_with_only_its_framework(cli, write_suite, bare_python, tmp_path):
    suite = write_suite("""
        from opdiff.core.tensors import as_dtype

        @opdiff.onnx_suite(grid(dtype=["bfloat16", "int4", "string", "int64"], opset=[21, 29]))
        def there_and_back(case, dtype, opset):
            x = case.input("x", None, "int32", [1, -2, 7])
            other = case.input("other", None, dtype, ["3", "4"] if dtype == "string" else [3, 4])
            return case.op.Cast(x, to=as_dtype(dtype)), case.op.Cast(other, to=as_dtype("int32"))
    """)
    target = f"onnxruntime:python={bare_python}"
    outcome = cli("run", suite, "-t", f"onnxruntime,{target}", "--json", tmp_path / "r.json")
    assert [result["verdict"] for result in outcome.results] == ["pass"] * 16
    version = metadata.version("onnxruntime")
    assert outcome.results[-1]["ran"]["versions"] == f"onnxruntime {version}"
    assert json.loads((tmp_path / "r.json").read_text())["versions"][f"onnxruntime ({target})"] == version


def test_every_built_in_runtime_imports_with_only_numpy(bare_python):
    names = ["litert", "onnxruntime", "iree", "openvino", "tensorflow"]
    imports = "".join(f"import opdiff.runtimes.{name}\n" for name in names)
    with contextlib.closing(Foreign("bare", str(bare_python))) as child:
        child.call(exec, imports, {})
        with pytest.raises(ToolError, match="No module named 'onnx'"):
            child.call(exec, "import onnx", {})
        with pytest.raises(ToolCrash, match="bare died of SIGKILL"):
            child.call(exec, "import os; os.kill(os.getpid(), 9)", {})
        assert child.call(abs, -3) == 3


def test_an_environment_without_the_framework_says_what_to_install(cli, sizes, bare_python):
    outcome = cli("run", sizes, "-t", f"openvino:python={bare_python}")
    assert outcome.status == 2
    assert "-m pip install openvino" in outcome.err


def test_without_its_environment_onnx2tf_names_the_command(cli, sizes, tmp_path, monkeypatch):
    monkeypatch.setenv(ONNX2TF.variable, str(tmp_path))
    outcome = cli("run", sizes, "-t", "tensorflow")
    assert outcome.status == 2
    assert "opdiff setup onnx2tf" in outcome.err


def test_setup_leaves_a_folder_of_other_files_alone(cli, tmp_path, monkeypatch):
    (tmp_path / "thesis.txt").touch()
    monkeypatch.setenv(ONNX2TF.variable, str(tmp_path))
    assert cli("setup", "onnx2tf").status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.skipif(
    not ONNX2TF.versions(), reason="needs `opdiff setup onnx2tf`, and OPDIFF_ONNX2TF set to it"
)
def test_onnx2tf_keeps_the_layout_even_where_shapes_do_not_tell(cli, write_suite):
    suite = write_suite("""
        @opdiff.onnx_suite(grid(shape=[(1, 3, 3, 3), (1, 3, 4, 5)], transposed=[False, True]))
        def layouts(case, shape, transposed):
            y = case.op.Conv(case.input("x", shape), case.input("w", (3, 3, 1, 1), constant=True))
            return case.op.Transpose(y, perm=[0, 2, 3, 1]) if transposed else y
    """)
    outcome = cli("run", suite, "-t", "tensorflow,litert,litert:int8", "-j", "1")
    assert [result["verdict"] for result in outcome.results] == ["pass"] * 12
