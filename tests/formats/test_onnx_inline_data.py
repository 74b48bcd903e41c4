import contextlib

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

from opdiff.formats.onnx.inline_data import LEAST_BYTES, without_large_data


def random_model(rng):
    sizes = rng.choice([0, 1, 127, 128, LEAST_BYTES - 1, LEAST_BYTES, 3 * LEAST_BYTES], rng.integers(6))
    weights = [
        onnx.numpy_helper.from_array(rng.integers(256, size=size, dtype=np.uint8), f"w{at}")
        for at, size in enumerate(sizes)
    ]
    node = onnx.helper.make_node("LeakyRelu", ["x"], ["y"], alpha=rng.random())
    graph = onnx.helper.make_graph(
        [node], "g", [], [], weights, doc_string="d" * rng.choice([0, LEAST_BYTES])
    )
    return onnx.helper.make_model(graph)


@pytest.mark.parametrize("seed", range(20))
def test_the_outline_and_its_places_make_the_whole_model(tmp_path, seed):
    model = random_model(np.random.default_rng(seed))
    (tmp_path / "model.onnx").write_bytes(whole := model.SerializeToString())
    content, places = without_large_data(tmp_path / "model.onnx")
    outline = onnx.ModelProto.FromString(content)
    assert all(len(each.raw_data) < LEAST_BYTES for each in outline.graph.initializer)
    for at, (offset, length) in places.items():
        outline.graph.initializer[at].raw_data = whole[offset : offset + length]
    assert outline == model


@pytest.mark.parametrize("seed", range(20))
def test_a_file_that_is_cut_short_has_no_place_beyond_its_end(tmp_path, seed):
    rng = np.random.default_rng(seed)
    whole = random_model(rng).SerializeToString()
    (tmp_path / "model.onnx").write_bytes(cut := whole[: rng.integers(1, len(whole))])
    try:
        onnx.ModelProto.FromString(cut)
        outcome = contextlib.nullcontext()
    except DecodeError:
        outcome = pytest.raises((ValueError, IndexError))
    with outcome:
        assert all(sum(each) <= len(cut) for each in without_large_data(tmp_path / "model.onnx")[1].values())
