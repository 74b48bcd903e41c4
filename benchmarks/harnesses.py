"""Runs the test files of other harnesses, and prints the figures of docs/other-harnesses.md."""

import argparse
import csv
from collections import Counter
from pathlib import Path

import harness_iree_onnx_tf
from harness_runs import Result, run, tally

OP_TESTS = ("tflite/testing/op_tests", "tensorflow/lite/testing/op_tests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--litert", type=Path, help="a checkout of LiteRT or TensorFlow")
    parser.add_argument("--iree", type=Path, help="a checkout of IREE")
    parser.add_argument("--onnx-tf", type=Path, help="a checkout of onnx-tensorflow")
    parser.add_argument(
        "--counts",
        type=Path,
        help="a TSV file to compare LiteRT's counts with: function, cases, rejected_by_tensorflow",
    )
    parser.add_argument("--results", type=Path, default=Path("build/harnesses"), help="where results go")
    args = parser.parse_args()
    folders = [args.litert / each for each in OP_TESTS if args.litert and (args.litert / each).is_dir()]
    if args.litert and not folders:
        parser.error(f"{args.litert} has no {OP_TESTS[0]}")
    args.results.mkdir(parents=True, exist_ok=True)

    backend = run(args.results / "onnx-backend.json", "onnx-backend", "-t", "onnxruntime")
    print(f"onnx-backend, {len(backend):,} cases, on onnxruntime: {tally(backend)}", flush=True)
    if folders:
        report_litert(folders[0], args.counts, args.results)
    harness_iree_onnx_tf.report(args.iree, args.onnx_tf, args.results)


def report_litert(folder: Path, counts: Path | None, results: Path) -> None:
    on_litert = run(results / "litert-litert.json", folder, "-t", "litert")
    print_litert(on_litert, counts)
    for target in ("onnxruntime", "openvino"):
        elsewhere = run(results / f"litert-{target}.json", folder, "-t", target)
        print(f"  on {target}: {tally(elsewhere)}", flush=True)
    sample = run(results / "litert-iree.json", folder, "-t", "iree", "--quick")
    print(f"  on iree, {len(sample)} cases from {files_of(sample)} files: {tally(sample)}", flush=True)


def print_litert(results: list[Result], counts: Path | None) -> None:
    miscounted = [result for result in results if result["case"].endswith("[rejections]")]
    results = [result for result in results if result not in miscounted]
    cases = Counter(result["suite"] for result in results)
    rejected = Counter(result["suite"] for result in results if result["verdict"] == "invalid")
    print(f"LiteRT op tests: {files_of(results)} files, {len(cases)} functions, {len(results):,} cases")
    undeclared = [each for each in results if each["verdict"] == "invalid" and not each["declared"]]
    wrong = ", ".join(sorted({result["suite"] for result in miscounted + undeclared})) or "none"
    print(f"  TensorFlow rejects {rejected.total():,}; functions that declare another number: {wrong}")
    if counts:
        compare_counts(counts, cases, rejected)
    valid = [result for result in results if result["verdict"] != "invalid"]
    convolutions = [
        result
        for result in valid
        if result["suite"].startswith(("conv", "depthwiseconv"))
        and result["params"].get("fully_quantize") == "True"
    ]
    print(f"  on litert: {tally(results)}")
    print(f"  valid cases: {share_passed(valid)}; quantized convolutions: {share_passed(convolutions)}")


def compare_counts(path: Path, cases: Counter[str], rejected: Counter[str]) -> None:
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(), delimiter="\t")
    listed = {
        row["function"].removeprefix("make_").removesuffix("_tests"): (
            int(row["cases"]),
            int(row["rejected_by_tensorflow"]),
        )
        for row in rows
    }
    names = sorted(listed.keys() | cases.keys())
    different = [name for name in names if listed.get(name) != (cases[name], rejected[name])]
    print(f"  counts agree with {path.name} for {len(names) - len(different)} of {len(names)} functions")
    for name in different:
        print(f"    {name}: {cases[name]} cases, {rejected[name]} rejected; listed: {listed.get(name)}")


def files_of(results: list[Result]) -> int:
    return len({result["source"] for result in results})


def share_passed(results: list[Result]) -> str:
    passed = sum(result["verdict"] == "pass" for result in results)
    return f"{passed:,} of {len(results):,} pass ({passed / max(len(results), 1):.1%})"


if __name__ == "__main__":
    main()
