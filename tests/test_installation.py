"""Where its users are: other builds of the runtimes, other systems, and old releases of pytest."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from uv import find_uv_bin

from opdiff.core import foreign


def python(*words, **environment):
    return subprocess.run(
        [sys.executable, *words], env={**os.environ, **environment}, capture_output=True, text=True
    )


@pytest.mark.parametrize("name", ["onnxruntime-gpu", None])
def test_a_runtime_is_installed_if_it_imports(sizes, tmp_path, name):
    """The real package, under another distribution's name or, like a source build, under none."""
    real = metadata.distribution("onnxruntime")
    site = Path(real.locate_file(""))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (own,) = (tmp_path / "env").glob("lib/*/site-packages")
    for each in (each for each in site.iterdir() if not each.name.startswith("onnxruntime-")):
        (own / each.name).symlink_to(each)
    versions = {"onnxruntime": real.version}
    if name:
        (record := own / "onnxruntime_gpu-9.1.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 9.1\n")
        (record / "RECORD").write_text("onnxruntime/__init__.py,,\n")
        versions = {"onnxruntime": "9.1", name: "9.1"}
    there, results = str(tmp_path / "env" / "bin" / "python"), tmp_path / "results.json"
    subprocess.run([there, "-m", "opdiff", "run", sizes, "-t", "onnxruntime", "--json", results], check=True)
    assert json.loads(results.read_text())["versions"].items() >= versions.items()
    assert foreign.versions(there, ["onnxruntime"]) == versions


def test_windows_is_told_in_one_line():
    start = "import sys, opdiff.__main__; sys.platform = 'win32'; sys.exit(opdiff.__main__.main())"
    done = python("-c", start, "targets")
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (2, 1, True)


def test_the_plugin_leaves_an_old_pytest_alone(tmp_path):
    old = tmp_path / "old"
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, "--target", old]
    subprocess.run([*install, "pytest==6.2.5", "pluggy==0.13.1"], check=True)
    (tmp_path / "test_other.py").write_text("import opdiff\ndef test_it(): assert opdiff.grid(n=[1])\n")
    words = [
        "-m",
        "pytest",
        "-p",
        "opdiff.pytest_plugin",
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        tmp_path / "test_other.py",
    ]
    alone = {"PYTHONPATH": str(old), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = python(*words, **alone)
    assert (done.returncode, "pytest-6.2.5" in done.stdout, "1 passed" in done.stdout) == (0, True, True)
    assert "need pytest 7 or later" in python(*words, "--opdiff-target", "iree", **alone).stderr
