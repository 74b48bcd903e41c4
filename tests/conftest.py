import contextlib
import io
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from opdiff.cli.main import main
from opdiff.core.frameworks import WORKER_ENVIRONMENT, disable_telemetry

os.environ.update(WORKER_ENVIRONMENT)
disable_telemetry()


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
