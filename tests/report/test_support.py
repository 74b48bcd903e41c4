import re
from pathlib import Path

import pytest

from opdiff.catalog import support

DOCS = Path(__file__).parents[2] / "docs"


def test_the_package_holds_the_faults_pages():
    """If this fails, run `make catalog`."""
    text = "".join(page.read_text() for page in DOCS.glob("faults-*.md"))
    listed = set(re.findall(r"(?m)^\| (.*) \| [^|]* \| `opdiff run -t (\S+) --case '(.*)'` \|$", text))
    shipped = {
        (said, each.target, case) for each in support.load().findings for case, said in each.faults.items()
    }
    assert shipped == {each for each in listed if ":" not in each[1]}


def test_an_operator_is_looked_up_in_any_spelling(cli):
    outcome = cli("support", "gather", "-t", " OpenVINO")
    assert outcome.status == 0
    assert re.findall(r"(?m)^(\S+) from \w+ on openvino: \d+ of", outcome.out)[:3] == [
        "GatherV2",
        "Gather",
        "aten.gather",
    ]
    assert "On opdiff's faults pages: Gather from an empty tensor dies with SIGFPE" in outcome.out
    assert "from ONNX" not in cli("support", "aten.gather").out
    assert "FloorDiv" in cli("support", "-t", "onnxruntime").out
    for words, nearest in ((["Gahter"], "Gather"), (["Gather", "-t", "openvnio"], "openvino")):
        outcome = cli("support", *words)
        assert (outcome.status, f"did you mean {nearest!r}" in outcome.err) == (2, True)


def test_a_finding_says_whether_it_is_listed_or_only_like_one_that_is(cli, write_suite):
    case = "onnx/arithmetic_chain[chain=1/x*y,dtype=int32]"
    own = write_suite("""
        @opdiff.onnx_suite(grid())
        def mine(case):
            x, y = (case.input(name, (2,), "int32", values=[2, 9]) for name in "xy")
            return case.op.Mul(case.op.Div(np.int32(1), x), y)
    """)
    listed = cli("run", "onnx/arithmetic_chain", "--case", case, "-t", "onnxruntime")
    if not listed.status:
        pytest.skip("this release of ONNX Runtime is right")
    assert "On opdiff's faults pages: `1 / x * y` becomes" in listed.out
    assert "Like a fault on opdiff's pages: `1 / x * y` becomes" in cli("run", own, "-t", "onnxruntime").out
    assert "opdiff's" not in cli("run", "onnx/arithmetic_chain", "--case", case, "-t", "faulty:sign").out
