"""The figures for IREE's and onnx-tensorflow's test files. Called by harnesses.py."""

import ast
import subprocess
from pathlib import Path

from harness_runs import Result, run, tally

IREE_TESTS = "integrations/tensorflow/test/python/iree_tf_tests"
# It downloads a model.
LEFT_OUT = "mobile_bert_squad_test.py"
# Files that have since been deleted: a commit that has each, and its path there.
MATH = "0ee321a0e7", f"{IREE_TESTS}/math/math_test.py"
LAYERS = "0ee321a0e7", f"{IREE_TESTS}/layers/layers_test.py"
APPLICATIONS = "a6bf65ca22^", "integrations/tensorflow/e2e/keras/applications/applications_test.py"
FRONTEND = "e8108eb^", "test/frontend/test_node.py"

IREE_TARGETS = "tensorflow:grappler,iree"


def report(iree: Path | None, onnx_tf: Path | None, results: Path) -> None:
    if iree:
        report_iree(iree, results)
        report_iree_tables(iree, results)
    if onnx_tf:
        report_onnx_tf(onnx_tf, results)


def report_iree(checkout: Path, results: Path) -> None:
    files = [path for path in sorted((checkout / IREE_TESTS).glob("*_test.py")) if path.name != LEFT_OUT]
    if not files:
        raise SystemExit(f"{checkout} has no tests in {IREE_TESTS}")
    tests = run(results / "iree.json", *files, "-t", f"{IREE_TARGETS},litert,onnxruntime,openvino")
    show(f"IREE, {len(files)} files", tests)
    counter = [
        each for each in tests if (each["suite"], each["target"]) == ("simple_stateful_test", "litert")
    ]
    print(f"  the stateful counter on litert: {tally(counter)}", flush=True)


def report_iree_tables(checkout: Path, results: Path) -> None:
    def run_table(name: str, file: Path, *flags: str) -> None:
        outcome = run(results / f"iree-{name.replace(' ', '-')}.json", file, "-t", IREE_TARGETS, "--", *flags)
        show(f"IREE, {name}", outcome)

    if math := from_history(checkout, *MATH, results):
        flags = (f"--functions={','.join(functions_in(math))}", "--test_complex")
        run_table("static and complex math", math, *flags)
        run_table("dynamic math", math, *flags, "--dynamic_dims")
    if layers := from_history(checkout, *LAYERS, results):
        run_table("Conv2D layer", layers, "--layer=Conv2D", "--notest_default_kwargs_only")
    if applications := from_history(checkout, *APPLICATIONS, results):
        run_table("MobileNet", applications, "--model=MobileNet")


def report_onnx_tf(checkout: Path, results: Path) -> None:
    targets = ("-t", "onnxruntime,openvino")
    backend = run(results / "onnx-tf-backend.json", checkout / "test/backend/test_node.py", *targets)
    show("onnx-tensorflow, back end", backend)
    if frontend := from_history(checkout, *FRONTEND, results):
        show("onnx-tensorflow, front end", run(results / "onnx-tf-frontend.json", frontend, *targets))


def from_history(checkout: Path, commit: str, path: str, results: Path) -> Path | None:
    shown = subprocess.run(
        ["git", "-C", checkout, "show", f"{commit}:{path}"], capture_output=True, check=False
    )
    if shown.returncode:
        print(f"{path} is left out: the history of {checkout} does not reach {commit}")
        return None
    copy = results.joinpath(*Path(path).parts[-2:])
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(shown.stdout)
    return copy


def functions_in(math_test: Path) -> list[str]:
    """The keys of the file's largest dictionary, which is its table."""
    tables = (node.keys for node in ast.walk(ast.parse(math_test.read_bytes())) if isinstance(node, ast.Dict))
    return [ast.literal_eval(key) for key in max(tables, key=len) if key]


def show(title: str, results: list[Result]) -> None:
    print(f"{title}: {len({result['case'] for result in results})} tests")
    for target in dict.fromkeys(result["target"] for result in results):
        print(f"  on {target}: {tally([each for each in results if each['target'] == target])}", flush=True)
