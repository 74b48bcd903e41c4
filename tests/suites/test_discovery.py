"""No suite vanishes, and no typo passes for a rejection."""

import json
import textwrap

import pytest

UNARY = """
import opdiff

def unary(op):
    @opdiff.onnx_suite(name=op.lower())
    def suite(case):
        return case.node(op, case.input("x", [3]))
"""


def ops_run(outcome):
    assert outcome.status == 0, outcome.err
    return sorted(op for result in outcome.results for op in result["ops"])


def write(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('__in__', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))


def test_suites_made_in_a_loop_each_keep_their_own_variables(cli, write_suite):
    suite = write_suite("""
        for kind, size in [("Abs", 2), ("Neg", 3)]:
            @opdiff.onnx_suite(grid(n=[2, 3]).where(lambda params: params["n"] == size), name=kind)
            def looped(case, n):
                return case.node(kind, case.input("x", [n]))

        def more():
            for inner in ("Sin", "Cos"):
                opdiff.onnx_suite(name=inner)(lambda case: case.node(inner, case.input("x", [2])))

        more()
    """)
    ran = {result["case"]: result["ops"] for result in cli("run", suite, "-t", "onnxruntime").results}
    assert ran == {"Abs[n=2]": ["Abs"], "Neg[n=3]": ["Neg"], "Sin": ["Sin"], "Cos": ["Cos"]}


def test_two_functions_of_one_name_both_run_or_are_refused(cli, write_suite):
    text = """
        @opdiff.onnx_suite(grid(n=[{}]))
        def twice(case, n):
            return case.op.{}(case.input("x", [n]))
    """
    first = text.format(1, "Abs")
    assert ops_run(cli("run", write_suite(first + text.format(2, "Neg")), "-t", "onnxruntime")) == [
        "Abs",
        "Neg",
    ]
    clash = cli("run", write_suite(first + text.format(1, "Neg")), "-t", "onnxruntime")
    assert clash.status == 2
    assert "twice[n=1] twice" in clash.err


def test_a_folder_finds_suites_that_helpers_make_and_runs_each_once(cli, tmp_path):
    write(
        tmp_path,
        factory=UNARY,
        shared__in____init__="",
        shared__in__common="from . import base\nbase.unary('Sin')",
        shared__in__base=UNARY,
        first="import factory, shared.common\nfactory.unary('Abs')",
        second="from shared import common\nfrom factory import unary\nunary('Neg')",
        notes='"""Shapes for an onnx_suite."""\nraise SystemExit("this is no suite")',
    )
    assert ops_run(cli("run", tmp_path, "-t", "onnxruntime", "-j", "1")) == ["Abs", "Neg", "Sin"]
    assert ops_run(cli("run", tmp_path / "second.py", "-t", "onnxruntime")) == ["Neg", "Sin"]


def test_packages_of_one_name_in_two_folders_stay_apart(cli, tmp_path):
    for op in ("Abs", "Neg"):
        suite = f"{UNARY}\nfrom helpers.names import OP\nunary(OP)"
        write(tmp_path / op, suite=suite, helpers__in____init__="", helpers__in__names=f"OP = {op!r}")
    assert ops_run(cli("run", tmp_path, "-t", "onnxruntime", "-j", "1")) == ["Abs", "Neg"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("@opdiff.onnx_suite(grid(n=[1]).where(lambda p: p['n'] > 1))\ndef s(case, n): ...", "has no case"),
        ("import absent\n@opdiff.onnx_suite()\ndef s(case): ...", "No module named 'absent'"),
        ("while True: pass", "did not answer in 1 s"),
    ],
)
@pytest.mark.parametrize("alone", [False, True])
def test_a_file_that_gives_no_case_is_in_every_report(cli, write_suite, sizes, tmp_path, text, said, alone):
    results, junit, known = (tmp_path / name for name in ("results.json", "junit.xml", "known.toml"))
    suites = [write_suite(text, "bad.py"), *([] if alone else [sizes])]
    flags = ["--json", results, "--junit", junit, "--known", known, "--update-known", "--timeout", "1"]
    outcome = cli("run", *suites, "-t", "onnxruntime", *flags)
    assert outcome.status == 2
    assert said in outcome.results[-1]["message"]
    assert said in junit.read_text()
    assert json.loads(results.read_text())["complete"] is False
    assert cli("report", results, "--known", known, "--update-known").status == 1
    assert "[[known]]" not in known.read_text()


def test_a_target_or_a_suite_of_which_nothing_can_run_is_not_green(cli, sizes):
    outcome = cli("run", sizes, "-t", "onnxruntime,litert")
    assert (outcome.status, outcome.results[-1]["target"]) == (2, "litert")
    assert "no case can run on litert" in outcome.err
    beside = cli("run", sizes, "tf/mlp", "-t", "litert")
    assert (beside.status, beside.results[-1]["suite"]) == (2, "sizes")


BODIES = {
    "case.op.Add(x, case.input('y', [3]))": True,
    "case.op.Gelu(x)": True,
    "case.op.Add(x, y)": False,
    "case.op.Ad(x, x)": False,
    "case.op.Softmax(x, axes=0)": False,
    "case.inptu('y', [3])": False,
    "case.input('y', [3], 'flaot32')": False,
    "case.input('y', shap=[3])": False,
    "{}['key']": False,
    "None": False,
}
TENSORFLOW_BODIES = {
    "tf.reshape(x, [3])": True,
    "tf.nn.softsing(x)": False,
    "tf.reduce_sum(x, axes=0)": False,
}


@pytest.mark.parametrize(("kind", "bodies"), [("onnx", BODIES), ("tensorflow", TENSORFLOW_BODIES)])
def test_only_the_framework_rejects(cli, write_suite, kind, bodies):
    suites = (
        f"@opdiff.{kind}_suite(grid(opset=[13]), name={body!r}, rejects=lambda params: True)\n"
        f"def suite{number}(case):\n    x = case.input('x', [2])\n    return {body}\n"
        for number, body in enumerate(bodies)
    )
    header = "import tensorflow as tf\n" * (kind == "tensorflow")
    outcome = cli("run", write_suite(header + "".join(suites)), "-t", "onnxruntime")
    assert {result["suite"]: result["declared"] for result in outcome.results} == bodies
