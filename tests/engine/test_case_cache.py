"""A run from the cache must give what a fresh one gives, whatever has been edited."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="no user's suite is kept here")

SUITE = """
import functools, importlib, json, os, pathlib, subprocess, sys
HERE = pathlib.Path(__file__).parent
{top}

@opdiff.onnx_suite(grid(size=[2, 3]))
def scaled(case, size):
    return case.op.Mul(case.input("x", (size,)), np.float32({factor}))
"""


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE_DIR", str(tmp_path / "cache"))


def run(cli, suite, *flags, target="onnxruntime"):
    """The results, and how many cases came from the cache."""
    outcome = cli("run", suite, "-t", target, "-j1", "--profile", "-v", *flags)
    assert outcome.results, outcome.err
    return outcome.results, int(re.search(r"From the cache: (\d+)", outcome.out)[1]), outcome.err


def text(name, template="{}"):
    """Writes the value so that neither the file's size nor its time tells of the edit."""

    def write(folder, value):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(template.format(value))
        os.utime(path, (1e9, 1e9))

    return write


def array(save, name):
    return lambda folder, value: save(folder / name, np.full(5000, value))


def files_up_to(folder, value):
    for number in range(value):
        text(f"data/{number}.txt")(folder, 0)


def link(folder, value):
    text(f"v{value}/n.txt")(folder, value)
    (folder / "current").unlink(missing_ok=True)
    (folder / "current").symlink_to(f"v{value}")


def later(name, first="pk/__init__.py"):
    """The file appears with the edit."""
    return lambda folder, n: text(name, "N = {}")(folder, n) if n > 2 else text(first, "N = {}")(folder, n)


def variable(folder, value):
    os.environ["SUITE_FACTOR"] = str(value)


FAR = "../elsewhere"
TRACED = {
    "helper": ("import helper", "helper.N", text("helper.py", "N = {}")),
    "helper of a helper": (
        "import outer",
        "outer.N",
        lambda folder, n: (
            text("outer.py", "from inner import N")(folder, n),
            text("inner.py", "N = {}")(folder, n),
        ),
    ),
    "helper on the path, imported late": (
        f"sys.path.insert(0, str(HERE / '{FAR}'))",
        "importlib.import_module('far.deep').N",
        text(f"{FAR}/far/deep.py", "N = {}"),
    ),
    "helper that was not there": (
        "try:\n    from local import N\nexcept ImportError:\n    N = 2",
        "N",
        lambda folder, n: n > 2 and text("local.py", "N = {}")(folder, n),
    ),
    "text": ("N = json.loads((HERE / 'n.json').read_text())", "N", text("n.json")),
    "text elsewhere": ("", f"float(open(HERE / '{FAR}/n.txt').read())", text(f"{FAR}/n.txt")),
    "read once for all cases": (
        "@functools.cache\ndef n():\n    return np.loadtxt(HERE / 'n.txt')",
        "n()",
        text("n.txt"),
    ),
    "npy": ("", "np.load(HERE / 'n.npy')[-1]", array(np.save, "n.npy")),
    "mapped npy": ("N = np.load(HERE / 'n.npy', mmap_mode='r')", "N[-1]", array(np.save, "n.npy")),
    "npz": ("N = np.load(HERE / 'n.npz')", "N['arr_0'][-1]", array(np.savez, "n.npz")),
    "listing": ("N = len(list(HERE.glob('data/*.txt')))", "N", files_up_to),
    "existence": ("", "2 + (HERE / 'data/2.txt').exists()", files_up_to),
    "seeded": (
        "import random\nrandom.seed((HERE / 'n.txt').read_text())\nN = random.random()",
        "N",
        text("n.txt"),
    ),
    "link to a folder": ("", "float(((HERE / 'current').resolve() / 'n.txt').read_text())", link),
    "new module in a package": (
        "try:\n    from pk.local import N\nexcept ImportError:\n    N = 2",
        "N",
        later("pk/local.py"),
    ),
    "package in place of a module": ("from pk.c import N", "N", later("pk/c/__init__.py", "pk/c.py")),
    "namespace that becomes a package": (
        "import pk",
        "getattr(pk, 'N', 2)",
        later("pk/__init__.py", "pk/c.py"),
    ),
    "module that is looked for": (
        "import importlib.util\nN = bool(importlib.util.find_spec('extra'))",
        "N",
        later("extra.py"),
    ),
    "file that is run": ("import runpy", "runpy.run_path(str(HERE / 'c.py'))['N']", text("c.py", "N = {}")),
    "seeded the old way": (
        "",
        "np.random.RandomState(int((HERE / 'n.txt').read_text())).rand()",
        text("n.txt"),
    ),
    "variable": ("", "int(os.getenv('SUITE_FACTOR'))", variable),
}
UNTRACED = {
    "program": ("N = int(subprocess.check_output(['cat', HERE / 'n.txt']))", "N", "runs a program"),
    "descriptor": ("N = int(os.read(os.open(HERE / 'n.txt', os.O_RDONLY), 9))", "N", "in native code"),
    "native read beside another": (
        "",
        "np.load(HERE / 'n.npy')[0] * int(os.read(os.open(HERE / 'n.txt', os.O_RDONLY), 9))",
        "in native code",
    ),
    "TensorFlow's reader": (
        "import tensorflow as tf  # as a tensorflow_suite would",
        "int(tf.io.gfile.GFile(str(HERE / 'n.txt')).read())",
        "are built anew",
    ),
    "library": ("import scipy", "np.loadtxt(HERE / 'n.txt')", "it imports scipy"),
    "no seed for the module": ("N = np.random.rand()", "N + np.loadtxt(HERE / 'n.txt')", "without a seed"),
    "no seed for Python's generator": ("import random", "random.random()", "without a seed"),
    "no seed for a generator of its own": ("import random", "random.Random().random()", "without a seed"),
    "no seed the old way": ("", "np.random.RandomState().rand()", "without a seed"),
    "file times": ("", "os.path.getmtime(HERE / 'n.txt') * np.loadtxt(HERE / 'n.txt')", "it uses getmtime"),
    "kernel that lists files": (
        "import tensorflow as tf  # as a tensorflow_suite would\nN = len(tf.io.matching_files(f'{HERE}/*'))",
        "N * np.loadtxt(HERE / 'n.txt')",
        "has its framework look at files",
    ),
    "clock": ("import time", "time.time() % 1", "the clock"),
    "no seed": ("", "np.random.default_rng().random()", "without a seed"),
}


