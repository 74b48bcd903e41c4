import sys
from pathlib import Path

import pytest

RUN_ONNX = Path(__file__).parents[2] / "examples" / "command" / "run_onnx.py"


@pytest.fixture
def run_script(cli, sizes, tmp_path):
    def run(body, *flags):
        path = tmp_path / "runner"
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return cli("run", sizes, "-k", "(4)", "-t", f"command:{path}", *flags).results[0]

    return run


@pytest.mark.parametrize(
    ("printed", "verdict"),
    [
        ("warning: fp16 is unsupported here\nadb: device offline", "error"),
        ("flag -x is not supported, ignoring it\nerror: no devices found", "error"),
        ("device lost\nWARNING: cleanup is not implemented", "error"),
        ("loading\nSqrt is not supported", "unsupported"),
        ("Error: unsupported operator Sqrt\nExiting.", "unsupported"),
    ],
)
def test_only_the_reason_for_a_failure_makes_it_a_refusal(run_script, printed, verdict):
    result = run_script(f"echo '{printed}'; exit 1")
    assert result["verdict"] == verdict
    assert printed in result["log"]


def test_a_child_that_keeps_the_output_open_is_not_waited_for(run_script):
    result = run_script(f'sleep 60 &\nexec {sys.executable} {RUN_ONNX} "$@"', "--timeout", "20")
    assert result["verdict"] == "pass"
