import numpy as np
import pytest

import opdiff
from opdiff.formats.tensorflow import saved_model
from opdiff.formats.tflite import tflite_model
from opdiff.frameworks import lazy

keras = lazy("keras")
tf = lazy("tensorflow")

IMAGES = np.random.default_rng(0).uniform(-1, 1, (8, 12, 12, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def network():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(8, 3, activation="relu", name=f"conv{at}") for at in range(3)]
    return keras.Sequential(
        [keras.Input((12, 12, 3)), *layers, keras.layers.Flatten(), keras.layers.Dense(10)]
    )


@pytest.fixture(scope="module")
def files(network, tmp_path_factory):
    """The network, its int8 conversion, and two copies of that with a scale of the second layer 5 % off."""
    folder = tmp_path_factory.mktemp("network")
    network.save(folder / "network.keras")
    np.save(folder / "images.npy", IMAGES)
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in IMAGES)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    (folder / "int8.tflite").write_bytes(converter.convert())
    for side in ("output", "weights"):
        model = tflite_model.parse(tflite_model.read(folder / "int8.tflite"))
        operator, tensors = model.subgraphs[0].operators[1], model.subgraphs[0].tensors
        for index in operator.outputs if side == "output" else operator.inputs[1:]:
            tensors[index].quantization.scale = tensors[index].quantization.scale * np.float32(1.05)
        (folder / f"{side}.tflite").write_bytes(tflite_model.serialize(model))
    return folder


def test_a_quantized_target_gets_its_cost_and_its_kernels_apart(cli, files):
    words = ["check", files / "network.keras", "--calibration", files / "images.npy", "--min-sqnr", "55"]
    outcome = cli(*words, "-t", "litert:int8,litert:float16")
    int8, float16 = outcome.results
    assert (int8["verdict"], int8["rule"], int8["culprits"]) == ("mismatch", "--min-sqnr", [])
    assert float16["verdict"] == "pass"
    (cost,) = int8["quantization"]
    assert 20 < cost["sqnr"] < 55 and 0.99 < cost["cosine"] < 1 and cost["top1"] > 0.5
    convolutions = [layer for layer in int8["layers"] if layer["op"] == "CONV_2D"]
    assert [layer["steps"] <= 1 and layer["sqnr"] > 20 for layer in convolutions] == [True] * 3
    assert "against float: SQNR" in outcome.out


@pytest.mark.parametrize(
    ("model", "against", "wrong"),
    [("network.keras", "int8", False), ("network.keras", "weights", True), ("int8.tflite", "output", True)],
)
def test_a_scale_five_percent_off_is_named(files, model, against, wrong):
    (result,) = opdiff.check(files / model, against=files / f"{against}.tflite", targets="litert")
    assert result.verdict == ("mismatch" if wrong else "pass")
    assert ["conv1" in culprit.nodes[0] for culprit in result.culprits] == [True] * wrong


def test_keras_models_and_functions_from_python(network):
    assert opdiff.check(network, targets="litert", inputs=IMAGES[:2])[0].verdict == "pass"
    right = tf.function(lambda x: tf.tanh(tf.multiply(x, 2.0, name="scale")), autograph=False)
    wrong = tf.function(lambda x: tf.tanh(tf.multiply(x, 2.1, name="scale")), autograph=False)
    (result,) = opdiff.check(right, against=wrong, targets="tensorflow", inputs={"x": IMAGES[0]})
    assert [culprit.nodes for culprit in result.culprits] == [("scale",)]


def test_a_keras_file_is_checked_once_without_any_flag(cli, files):
    outcome = cli("check", files / "network.keras", "-t", "litert,onnxruntime,openvino")
    assert [result["verdict"] for result in outcome.results] == ["pass"] * 3
    assert opdiff.check(files / "network.keras", targets="litert", entry="serve")[0].verdict == "pass"


