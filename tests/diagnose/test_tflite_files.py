"""TFLite files that keep part of the model outside the first subgraph's own buffers."""

import copy

import numpy as np
import pytest

import opdiff
from opdiff.converters.tosa import Tosa
from opdiff.formats.tflite import tflite_model
from opdiff.formats.tflite.tflite_model import schema
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

BLOCK = 32
# Each block has a size of its own, so that another block's scale is plainly wrong.
WEIGHTS = np.float32(np.random.default_rng(0).uniform(-1, 1, (16, 2, BLOCK)) * [[1], [0.3]]).reshape(16, -1)


def layer(x):
    return {"y": tf.tanh(tf.matmul(x, WEIGHTS / 4, transpose_b=True) + np.linspace(0.1, 0.2, 16, dtype="f"))}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer")
    function = tf.function(layer).get_concrete_function(tf.TensorSpec([4, 2 * BLOCK], name="x"))
    tf.saved_model.save(tf.Module(), str(folder), function)
    return folder


def converted(source, **settings):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
    vars(converter).update(settings)
    return converter.convert()


@pytest.fixture
def parsed(source):
    return tflite_model.parse(tflite_model.from_bytes(converted(source)))


@pytest.fixture
def written(tmp_path):
    def write(model, name="model.tflite"):
        (tmp_path / name).write_bytes(model if isinstance(model, bytes) else tflite_model.serialize(model))
        return tmp_path / name

    return write


def verdicts(outcome):
    return [(result["verdict"], result["message"]) for result in outcome.results]


def weights_of(parsed):
    graph = parsed.subgraphs[0]
    return graph.tensors[graph.operators[0].inputs[1]]


def test_buffers_after_the_flatbuffer_survive_every_rewriting(cli, source, written):
    path = written(converted(source, _experimental_use_buffer_offset=True))
    assert any(each.offset > 1 for each in schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0).buffers)
    assert verdicts(cli("check", path, "-t", "litert,iree", "--per-op")) == [("pass", "")] * 2


def test_they_are_read_for_a_quantized_model_s_budget(cli, source, written):
    samples = np.random.default_rng(0).uniform(-1, 1, (8, 1, 4, 2 * BLOCK)).astype(np.float32)
    settings = {"optimizations": [tf.lite.Optimize.DEFAULT], "_experimental_use_buffer_offset": True}
    path = written(converted(source, representative_dataset=lambda: map(list, samples), **settings))
    (result,) = cli("check", source, "--against", path, "-t", "litert").results
    assert (result["verdict"], result["rule"]) == ("pass", "budget (quantized)")


def with_external_weights(parsed, name):
    tensor = weights_of(parsed)
    data = bytes(parsed.buffers[tensor.buffer].data)
    parsed.buffers[tensor.buffer].data, tensor.buffer, tensor.externalBuffer = None, 0, 0x80000001
    parsed.externalBufferGroups = [schema.ExternalBufferGroupT(name)]
    parsed.externalBuffers = [schema.ExternalBufferT(0x80000001, 0, 64, len(data), "unpacked")]
    return bytes(64) + data


@pytest.mark.parametrize(("sign", "verdict"), [(1, "pass"), (-1, "mismatch")])
def test_external_buffers_are_read(cli, source, parsed, written, sign, verdict):
    written(
        (np.frombuffer(with_external_weights(parsed, "weights.bin"), "f") * sign).tobytes(), "weights.bin"
    )
    (result,) = cli("check", source, "--against", written(parsed), "-t", "litert").results
    assert result["verdict"] == verdict
    assert any("external buffers" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("name", "kept", "cause"),
    [
        ("absent.bin", None, "is missing"),
        ("../weights.bin", None, "outside"),
        ("weights.bin", 100, "cut short"),
    ],
)
def test_external_buffers_that_cannot_be_read_are_bad_input(
    cli, parsed, written, tmp_path, name, kept, cause
):
    (tmp_path / "model").mkdir()
    data = with_external_weights(parsed, name)[:kept]
    written(data, "weights.bin"), written(data, "model/weights.bin")
    outcome = cli("check", written(parsed, "model/model.tflite"), "-t", "litert")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert cause in outcome.err


