import json
import pickle
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opdiff.core.errors import UsageError
from opdiff.core.model import TensorSpec
from opdiff.formats.tensor_files import SUFFIXES, read_sets

SPECS = [TensorSpec("x", "float32", ("n", 2), "x"), TensorSpec("k", "uint8", (), "k")]
X, K = np.float32([[1, 2], [3, 4.5]]), np.array(7, np.uint8)
WANTS = "the model's inputs are x: float32[n, 2], k: uint8[]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tensors")


def write(path, **tensors):
    (name, value), *_ = tensors.items()
    with path.open("wb") as file:
        match path.suffix.lower():
            case ".npz":
                np.savez(file, **tensors)
            case ".npy":
                np.save(file, value)
            case ".pb":
                file.write(onnx.numpy_helper.from_array(value, name).SerializeToString())
            case _:
                file.write(json.dumps({name: value.tolist() for name, value in tensors.items()}).encode())
    return str(path)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(
    arrays.arrays(
        st.sampled_from(["float16", "float32", "float64", "int64", "uint64", "bool"]),
        arrays.array_shapes(min_dims=0),
    ),
    st.sampled_from(SUFFIXES),
)
def test_every_format_gives_back_what_was_written(folder, value, suffix):
    spec = TensorSpec("x", value.dtype.name, value.shape, "x")
    (read,) = read_sets([write(folder / f"x{suffix}", x=value)], [spec], "input")
    np.testing.assert_array_equal(read["x"], value, strict=True)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(SUFFIXES), st.integers(0, 400), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_read_or_refused_in_words(folder, suffix, at, junk, cut):
    path = folder / f"damaged{suffix}"
    write(path, x=X)
    content = path.read_bytes()
    at %= len(content)
    path.write_bytes(content[:at] + junk + (b"" if cut else content[at + len(junk) :]))
    with suppress(UsageError):
        (read,) = read_sets([str(path)], SPECS[:1], "input")
        assert read["x"].dtype == np.float32 and read["x"].shape[1] == 2


def test_files_as_users_give_them(tmp_path):
    (tmp_path / "set").mkdir()
    write(tmp_path / "set/input_0.pb", other=X), write(tmp_path / "set/input_1.pb", other=K)
    np.savez(tmp_path / "positional.npz", np.asfortranarray(X).astype(">f4"), K)
    (tmp_path / "TWO.JSON").write_bytes(
        b"\xef\xbb\xbf[\r\n" + b",".join([b'{"k": 7.0, "x:0": [[1, 2], [3, 4.5]]}'] * 2) + b"]"
    )
    x, k = write(tmp_path / "x.npy", x=X), write(tmp_path / "k.npy", k=K)
    arguments = [
        f"k={k}",
        f"x={x}",
        x,
        k,
        *(str(tmp_path / name) for name in ("set", "positional.npz", "TWO.JSON")),
    ]
    sets = read_sets(arguments, SPECS, "input")
    assert len(sets) == 6
    for each in sets:
        np.testing.assert_array_equal(each["x"], X, strict=True)
        np.testing.assert_array_equal(each["k"], K, strict=True)


def test_bfloat16_strings_and_stacked_samples(tmp_path):
    specs = [TensorSpec("h", "bfloat16", (1, 2), "h"), TensorSpec("s", "string", (), "s")]
    path = write(tmp_path / "a.npz", h=X.astype(ml_dtypes.bfloat16), s=np.array(["a", "é"]))
    _, second = read_sets([path], specs, "input", stacked=True)
    assert (second["h"].tolist(), second["s"].item()) == ([[3, 4.5]], "é".encode())


@pytest.mark.parametrize(
    ("suffix", "tensors", "problem"),
    [
        (".npz", {"y": X, "k": K}, "unknown name 'y'"),
        (".npz", {"x": X}, "no tensor for 'k'"),
        (".npz", {"x": X.astype(float), "k": K}, "'x' has dtype float64"),
        (".npz", {"x": X[0], "k": K}, "'x' has shape [2]"),
        (".json", {"x": X, "k": np.array(256)}, "'k' holds 256, which is no uint8"),
        (".json", {"x": X, "k": np.array(1.5)}, "'k' holds 1.5"),
        (".json", {"x": np.array([[1e39, 0]]), "k": K}, "'x' holds 1e+39"),
        (".json", {"x": np.array([[1, 2], [3]], object), "k": K}, "rows of different lengths"),
    ],
)
def test_a_misfit_shows_what_the_model_wants(tmp_path, suffix, tensors, problem):
    with pytest.raises(UsageError) as caught:
        read_sets([write(tmp_path / f"a{suffix}", **tensors)], SPECS, "input")
    assert problem in str(caught.value) and str(caught.value).endswith(WANTS)


def test_pickles_are_never_loaded(tmp_path):
    (tmp_path / "bare.npy").write_bytes(pickle.dumps(X))
    objects = np.array([{}], object)
    for path in (
        tmp_path / "bare.npy",
        write(tmp_path / "a.npy", x=objects),
        write(tmp_path / "a.npz", x=objects),
    ):
        with pytest.raises(UsageError, match="pickled"):
            read_sets([str(path)], SPECS, "input")