def test_only_the_twin_of_the_default_signature_is_left_out(network, tmp_path):
    archive, images = keras.export.ExportArchive(), [tf.TensorSpec((None, 12, 12, 3))]
    archive.track(network)
    archive.add_endpoint("serve", network.call, images)
    archive.add_endpoint("doubled", lambda x: 2 * network(x), images)
    archive.write_out(str(tmp_path / "keras"), verbose=False)
    module = tf.Module()
    module.serve, module.other = (tf.function(each, images, autograph=False) for each in (plus_one, plus_two))
    tf.saved_model.save(module, tmp_path / "module", {"serve": module.serve, "serving_default": module.other})
    for name, entries in (("keras", ["main", "doubled"]), ("module", ["main", "serve"])):
        kept = saved_model.distinct_signatures(saved_model.read(tmp_path / name))
        assert [each.name for each in kept] == entries
        assert opdiff.check(tmp_path / name, targets="litert")[0].verdict == "pass"


def plus_one(x):
    return x + 1


def plus_two(x):
    return x + 2


def test_a_keras_file_with_code_is_refused(cli, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / "code.keras")
    outcome = cli("check", tmp_path / "code.keras", "-t", "litert")
    assert outcome.status == 2 and "holds Python code" in outcome.err


def test_a_quantized_softmax_over_many_classes_gets_a_budget(tmp_path):
    logits = np.random.default_rng(0).normal(0, 0.5, (4, 1, 4000)).astype(np.float32)
    softmax = tf.function(lambda x: tf.nn.softmax(x + 1), [tf.TensorSpec((1, 4000))], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([softmax.get_concrete_function()], softmax)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([each] for each in logits)
    (tmp_path / "wide.tflite").write_bytes(converter.convert())
    # The reference kernel aborts on such a flat row, so the right answer is given.
    flat, zeros = np.zeros((1, 4000), np.float32), np.zeros((1, 4000), np.float32)
    (result,) = opdiff.check(tmp_path / "wide.tflite", targets="litert", inputs=flat, expected=zeros)
    assert result.verdict == "pass"


def test_inputs_beyond_the_calibrated_range_accuse_no_operator(files):
    against = files / "int8.tflite"
    (result,) = opdiff.check(
        files / "network.keras", against=against, targets="litert", inputs=3 * IMAGES[:1]
    )
    assert [culprit.ops for culprit in result.culprits] == [("input",)]
    assert result.rule == "lost answer" and "outside the calibrated range" in result.message


def test_a_plain_function_is_traced_and_its_reproducer_keeps_the_optimizer_on(tmp_path):
    def scaled_maximum(x):
        return tf.maximum(x, tf.constant(2.0) * x)

    inputs = np.float32([-2, -1, 1, 2])
    opdiff.assert_same(scaled_maximum, inputs, targets="litert")
    (result,) = opdiff.check(
        scaled_maximum, inputs=inputs, targets="tensorflow:grappler", reproducer=tmp_path
    )
    # Grappler takes it for a leaky ReLU only on processors that oneDNN serves.
    assert result.ok or "was run, and reproduces" in result.notes[-1]


@pytest.mark.parametrize("source", ["constants", "file", "keras"])
def test_a_lookup_table_reaches_onnx(cli, tmp_path, source):
    words, module = ["ash", "elm", "oak"], tf.Module()
    (tmp_path / "words.txt").write_text("\n".join(words))
    if source == "keras":
        module.layer = lookup = keras.layers.StringLookup(vocabulary=words)
        module.table = lookup.lookup_table
    else:
        rows = tf.lookup.KeyValueTensorInitializer(words, np.int64([2, 1, 3]))
        lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
        module.table = tf.lookup.StaticHashTable(rows if source == "constants" else lines, -1)
        lookup = module.table.lookup
    find = tf.function(lambda word: {"row": lookup(word)}).get_concrete_function(
        tf.TensorSpec([None], tf.string)
    )
    tf.saved_model.save(module, str(tmp_path / "model"), find)
    np.save(tmp_path / "word.npy", np.array(["oak", "fir", "elm"]))
    (result,) = cli(
        "check", tmp_path / "model", "--inputs", tmp_path / "word.npy", "-t", "onnxruntime"
    ).results
    assert result["verdict"] == "pass", result["message"]
