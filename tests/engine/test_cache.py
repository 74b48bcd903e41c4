import os
import stat
import subprocess
import sys
from dataclasses import replace
from importlib import invalidate_caches

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import opdiff
from opdiff.core import fingerprint
from opdiff.core.case import Call, Program
from opdiff.core.expectation import DriverTolerance, Tolerance
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.tensors import as_array, as_dtype, as_sequence
from opdiff.engine import cache, codec, executor
from opdiff.formats.names import Format

SPEC = TensorSpec("x", "float32", (2, "batch", None), "x:0")
MODEL = Model(
    "onnx", b"line one\nline two", (Signature("main", (SPEC,), (SPEC,)),), ("Abs",), notes=("a note",)
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE_DIR", str(tmp_path))
    return tmp_path


def put(key, value):
    cache.put(cache.CONVERSIONS, key, value)


def get(key):
    return cache.get(cache.CONVERSIONS, key)


def test_an_entry_comes_back_whole():
    put("a", MODEL)
    assert get("a") == MODEL
    assert get("b") is None


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.data())
def test_a_damaged_entry_is_a_miss(data):
    put("a", MODEL)
    (path,) = (cache.folder() / "conversions").iterdir()
    stored = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(stored) - 1))
    if data.draw(st.booleans()):
        stored[at] ^= data.draw(st.integers(1, 255))
    else:
        del stored[at:]
    path.write_bytes(stored)
    assert get("a") is None


ARRAYS = npst.arrays(
    st.sampled_from(["bool", "int8", "uint64", "float16", "float32", "complex64"]),
    npst.array_shapes(min_dims=0, min_side=0),
) | st.sampled_from(
    [
        np.arange(3).astype(as_dtype("bfloat16")),
        np.arange(3).astype(as_dtype("int4")),
        np.arange(6.0).reshape(2, 3).T,
        as_array([["a", "b\0"]]),
        as_sequence([np.ones(2), np.zeros(2)]),
        np.array(None, object),
    ]
)


@settings(derandomize=True, max_examples=150, database=None, deadline=None)
@given(
    st.dictionaries(st.text(max_size=3), ARRAYS, max_size=3),
    st.sampled_from([None, Tolerance(0.5), DriverTolerance(1, 2)]),
)
def test_a_program_comes_back_the_same(tensors, tolerance):
    program = Program(
        replace(MODEL, format=Format.ONNX),
        (Call(tensors, "f", tensors, tolerance=tolerance),),
        ranges={"x": (0, 1.0)},
    )
    back = codec.decode(codec.encode(program))
    assert back.digest() == program.digest()
    assert (back.model, back.calls[0].tolerance) == (program.model, tolerance)
    assert all(each.flags.writeable for each in back.calls[0].inputs.values())


def test_a_user_s_file_cannot_be_stored(tmp_path):
    put("a", replace(MODEL, content=tmp_path))
    assert get("a") is None


def test_the_key_follows_everything_that_a_conversion_depends_on():
    def key(name, model, settings, samples):
        return executor._key(name, model, settings, samples, None)

    sample = {"x": np.zeros(2, np.float32)}
    keys = [
        key("tflite", MODEL, {}, [sample]),
        key("tf2onnx", MODEL, {}, [sample]),
        key("tflite", replace(MODEL, content=b"line one\nline 2wo"), {}, [sample]),
        key("tflite", replace(MODEL, signatures=(Signature("main", (), (SPEC,)),)), {}, [sample]),
        key("tflite", MODEL, {"mode": "int8"}, [sample]),
        key("tflite", MODEL, {}, [{"x": np.ones(2, np.float32)}]),
    ]
    assert len(set(keys)) == len(keys)
    # A model from the cache finds the next conversion of its route.
    put("a", fresh := replace(MODEL, format=Format.ONNX))
    assert keys[0] == key("tflite", get("a"), {}, [dict(sample)]) == key("tflite", fresh, {}, [sample])