def digests(results):
    return [each["digest"] for each in results]


@pytest.mark.parametrize("kind", TRACED)
def test_an_edit_of_what_a_suite_reads_is_seen(cli, tmp_path, monkeypatch, kind):
    top, factor, write = TRACED[kind]
    monkeypatch.setenv("SUITE_FACTOR", "")
    (folder := tmp_path / "suite").mkdir()
    suite = folder / "suite.py"
    suite.write_text(
        "import numpy as np, opdiff; from opdiff import grid" + SUITE.format(top=top, factor=factor)
    )
    write(folder, 2)
    (cold, none, _), (warm, every, said) = run(cli, suite), run(cli, suite)
    assert (none, every) == (0, 2), said
    assert warm == cold
    write(folder, 3)
    # The second case alone must not count on the first to have read it.
    edited, kept, _ = run(cli, suite, "-k", "size=3")
    assert (kept, edited) == (0, run(cli, suite, "-k", "size=3", "--no-cache")[0])
    assert digests(edited) != digests(cold[1:])


@pytest.mark.parametrize("kind", UNTRACED)
def test_a_suite_that_cannot_be_followed_is_built_every_time(cli, write_suite, kind):
    top, factor, reason = UNTRACED[kind]
    suite = write_suite(SUITE.format(top=top, factor=factor))
    np.save(suite.with_name("n.npy"), np.ones(9))
    text("n.txt")(suite.parent, 2)
    before, _, said = run(cli, suite)
    text("n.txt")(suite.parent, 3)
    after, kept, _ = run(cli, suite)
    assert (kept, reason in said) == (0, True), said
    assert not set(digests(before)) & set(digests(after))