def as_composite(parsed):
    """All of the first subgraph becomes the decomposition of its one operator."""
    outer = parsed.subgraphs[0]
    parsed.subgraphs.append(copy.deepcopy(outer))
    parsed.subgraphs[1].name = "decomposition"
    number = schema.BuiltinOperator.STABLEHLO_COMPOSITE
    parsed.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=127, builtinCode=number))
    operator = schema.OperatorT(len(parsed.operatorCodes) - 1, outer.inputs, outer.outputs)
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = schema.StableHLOCompositeOptionsT("acme.layer", 1, [0, 0, 1, 0, 0, 36, 1])
    outer.operators = [operator]
    return parsed


def test_a_composite_is_run_and_cut_out_with_its_subgraph(cli, parsed, written):
    path = written(as_composite(parsed))
    (result,) = cli("check", path, "-t", "litert", "--per-op").results
    assert result["verdict"] == "pass"
    assert [(each["op"], each["verdict"]) for each in result["layers"]] == [("STABLEHLO_COMPOSITE", "pass")]
    for_iree = Tosa().prepared(tflite_model.read(path), opdiff.Target("iree"))
    assert len(tflite_model.parse(for_iree).subgraphs) == 2


def test_quantized_operators_in_a_composite_count(cli, source, written):
    content = converted(source, optimizations=[tf.lite.Optimize.DEFAULT])
    path = written(as_composite(tflite_model.parse(tflite_model.from_bytes(content))))
    (result,) = cli("check", source, "--against", path, "-t", "litert").results
    assert (result["verdict"], result["rule"]) == ("pass", "budget (quantized, coarse)")
    assert verdicts(cli("check", path, "-t", "litert,litert:no-delegate")) == [("pass", "")] * 2


def in_blocks(parsed, order=slice(None)):
    """Four bits for each weight, and a float16 scale for each block in a tensor of its own."""
    graph, tensor = parsed.subgraphs[0], weights_of(parsed)
    blocks = parsed.buffers[tensor.buffer].data.view(np.float32).reshape(16, -1, BLOCK)
    # Powers of two, since XNNPACK keeps the scales in bfloat16.
    scales = np.float16(2 ** np.ceil(np.log2(np.abs(blocks).max(-1) / 7)))
    levels = np.rint(blocks / scales[..., None]).astype(np.int8).view(np.uint8).ravel()
    parsed.buffers[tensor.buffer].data = levels[::2] & 15 | levels[1::2] << 4
    parsed.buffers.append(schema.BufferT(data=scales[:, order].copy().ravel().view(np.uint8)))
    graph.tensors.append(
        schema.TensorT(scales.shape, schema.TensorType.FLOAT16, len(parsed.buffers) - 1, "s")
    )
    tensor.type, tensor.quantization = schema.TensorType.INT4, schema.QuantizationParametersT()
    tensor.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    tensor.quantization.details = schema.BlockwiseQuantizationT(len(graph.tensors) - 1, -1, BLOCK)
    return parsed


def test_blockwise_weights_keep_their_scales_when_they_are_cut_out(cli, parsed, written):
    (result,) = cli("check", written(in_blocks(parsed)), "-t", "litert").results
    assert result["verdict"] == "pass", result["message"]
    assert [layer["verdict"] for layer in result["layers"]] == ["pass"] * 2


@pytest.mark.parametrize(("order", "verdict"), [(slice(None), "pass"), (slice(None, None, -1), "mismatch")])
def test_blockwise_weights_get_the_budget_of_their_scales(cli, source, parsed, written, order, verdict):
    (result,) = cli("check", source, "--against", written(in_blocks(parsed, order)), "-t", "litert").results
    assert (result["verdict"], result["rule"]) == (verdict, "budget (quantized)")
