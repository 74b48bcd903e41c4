import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff.bundles import archive, bundle_reader, raw
from opdiff.core.tensors import as_dtype

SUITES = ["tf/floor_division", "tf/softsign", "tf/counter", "-k", "int32", "-k", "int8", "-k", "counter"]
TARGETS = ["-t", "litert,onnxruntime"]


@pytest.fixture(scope="module")
def bundle(cli, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "cases.zip"
    outcome = cli("export", *SUITES, *TARGETS, "-o", path, "--no-cache", "--ignore-converter-errors")
    assert outcome.status == 0, outcome.out + outcome.err
    return path


@pytest.fixture(scope="module")
def small(cli, sizes, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "small.zip"
    assert cli("export", sizes, "-t", "onnxruntime", "-o", path).status == 0
    return path


def manifest_of(path):
    return json.loads(zipfile.ZipFile(path).read("manifest.json"))


def test_a_replay_gives_the_verdicts_of_a_run(cli, bundle):
    direct, replay = cli("run", *SUITES, *TARGETS), cli("run", bundle)
    omitted = {(each["id"], each["target"]): each["verdict"] for each in manifest_of(bundle)["omitted"]}
    assert replay.verdicts() | omitted == direct.verdicts()
    assert set(replay.verdicts().values()) == {"pass", "mismatch"}
    assert {each["suspect"] for each in replay.results if each["verdict"] == "mismatch"} == {"converter"}


def test_the_same_suite_gives_the_same_bytes(cli, bundle, tmp_path):
    cli("export", *SUITES, *TARGETS, "-o", tmp_path / "again.zip", "--no-cache", "-j", "1")
    assert (tmp_path / "again.zip").read_bytes() == bundle.read_bytes()


def test_a_target_is_not_credited_with_an_option_that_the_model_never_had(cli, bundle):
    assert cli("run", bundle, "-t", "litert:no-delegate", "-k", "softsign").status == 0
    outcome = cli("run", bundle, "-t", "litert:float16")
    assert (outcome.status, "has no model for litert:float16" in outcome.err) == (2, True)


def test_a_bundle_of_format_1_still_replays(cli):
    outcome = cli("run", Path(__file__).parents[1] / "samples" / "bundle-1.zip")
    assert [(each["target"], each["verdict"]) for each in outcome.results] == [("onnxruntime", "pass")] * 3


OPEN_RESULTS = """
@opdiff.onnx_suite(grid(kind=["nan", "unsorted"]))
def open_results(case, kind):
    if kind == "nan":
        return case.op.Exp(case.op.Max(case.input("x", values=np.float32([np.nan, 4])), np.float32(3)))
    x = case.input("x", values=np.float32([5, 1, 9, 7, 0, 8, 2, 6]))
    return case.op.TopK(x, [4], sorted=0, outputs=2)
"""


def test_only_open_results_need_format_2(cli, write_suite, small, tmp_path):
    suite, path = write_suite(OPEN_RESULTS), tmp_path / "open.zip"
    assert cli("export", suite, "-t", "onnxruntime", "-o", path).status == 0
    assert (manifest_of(small)["format"], manifest_of(path)["format"]) == (1, 2)
    for bundle in (path, Path(__file__).parents[1] / "samples" / "bundle-2.zip"):
        assert [each["verdict"] for each in cli("run", bundle).results] == ["pass"] * 2
        opened = archive.opened(bundle)
        cases = bundle_reader.read_manifest(opened).cases
        nan, unsorted = (bundle_reader.program_of(opened, case).calls[0].expectations for case in cases)
        assert [len(each.alternatives) for each in nan.values()] == [1]
        assert len({each.any_order for each in unsorted.values()} - {None}) == 1
    refused = cli("export", suite, "-t", "onnxruntime", "--format", "onnx", "-o", tmp_path / "folders")
    assert "takes only fixed answers" in refused.out + refused.err


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        files = {name: old.read(name) for name in old.namelist()}
        change(files)
        for name, content in files.items():
            new.writestr(name, content)


def flip_an_input(files):
    name = next(name for name in files if name.endswith("input0.bin"))
    files[name] = bytes([files[name][0] ^ 1]) + files[name][1:]


def with_manifest(**fields):
    return lambda files: files.update(
        {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | fields)}
    )


def with_cases(change):
    def changed(files):
        cases = json.loads(files["manifest.json"])["cases"]
        change(cases)
        with_manifest(cases=cases)(files)

    return changed


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (flip_an_input, "input0.bin fails its SHA-256 hash"),
        (with_manifest(format=3, cases="anything"), "format 3, and needs a newer opdiff"),
        (with_manifest(cases=[{}]), "damaged manifest.json"),
        (lambda files: files.update({"../outside": b""}), "a path that leaves it"),
        (lambda files: files.update({"C:\\outside": b""}), "a path that leaves it"),
        (lambda files: files.update({"filler": bytes(3 << 20)}), "past its limit"),
        (lambda files: files.pop(next(iter(files))), "lacks the file"),
        (lambda files: files.pop("manifest.json"), "is no bundle"),
        (lambda files: files.update({"manifest.json": '{"a":' + "[" * 100_000}), "nested too deeply"),
        (with_manifest(cases=[]), "has no case"),
        (with_cases(lambda cases: cases.pop()), "no case has"),
        (with_cases(lambda cases: cases[0]["calls"][0]["outputs"].pop()), "no call of"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_cause(cli, small, tmp_path, monkeypatch, change, said):
    monkeypatch.setattr(archive, "_ALWAYS_ALLOWED", 1 << 20)
    rewritten(small, tmp_path / "bad.zip", change)
    outcome = cli("run", tmp_path / "bad.zip")
    assert (outcome.status, outcome.results, outcome.err.count("\n")) == (2, [], 1)
    assert said in outcome.err


@settings(derandomize=True, max_examples=500)
@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "C:", "a", " ", "\n"]), max_size=6).map("".join))
def test_a_path_leaves_a_bundle_if_pathlib_says_so_on_either_system(name):
    leaves = any(each.anchor or ".." in each.parts for each in (PurePosixPath(name), PureWindowsPath(name)))
    assert bool(archive._LEAVING.search(name)) == leaves


