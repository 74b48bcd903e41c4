import contextlib
import io
import json
import os
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from opdiff.cli.main import main
from opdiff.frameworks import WORKER_ENVIRONMENT, disable_telemetry

os.environ.update(WORKER_ENVIRONMENT)
disable_telemetry()
# So that an environment made by `opdiff setup` changes no test.
for _variable in ("OPDIFF_ONNX2TF", "OPDIFF_LITERT_TORCH"):
    os.environ.setdefault(_variable, str(Path(__file__).with_name("absent")))


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    results: list[dict]

    def verdicts(self):
        return {(result["case"], result["target"]): result["verdict"] for result in self.results}


def _cli(*words):
    words = [str(word) for word in words]
    out, err = io.StringIO(), io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        if words[:1] in (["run"], ["check"]) and "--json" not in words:
            words[1:1] = ["--json", f"{folder}/results.json"]
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main(words)
            except SystemExit as leaving:
                status = leaving.code
        written = Path(words[words.index("--json") + 1]) if "--json" in words else None
        results = json.loads(written.read_bytes())["results"] if written and written.is_file() else []
    return Outcome(status, out.getvalue(), err.getvalue(), results)


@pytest.fixture(scope="session")
def cli():
    """Runs `opdiff` in this process, so that every test's workers fork from one server."""
    return _cli


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["OPDIFF_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def write_suite(tmp_path_factory):
    """Writes a suite file, with the usual imports on its first line, and returns its path."""

    def write(text, name="suite.py"):
        path = tmp_path_factory.mktemp("suite") / name
        path.write_text("import numpy as np, opdiff; from opdiff import grid\n" + textwrap.dedent(text))
        return path

    return write


@pytest.fixture(scope="session")
def sizes(write_suite):
    """Three cases, of which the `faulty` target gets only the second wrong."""
    return write_suite("""
        @opdiff.onnx_suite(grid(shape=[(), (4,), (1, 1)]))
        def sizes(case, shape):
            return case.op.Sqrt(case.input("x", shape, values=opdiff.uniform(1, 9)))
    """)


@pytest.fixture
def environment(tmp_path):
    """For running opdiff as a process of its own, with an empty folder for temporary files."""
    (tmp_path / "tmp").mkdir()
    plugins = str(Path(__file__).with_name("plugins"))
    return {
        **os.environ,
        "PYTHONPATH": plugins,
        "TMPDIR": str(tmp_path / "tmp"),
        "FAULTY_PIDS": str(tmp_path / "pids"),
    }
