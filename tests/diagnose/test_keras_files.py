"""Keras files of each generation, which run as `predict` runs them."""

import numpy as np
import pytest

import opdiff
from opdiff.frameworks import lazy

IMAGES = np.random.default_rng(0).uniform(-1, 1, (2, 8, 8, 3)).astype(np.float32)
FILES = [("keras", "net.h5"), ("tf_keras", "net.h5"), ("tf_keras", "net.keras"), ("keras", "net.keras")]


def network(package, activation="tanh"):
    keras = lazy(package)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    augmenting = [layers.RandomFlip(), layers.RandomRotation(0.3), layers.Dropout(0.5)]
    weights = keras.initializers.RandomNormal(stddev=0.3, seed=1)
    computing = [layers.Conv2D(4, 3, kernel_initializer=weights), layers.Activation(activation)]
    return keras.Sequential([keras.Input((8, 8, 3)), *augmenting, *computing])


@pytest.mark.parametrize(("package", "name"), FILES)
def test_the_reference_gives_what_predict_does(tmp_path, package, name):
    (model := network(package)).save(tmp_path / name)
    before, predicted = (tmp_path / name).read_bytes(), model.predict(IMAGES, verbose=0)
    (result,) = opdiff.check(tmp_path / name, inputs=IMAGES, expected=predicted, targets="litert")
    assert result.verdict == "pass", result.message
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(("package", "name"), FILES[:3])
def test_a_wrong_copy_gets_a_culprit_and_a_reproducer(tmp_path, package, name):
    network(package).save(tmp_path / name)
    converter = lazy("tensorflow").lite.TFLiteConverter.from_keras_model(network(package, "softsign"))
    (tmp_path / "wrong.tflite").write_bytes(converter.convert())
    options = {"against": tmp_path / "wrong.tflite", "reproducer": tmp_path / "bugs"}
    (result,) = opdiff.check(tmp_path / name, targets="litert", **options)
    (culprit,) = result.culprits
    # The converter folds the bias into the convolution, so the group may start there.
    assert culprit.ops[-1] == "Tanh" and "Conv2D" not in culprit.ops
    assert any("reproduces the fault" in note for note in result.notes)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_an_h5_file_with_code_is_refused(cli, tmp_path, package):
    keras = lazy(package)
    keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x * 2)]).save(tmp_path / "code.h5")
    outcome = cli("check", tmp_path / "code.h5", "-t", "litert")
    assert outcome.status == 2 and "holds Python code" in outcome.err