def test_a_bundle_that_is_cut_short_is_refused(cli, small, tmp_path):
    (tmp_path / "short.zip").write_bytes(small.read_bytes()[:-100])
    assert "is cut short" in cli("run", tmp_path / "short.zip").err


def test_a_bundle_cannot_name_a_program_to_run(cli, small, tmp_path):
    program = tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    cases = [case | {"target": f"onnxruntime:python={program}"} for case in manifest_of(small)["cases"]]
    rewritten(small, tmp_path / "other.zip", with_manifest(cases=cases))
    assert set(cli("run", tmp_path / "other.zip").verdicts().values()) == {"pass"}
    assert not (tmp_path / "ran").exists()


def test_a_bundle_does_not_store_the_programs_of_its_targets(cli, sizes, write_suite, tmp_path):
    broken = write_suite("@opdiff.onnx_suite()\ndef broken(case): 1 / 0")
    command = f"command:{shutil.which('false')} --token=secret"
    targets = f"{command},onnxruntime:python={sys.executable}"
    assert cli("export", sizes, broken, "-t", targets, "-o", tmp_path / "out.zip").status == 1
    stored, manifest = (tmp_path / "out.zip").read_bytes(), manifest_of(tmp_path / "out.zip")
    assert (b"secret" in stored, sys.executable.encode() in stored) == (False, False)
    assert [each["target"] for each in manifest["omitted"]] == ["command", "onnxruntime"]
    for words, verdict in ([], "error"), (["--actual", tmp_path], "mismatch"):
        assert (
            list(cli("run", tmp_path / "out.zip", "-t", command, *words).verdicts().values()) == [verdict] * 3
        )


