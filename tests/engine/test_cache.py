from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff.core.model import Format, Model, Signature, TensorSpec
from opdiff.engine import cache, sandbox, steps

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
    path = cache.folder() / "conversions" / "a.entry"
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