def test_an_edit_of_a_suite_is_seen_and_spares_the_answers_that_still_hold(cli, write_suite):
    suite = write_suite(SUITE.format(top="", factor="2"))
    before = run(cli, suite)[0]
    suite.write_text(suite.read_text().replace("float32(2)", "float32(size)").replace("[2, 3]", "[2, 3, 4]"))
    outcome = cli("run", suite, "-t", "onnxruntime", "-j1")
    assert outcome.results == run(cli, suite, "--no-cache")[0]
    assert [old == new for old, new in zip(before, outcome.results, strict=False)] == [True, False]
    assert len(outcome.results) == 3


def test_files_that_come_and_go_beside_a_suite_change_nothing(cli, write_suite):
    suite = write_suite(SUITE.format(top="import helper", factor="2"))
    suite.with_name("helper.py").touch()
    run(cli, suite)
    suite.with_name("results.json").touch()
    assert run(cli, suite)[1] == 2


def test_what_a_shared_helper_has_read_for_one_suite_counts_for_the_next(cli, tmp_path):
    text("library/shared.py", "import pathlib\nN = int(pathlib.Path({!r}).read_text())")(
        tmp_path, str(tmp_path / "n.txt")
    )
    (tmp_path / "suites").mkdir()
    top = f"sys.path.insert(0, {str(tmp_path / 'library')!r})\nimport shared"
    for name in ("first", "second"):
        body = SUITE.format(top=top, factor="shared.N").replace("def scaled", f"def {name}")
        (tmp_path / f"suites/{name}.py").write_text(
            "import numpy as np, opdiff; from opdiff import grid" + body
        )
    text("n.txt")(tmp_path, 2)
    before = run(cli, tmp_path / "suites")[0]
    text("n.txt")(tmp_path, 3)
    assert not set(digests(before)) & set(digests(run(cli, tmp_path / "suites/second.py")[0]))


@pytest.mark.parametrize(
    ("top", "factor"),
    [
        ("sys.path.insert(0, str(HERE / 'lib'))\nimport common", "common.N"),
        (
            "os.environ.setdefault('SUITE_FACTOR', (HERE / 'lib/common.py').read_text()[-1])",
            "int(os.environ['SUITE_FACTOR'])",
        ),
    ],
)
def test_what_one_suite_does_to_its_worker_is_not_kept_for_another(cli, tmp_path, top, factor):
    for name, value in (("first", 2), ("second", 3)):
        text(f"suites/{name}/lib/common.py", "N = {}")(tmp_path, value)
        body = SUITE.format(top=top, factor=factor).replace("def scaled", f"def {name}")
        (tmp_path / f"suites/{name}/s.py").write_text(
            "import numpy as np, opdiff; from opdiff import grid" + body
        )
    run(cli, tmp_path / "suites")
    second = tmp_path / "suites/second/s.py"
    assert run(cli, second)[0] == run(cli, second, "--no-cache")[0]