def test_it_stays_within_its_limit_and_keeps_the_newest(monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE_MIB", "1")
    for name in "abcdef":
        put(name, replace(MODEL, content=bytes(300_000)))
        assert sum(size for _, size, _ in cache.files()) <= 1 << 20
    assert get("f") is not None


def test_a_second_run_converts_nothing_and_clear_spares_other_files(cli, folder):
    def conversions(*flags):
        outcome = cli("run", "tf/broadcast_add", "-t", "litert", "-vv", *flags)
        assert outcome.status == 0
        return outcome.err.count("tflite: converting")

    cold = conversions()
    assert (cold > 0, conversions(), conversions("--no-cache")) == (True, 0, cold)
    (folder / "mine.txt").write_text("kept")
    assert ": 0 files" not in cli("cache").out
    assert ": 0 files" in cli("cache", "clear").out
    assert (folder / "mine.txt").read_text() == "kept"


WEIGHTS = np.random.default_rng(7).normal(size=16).astype(np.float32)


def private_model():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[16] x) => (float[16] y) { y = Mul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


def test_a_checked_model_leaves_nothing_in_the_cache(cli, folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    onnx.save(private_model(), path)
    assert cli("check", path, "-t", "iree", "--per-op").status == 0
    assert opdiff.check(private_model(), targets="iree")[0].ok
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("returned", "kept"),
    [
        ('case.input("x", [16]) and onnx.load(HERE / "model.onnx")', "0 of 1"),
        ('case.op.Mul(case.input("x", [16]), np.load(HERE / "weights.npy"))', "1 of 1"),
    ],
    ids=["model", "weights"],
)
def test_the_weights_of_a_suite_cannot_be_read_from_the_cache(cli, folder, write_suite, returned, kept):
    suite = write_suite(f"""
        import pathlib, onnx

        HERE = pathlib.Path(__file__).parent

        @opdiff.onnx_suite()
        def private(case):
            return {returned}
    """)
    onnx.save(private_model(), suite.with_name("model.onnx"))
    np.save(suite.with_name("weights.npy"), WEIGHTS)
    assert cli("run", suite, "-t", "iree").status == 0
    assert f"From the cache: {kept} " in cli("run", suite, "-t", "iree", "--profile").out
    entries = [path for path in folder.rglob("*") if path.is_file()]
    assert len(entries) > 2
    secret = WEIGHTS[:4].tobytes()
    spellings = (secret, secret.hex().encode(), secret.hex().upper().encode(), b"onnx.Mul")
    assert not any(each in path.read_bytes() for path in entries for each in spellings)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in folder.rglob("*")} == {0}


CONVERTER = """
from dataclasses import replace
from opdiff.core.plugins import Converter
import opdiff
from opdiff.runtimes.onnxruntime import OnnxRuntime

class Edited(Converter):
    sources, produces = ("onnx",), "edited"

    def convert(self, model, settings, calibration):
        import edited_rules
        print("converted", file=open(edited_rules.LOG, "a"))
        return replace(model, format="edited", content=model.read().replace(b"Sqrt", edited_rules.SQRT))

class Runs(opdiff.Runtime):
    formats = ("edited",)

    def load(self, model, target):
        return OnnxRuntime().load(replace(model, format="onnx"), opdiff.Target("onnxruntime"))
"""


def test_an_edit_of_a_converter_s_helper_is_seen(sizes, environment, tmp_path):
    home, log = tmp_path / "plugin", tmp_path / "log"
    (home / "edited-1.0.dist-info").mkdir(parents=True)
    (home / "edited-1.0.dist-info/METADATA").write_text("Name: edited\nVersion: 1.0\n")
    (home / "edited-1.0.dist-info/entry_points.txt").write_text(
        "[opdiff.converters]\nedited = edited:Edited\n[opdiff.runtimes]\nedited = edited:Runs\n"
    )
    (home / "edited.py").write_text(CONVERTER)
    environment |= {"PYTHONPATH": str(home), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(sqrt):
        (home / "edited_rules.py").write_text(f"LOG, SQRT = {str(log)!r}, {sqrt!r}")
        log.write_text("")
        command = [sys.executable, "-m", "opdiff", "run", sizes, "-t", "edited"]
        return subprocess.run(command, env=environment, capture_output=True).returncode, bool(log.read_text())

    assert [run(b"Sqrt"), run(b"Sqrt"), run(b"Tanh")] == [(0, True), (0, False), (1, True)]


def test_a_library_that_is_rebuilt_in_place_has_another_fingerprint(tmp_path, monkeypatch):
    def install(name):
        root = tmp_path / name
        (root / "rebuilt-1.0.dist-info").mkdir(parents=True)
        (root / "rebuilt").mkdir()
        (root / "rebuilt/__init__.py").touch()
        (root / "rebuilt/native.so").write_bytes(b"first")
        (root / "rebuilt-1.0.dist-info/METADATA").write_text("Name: rebuilt\nVersion: 1.0\n")
        files = ("rebuilt/__init__.py", "rebuilt/native.so")
        rows = [f"{file},{fingerprint._hash(root / file)},0" for file in files]
        (root / "rebuilt-1.0.dist-info/RECORD").write_text(
            "\n".join([*rows, "rebuilt-1.0.dist-info/RECORD,,"])
        )
        monkeypatch.syspath_prepend(root)
        monkeypatch.setattr("site.getsitepackages", lambda: [str(root)])
        return root

    def digest():
        invalidate_caches()
        fingerprint.forget()
        return fingerprint.of_code(["rebuilt"])

    install("one")
    first, root = digest(), install("two")
    assert digest() == first
    library, record = root / "rebuilt/native.so", root / "rebuilt-1.0.dist-info/RECORD"
    before = library.stat()
    while library.stat().st_ctime_ns <= record.stat().st_ctime_ns:
        library.write_bytes(b"other")
        os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest() != first
