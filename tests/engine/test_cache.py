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

import opdiff
from opdiff.core import fingerprint
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.engine import cache, sandbox, steps
from opdiff.formats.names import Format

SPEC = TensorSpec("x", "float32", (2, "batch", None), "x:0")
MODEL = Model(
    "onnx", b"line one\nline two", (Signature("main", (SPEC,), (SPEC,)),), ("Abs",), notes=("a note",)
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_an_entry_comes_back_whole():
    cache.put("a", MODEL)
    assert cache.get("a") == MODEL
    assert cache.get("b") is None


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(st.data())
def test_a_damaged_entry_is_a_miss(data):
    cache.put("a", MODEL)
    (path,) = (cache.folder() / "conversions").iterdir()
    stored = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(stored) - 1))
    if data.draw(st.booleans()):
        stored[at] ^= data.draw(st.integers(1, 255))
    else:
        del stored[at:]
    path.write_bytes(stored)
    assert cache.get("a") is None


def test_the_key_follows_everything_that_a_conversion_depends_on():
    sample = {"x": np.zeros(2, np.float32)}
    keys = [
        cache.key("tflite", MODEL, {}, [sample]),
        cache.key("tf2onnx", MODEL, {}, [sample]),
        cache.key("tflite", replace(MODEL, content=b"line one\nline 2wo"), {}, [sample]),
        cache.key("tflite", replace(MODEL, signatures=(Signature("main", (), (SPEC,)),)), {}, [sample]),
        cache.key("tflite", MODEL, {"mode": "int8"}, [sample]),
        cache.key("tflite", MODEL, {}, [{"x": np.ones(2, np.float32)}]),
    ]
    assert len(set(keys)) == len(keys)
    assert keys[0] == cache.key("tflite", replace(MODEL), {}, [dict(sample)])


def test_a_model_from_the_cache_finds_the_next_conversion_of_its_route():
    fresh = replace(MODEL, format=Format.ONNX)
    cache.put("a", fresh)
    assert cache.key("iree-compile", cache.get("a"), {}, []) == cache.key("iree-compile", fresh, {}, [])


def test_it_stays_within_its_limit_and_keeps_the_newest(monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE_MIB", "1")
    for name in "abcdef":
        cache.put(name, replace(MODEL, content=bytes(300_000)))
    assert sum(size for _, size, _ in cache.files()) <= 1 << 20
    assert cache.get("f") is not None


def test_a_second_run_converts_nothing_and_clear_spares_other_files(cli, folder, monkeypatch):
    called = []
    original = sandbox.Sandbox.call

    def spy(self, function, *arguments, **options):
        called.append(function)
        return original(self, function, *arguments, **options)

    def conversions(*flags):
        called.clear()
        assert cli("run", "tf/broadcast_add", "-t", "litert", *flags).status == 0
        return called.count(steps.convert)

    monkeypatch.setattr(sandbox.Sandbox, "call", spy)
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


def test_the_weights_of_a_suite_cannot_be_read_from_the_cache(cli, folder, write_suite):
    suite = write_suite("""
        import pathlib, onnx

        @opdiff.onnx_suite()
        def private(case):
            case.input("x", [16])
            return onnx.load(pathlib.Path(__file__).with_name("model.onnx"))
    """)
    onnx.save(private_model(), suite.with_name("model.onnx"))
    assert cli("run", suite, "-t", "iree").status == 0
    entries = [path for path in folder.rglob("*") if path.is_file()]
    assert len(entries) == 2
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