def test_a_failed_export_leaves_the_old_file(cli, write_suite, tmp_path):
    (tmp_path / "old.zip").write_bytes(b"old")
    suite = write_suite("@opdiff.onnx_suite()\ndef broken(case): 1 / 0")
    outcome = cli("export", suite, "-t", "onnxruntime", "-o", tmp_path / "old.zip")
    assert (outcome.status, "nothing could be exported" in outcome.err) == (2, True)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("old.zip", b"old")]


def test_outputs_from_a_device_are_judged_and_a_missing_one_is_a_finding(cli, small, tmp_path):
    shutil.unpack_archive(small, tmp_path)
    first, second, _ = (tmp_path / case["folder"] for case in manifest_of(small)["cases"])
    np.sqrt(np.fromfile(first / "call0_input0.bin", "float32")).tofile(first / "call0_output0.bin")
    right = np.sqrt(np.fromfile(second / "call0_input0.bin", "float32"))
    for output, verdict in (
        (right, "pass"),
        (right * np.float32(1.0001), "mismatch"),
        (right[None], "mismatch"),
    ):
        np.save(second / "call0_output0.npy", output)
        outcome = cli("run", small, "--actual", tmp_path)
        assert [each["verdict"] for each in outcome.results] == ["pass", verdict, "mismatch"]
    assert (outcome.status, "is missing" in outcome.results[2]["message"]) == (1, True)


def test_iree_run_module_accepts_an_exported_case(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.onnx_suite()
        def chosen(case):
            x, flag = case.input("x", (2, 3), "float16"), case.input("flag", (3,), "bool")
            return case.op.Where(flag, x, case.op.Neg(x)), case.op.Abs(case.input("n", (), "int64"))

        @opdiff.onnx_suite(grid(dtype=["int4", "uint4"]), opset=21)
        def narrow(case, dtype):
            x = case.input("x", (6,), dtype, values=[1, 7, 3, 2, 6, 5])
            return case.op.Identity(x), case.op.Cast(x, to=1)
    """)
    bundle, device = tmp_path / "iree.zip", tmp_path / "device"
    outcome = cli("export", suite, "-t", "iree", "-o", bundle)
    assert outcome.status == 0, outcome.out
    shutil.unpack_archive(bundle, device)
    for flags in device.rglob("*.flags"):
        tool = Path(sys.executable).with_name("iree-run-module")
        subprocess.run([tool, f"--flagfile={flags.name}"], cwd=flags.parent, check=True)
    for words in ([], ["--actual", device]):
        assert list(cli("run", bundle, *words).verdicts().values()) == ["pass"] * 3

    # A reader of format 1 takes and writes a byte for each element.
    folder = device / manifest_of(bundle)["cases"][1]["folder"]
    assert (folder / "call0_input0.bin").read_bytes() == bytes([1, 7, 3, 2, 6, 5])
    for content, status in (([1, 7, 3, 2, 6, 5], 0), ([0x71, 0x23, 0x65], 1), ([0x71, 0x23], 1)):
        (folder / "call0_output0.bin").write_bytes(bytes(content))
        assert cli("run", bundle, "--actual", device).status == status


SHAPES = st.lists(st.integers(0, 3), max_size=3).map(tuple)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(["float16", "bfloat16", "float8_e5m2", "float64", "uint64", "complex64"]),
    SHAPES,
    st.data(),
)
def test_arrays_keep_every_bit(dtype, shape, data):
    size = as_dtype(dtype).itemsize * int(np.prod(shape))
    content = data.draw(st.binary(min_size=size, max_size=size))
    array = raw.from_bytes(content, dtype, shape)
    assert (array.shape, array.dtype, raw.to_bytes(array)) == (shape, as_dtype(dtype), content)
    with pytest.raises(ValueError, match="elements"):
        raw.from_bytes(content + b"\0", dtype, shape)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(max_size=5), max_size=4))
def test_strings_keep_every_byte(items):
    assert raw.from_bytes(raw.to_bytes(np.array(items, object)), "string", (len(items),)).tolist() == items