def test_a_helper_that_something_else_has_imported_is_not_taken_for_unchanged(
    write_suite, environment, tmp_path
):
    suite = write_suite(SUITE.format(top="import early", factor="early.N"))
    text("site/sitecustomize.py")(tmp_path, "import early")
    text("site/early.py")(tmp_path, "from inner import N")
    environment |= {"PYTHONPATH": str(tmp_path / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
    verdicts = []
    for value in ("2", "'nan'"):
        text("site/inner.py", "N = {}")(tmp_path, value)
        verdicts += in_a_process(environment, tmp_path, suite, "-t", "onnxruntime")
    assert verdicts == ["pass"] * 2 + ["inconclusive"] * 2


def test_another_reference_or_precision_gets_its_own_answers(cli, write_suite):
    suite = write_suite(SUITE.format(top="", factor="2"))
    assert [each["verdict"] for each in run(cli, suite)[0]] == ["pass"] * 2
    assert [each["verdict"] for each in run(cli, suite, "--reference", "faulty:sign")[0]] == ["mismatch"] * 2
    assert (
        run(cli, suite, target="openvino:bf16")[0] == run(cli, suite, "--no-cache", target="openvino:bf16")[0]
    )


def test_rejections_and_findings_come_back_the_same(cli):
    words = (
        "tf/floor_division",
        "tf/concat",
        "onnx/top_k",
        "onnx/slice",
        "-t",
        "litert:int8,onnxruntime",
        "-j1",
    )
    cold, warm = (cli("run", *words).results for _ in range(2))
    assert {"pass", "mismatch"} <= {each["verdict"] for each in cold}
    assert [{**each, "log": ""} for each in warm] == [{**each, "log": ""} for each in cold]


def test_a_lowered_opset_and_a_refusal_to_lower_one_come_back_the_same(cli):
    words = "onnx-backend", "--case", "test_gemm_default_zero_bias", "--case", "test_logcumsumexp_axis_0"
    (cold, _, _), (warm, cached, _) = run(cli, *words), run(cli, *words)
    assert (warm, cached) == (cold, 2)
    assert "version converter" in cold[0]["ran"]["lowered"]
    assert "lacks LogCumSumExp" in cold[1]["message"]


def copy_of(package, folder):
    """A build from source, made of links to the installed one. Gives a function that edits it."""
    installed = Path(importlib.util.find_spec(package).origin).parent
    (own := folder / package).mkdir(parents=True)
    for path in installed.iterdir():
        if path.name not in ("__init__.py", "__pycache__"):
            (own / path.name).symlink_to(path)
    return lambda lines: (own / "__init__.py").write_text((installed / "__init__.py").read_text() + lines)


def in_a_process(environment, tmp_path, *words):
    command = [sys.executable, "-m", "opdiff", "run", *words, "-j1", "--json", tmp_path / "results.json"]
    subprocess.run(
        command, env={**environment, "OPDIFF_CACHE_DIR": str(tmp_path / "cache")}, capture_output=True
    )
    return [each["verdict"] for each in json.loads((tmp_path / "results.json").read_text())["results"]]


def test_an_edit_of_a_framework_is_seen(sizes, environment, tmp_path):
    edit = copy_of("onnx", tmp_path / "build")
    environment["PYTHONPATH"] = str(tmp_path / "build")
    edit("")
    assert in_a_process(environment, tmp_path, sizes, "-t", "onnxruntime") == ["pass"] * 3
    edit("\nfrom onnx.reference.ops.op_sqrt import Sqrt\nSqrt._run = lambda self, x: (x + 9,)\n")
    assert in_a_process(environment, tmp_path, sizes, "-t", "onnxruntime") == ["mismatch"] * 3


def test_an_edit_of_the_settings_of_keras_is_seen(write_suite, environment, tmp_path):
    suite = write_suite("""
        import keras

        @opdiff.tensorflow_suite(grid(size=[2]))
        def by_epsilon(case, size):
            return case.input("x", (size,)) * keras.config.epsilon()
    """)
    environment["KERAS_HOME"] = str(tmp_path / "keras")

    def digest(epsilon):
        text("keras/keras.json", '{{"epsilon": {}}}')(tmp_path, epsilon)
        assert in_a_process(environment, tmp_path, suite, "-t", "tensorflow") == ["pass"]
        return json.loads((tmp_path / "results.json").read_text())["results"][0]["digest"]

    assert digest(0.5) != digest(0.25)


NOTE_IMPORTS = """
import os, sys

def hook(event, arguments):
    if event == "exec" and "-packages/tensorflow/" in getattr(arguments[0], "co_filename", ""):
        open(os.environ["IMPORTED"], "w").close()

sys.addaudithook(hook)
"""


def test_a_rebuilt_runtime_is_run_without_importing_tensorflow(write_suite, environment, tmp_path):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite(grid(size=[2, 3], quantize=[None, "int8"]))
        def biased(case, size):
            return tf.tanh(case.input("x", (size,)) + case.constant(case.array((size,))))
    """)
    edit, imported = copy_of("ai_edge_litert", tmp_path / "build"), tmp_path / "imported"
    text("site/sitecustomize.py")(tmp_path, NOTE_IMPORTS)
    environment |= {"PYTHONPATH": f"{tmp_path / 'build'}:{tmp_path / 'site'}", "IMPORTED": str(imported)}

    def run_it():
        imported.unlink(missing_ok=True)
        return in_a_process(environment, tmp_path, suite, "-t", "litert"), imported.exists()

    edit("")
    assert run_it() == (["pass"] * 4, True)
    edit("\n# rebuilt\n")
    assert run_it() == (["pass"] * 4, False)
    edit("\nfrom ai_edge_litert import interpreter\ninterpreter.Interpreter = range\n")
    assert "pass" not in run_it()[0]
