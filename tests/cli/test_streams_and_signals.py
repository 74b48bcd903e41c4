import os
import shlex
import signal
import subprocess
import sys

import pytest

OPDIFF = [sys.executable, "-m", "opdiff"]


@pytest.mark.parametrize(
    ("redirection", "status"), [(">&-", 0), ("2>&-", 0), (">&- 2>&- <&-", 0), (">/dev/full", 2)]
)
def test_a_run_goes_on_without_its_streams(sizes, environment, tmp_path, redirection, status):
    command = shlex.join(map(str, [*OPDIFF, "run", sizes, "-t", "onnxruntime", "--json", tmp_path / "out"]))
    done = subprocess.run(["sh", "-c", f"{command} {redirection}"], env=environment, capture_output=True)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False)
    assert (tmp_path / "out").read_text().count('"pass"') == 3


@pytest.mark.parametrize(("suite", "status"), [("onnx/tile", 141), ("absent.py", 2)])
def test_a_reader_that_has_left_is_no_finding(environment, suite, status):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*OPDIFF, "run", suite, "-t", "onnxruntime", "--quick"]
    assert subprocess.run(command, env=environment, stdout=writing, stderr=writing).returncode == status
    os.close(writing)


@pytest.mark.parametrize(
    "module", ["argparse", "numpy._core._multiarray_umath", "opdiff.engine.executor", "rich"]
)
def test_ctrl_c_during_any_import_is_quiet(environment, module):
    script = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and os.kill(os.getpid(), 2))
sys.argv[1:] = ["run", "onnx/tile", "-t", "onnxruntime"]
from opdiff.__main__ import main
sys.exit(main())
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "")


def test_a_slip_of_ours_is_not_taken_for_a_finding(environment):
    script = "import sys, opdiff.cli.cache as c, opdiff.__main__ as m; c.run = None; sys.exit(m.main())"
    assert subprocess.run([sys.executable, "-c", script, "cache"], capture_output=True).returncode == 3
