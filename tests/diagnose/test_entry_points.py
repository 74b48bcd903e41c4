"""Models with several signatures, of which one is missing, needs Flex or keeps state."""

import pytest

import opdiff
from opdiff.frameworks import lazy

tf = lazy("tensorflow")


def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec((4, 4), name="x")], autograph=False)


def save(folder, module=None, **functions):
    """As a SavedModel in the folder, and as a .tflite file beside it."""
    module = module or tf.Module()
    module.functions = {name: traced(function) for name, function in functions.items()}
    tf.saved_model.save(module, str(folder), dict(module.functions))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=list(functions))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    folder.with_suffix(".tflite").write_bytes(converter.convert())
    return folder, folder.with_suffix(".tflite")


@pytest.fixture(scope="module")
def flex(tmp_path_factory):
    return save(tmp_path_factory.mktemp("flex") / "right", plain=tf.tanh, exotic=tf.linalg.det)


def test_a_file_s_flex_signature_is_left_out_with_a_note(flex):
    (result,) = opdiff.check(flex[1], targets="litert")
    assert result.verdict == "pass"
    assert any("'exotic' is not called" in note and "MatrixDeterminant" in note for note in result.notes)


@pytest.mark.parametrize("converted", [False, True])
def test_a_refusal_of_one_gives_the_verdict_on_the_others(flex, converted):
    against = flex[1] if converted else None
    (result,) = opdiff.check(flex[0], against=against, targets="litert")
    assert result.verdict == "unsupported" and "'exotic'" in result.message
    assert "the verdict on 'plain' alone is pass" in result.notes
    assert opdiff.check(flex[0], against=against, targets="litert", entry="plain")[0].verdict == "pass"


def test_a_fault_beside_a_flex_signature_is_found(flex, tmp_path):
    _, wrong = save(tmp_path / "wrong", plain=tf.sigmoid, exotic=tf.linalg.det)
    (result,) = opdiff.check(flex[0], against=wrong, targets="litert", reproducer=tmp_path / "bugs")
    assert result.verdict == "mismatch" and "Tanh" in result.culprits[0].ops
    assert any("reproduces the fault" in note for note in result.notes)


def test_a_signature_that_the_converted_file_lacks_is_a_finding(tmp_path):
    model, _ = save(tmp_path / "both", first=tf.tanh, second=tf.exp)
    _, one = save(tmp_path / "one", first=tf.tanh)
    (result,) = opdiff.check(model, against=one, targets="litert")
    assert result.verdict == "mismatch" and "'second'" in result.message


def counter(folder, keeps):
    module = tf.Module()
    module.total = tf.Variable(tf.zeros((4, 4)))
    return save(
        folder,
        module,
        add=lambda x: module.total.assign(module.total * keeps + x) * 0 + x,
        read=lambda x: module.total + x,
    )


@pytest.mark.parametrize(("keeps", "verdict"), [(1.0, "pass"), (0.0, "mismatch")])
def test_state_is_followed_across_calls_and_signatures(tmp_path, keeps, verdict):
    model, against = counter(tmp_path / "model", 1.0)[0], counter(tmp_path / "copy", keeps)[1]
    assert opdiff.check(model, against=against, targets="litert")[0].verdict == verdict
