"""Exported zips under the rules of LiteRT's C++ test driver, on the real interpreter."""

import random
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from opdiff.compat.litert.options import upstream_tolerance
from opdiff.judge.tolerance import fixed


class Driver:
    """One test. It shares no code with opdiff's own reader."""

    def __init__(self, model, label):
        self.interpreter = Interpreter(
            model_content=model,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        runner = self.interpreter.get_signature_runner("serving_default")
        self.inputs, self.outputs = runner.get_input_details(), runner.get_output_details()
        self.relative, self.absolute = (0.2, 0.1) if "fully_quantize=True" in label else (1e-2, 1e-4)
        self.shapes, self.must_allocate = {}, True

    def reshape(self, pairs):
        for _, name, text in pairs:
            self.interpreter.resize_tensor_input(self.inputs[name]["index"], numbers(text).astype(int))
            self.must_allocate = True

    def invoke(self, pairs):
        if self.must_allocate:
            self.interpreter.allocate_tensors()
            self.interpreter.reset_all_variables()
            self.must_allocate = False
        for name, text in ((name, text) for role, name, text in pairs if role == "input"):
            index = self.inputs[name]["index"]
            room = self.interpreter.get_tensor(index)
            self.interpreter.set_tensor(index, numbers(text).astype(room.dtype).reshape(room.shape))
        self.interpreter.invoke()
        expected = {}
        for role, name, text in pairs:
            if role != "input":
                held = expected if role == "output" else self.shapes
                assert self.outputs[name]["index"] not in held, f"overridden {role} of {name}"
                held[self.outputs[name]["index"]] = name, numbers(text)
        assert expected
        for index, (name, shape) in self.shapes.items():
            assert list(self.interpreter.get_tensor(index).shape) == list(shape), name
        for index, (name, right) in expected.items():
            got, (scale, zero) = (
                self.interpreter.get_tensor(index).ravel(),
                self.outputs[name]["quantization"],
            )
            if scale and got.dtype != "uint8":
                allowed = scale * (4 if got.dtype == "int8" else 4 * 255)
                got = (got.astype(float) - zero) * scale
            else:
                allowed = np.where(abs(right) < self.relative, self.absolute, self.relative * abs(right))
            assert (got.shape, bool((abs(got - right) <= allowed).all())) == (right.shape, True), name


def numbers(text):
    return np.array([float(each) for each in text.split(",") if each])


def driven(path):
    """Runs every test of the zip, and returns their names."""
    archive, names = zipfile.ZipFile(path), []
    for line in archive.read("manifest.txt").decode().split("\n")[:-1]:
        names.append(re.sub(rb"\W", b"_", re.split(r"[/\\]", line)[-1].encode()).decode())
        stem = line.split(" ")[0]
        text = archive.read(f"{stem}_tests.txt").decode()
        model = re.match(r'load_model: "(.*)"', text)[1]
        driver = Driver(archive.read(f"{stem.rpartition('/')[0]}/{model}"), line)
        for kind, block in re.findall(r"(?ms)^(reshape|invoke) \{$(.*?)^\}$", text):
            getattr(driver, kind)(re.findall(r'(\w+) \{\s*key: "(.*)"\s*value: "(.*)"', block))
    assert len(set(names)) == len(names)
    return names


def exported(cli, path, *words):
    outcome = cli("export", *words, "--format", "tflite-zip", "-o", path)
    assert outcome.status == 0, outcome.out + outcome.err
    return path


def rewritten(path, change):
    with zipfile.ZipFile(path) as old:
        files = {name: old.read(name) for name in old.namelist()}
    change(files)
    with zipfile.ZipFile(path.with_name("changed.zip"), "w") as new:
        for name, content in files.items():
            new.writestr(name, content)
    return path.with_name("changed.zip")


def verdicts(cli, *words):
    return [result["verdict"] for result in cli("run", *words).results]


SUITE = """
import tensorflow as tf

@opdiff.module_suite(grid(rows=[(2, 2, 2), (3, 1, 1)]))
def calls(case, rows):
    module = tf.Module()
    signature = [tf.TensorSpec((None, None))]
    module.f = tf.function(lambda x: (x * 2, tf.reduce_sum(x, 0)), input_signature=signature)
    for count in rows:
        case.call("f", case.array((count, 3)))
    return module

@opdiff.module_suite()
def total(case):
    module = tf.Module()
    module.sum = tf.Variable([1.0, 2.0])
    module.add = tf.function(lambda x: module.sum.assign_add(x).value())
    for _ in range(3):
        case.call("add", case.array((2,)))
    return module

@opdiff.tensorflow_suite(grid(form=["x+0", "x*0", "x + 0", "a/x", "b/x"]))
def labels(case, form):
    return case.input("x", (2,)) + len(form)
"""


@pytest.fixture(scope="module")
def plain(cli, write_suite, tmp_path_factory):
    return exported(cli, tmp_path_factory.mktemp("zip") / "plain.zip", write_suite(SUITE))


def test_several_calls_state_and_like_labels(cli, plain):
    assert len(driven(plain)) == 8
    assert verdicts(cli, plain) == ["pass"] * 8
    archive = zipfile.ZipFile(plain)
    (stateful,) = (name for name in archive.namelist() if re.search("total.*_tests", name))
    assert archive.read(stateful).count(b"reshape") == 1


@pytest.fixture(scope="module")
def quantized(write_suite):
    return write_suite("""
        @opdiff.tensorflow_suite(grid(size=[100]))
        def difference(case, size):
            x, y = (case.input(name, (256,), values=opdiff.uniform(-size, size)) for name in "xy")
            return x - y
    """)


@pytest.mark.parametrize("options", ["int8", "int8:io=int8", "int8:io=uint8", "int16x8:io=int16"])
def test_quantized_outputs(cli, quantized, tmp_path, options):
    path = exported(cli, tmp_path / "ops.zip", quantized, "-t", f"litert:{options}")
    assert len(driven(path)) == 1
    for words in ([], ["--tolerance", "upstream"]):
        assert verdicts(cli, path, "-t", "litert:reference", *words) == ["pass"]


@pytest.mark.parametrize(("steps", "verdict"), [(4, "pass"), (5, "mismatch")])
def test_a_replay_allows_a_quantized_output_the_driver_s_steps(cli, quantized, tmp_path, steps, verdict):
    def shift(files):
        (model,), (tests,) = (
            [name for name in files if name.endswith(end)] for end in (".bin", "_tests.txt")
        )
        scale = Driver(files[model], "").outputs["output"]["quantization"][0]
        files[tests] = re.sub(
            r'(output \{\s*key: "output"\s*value: ")(.*)"',
            lambda found: found[1] + ",".join(map(str, numbers(found[2]) + steps * scale)) + '"',
            files[tests].decode(),
        )

    path = rewritten(exported(cli, tmp_path / "ops.zip", quantized, "-t", "litert:int8:io=int8"), shift)
    for words in ([], ["--tolerance", "upstream"]):
        assert verdicts(cli, path, "-t", "litert:reference", *words) == [verdict]


def test_a_zip_with_raw_integers_and_repeated_shapes_still_replays(cli):
    assert verdicts(cli, Path(__file__).parents[1] / "samples" / "tflite-zip-early.zip") == ["pass"] * 2


def test_the_state_of_a_fused_layer_follows_the_reshapes(cli, write_suite, tmp_path):
    suite = write_suite("""
        import tensorflow as tf, tf_keras

        @opdiff.module_suite()
        def fused(case):
            module = tf.Module()
            module.layer = tf_keras.layers.LSTM(3)
            module.layer.build((1, 4, 2))
            module.layer.set_weights([case.array(each.shape) for each in module.layer.get_weights()])
            module.f = tf.function(lambda x: module.layer(x))
            for _ in range(2):
                case.call("f", case.array((1, 4, 2)))
            return module
    """)
    path = exported(cli, tmp_path / "ops.zip", suite)
    assert (len(driven(path)), verdicts(cli, path)) == (1, ["pass"])

    def without_the_second_reshape(files):
        (name,) = (name for name in files if name.endswith("_tests.txt"))
        files[name] = re.sub(rb"(?s)(invoke.*)reshape.*(invoke)", rb"\1\2", files[name])

    assert verdicts(cli, rewritten(path, without_the_second_reshape)) == ["mismatch"]


def test_what_a_right_kernel_could_fail_is_listed_and_not_exported(cli, write_suite, tmp_path):
    suite = write_suite("""
        import tensorflow as tf

        @opdiff.tensorflow_suite()
        def drawn(case):
            return tf.random.uniform((9,)) + case.input("x", (9,))

        @opdiff.tensorflow_suite()
        def out_of_range(case):
            return tf.cast(case.input("x", (2,), values=[1, 1e20]), "int32")

        @opdiff.tensorflow_suite()
        def cancelling(case):
            return tf.reduce_sum(case.input("x", (4,), values=[1e7, 0.3, -1e7, 0.3]))

        @opdiff.module_suite(grid(sizes=[(2, 3)], drawn=[False]), grid(sizes=[(2, 2)], drawn=[True]))
        def with_state(case, sizes, drawn):
            module = tf.Module()
            module.sum = tf.Variable(1.0)
            step = lambda x: tf.reduce_sum(tf.random.uniform(tf.shape(x)) if drawn else x)
            add = lambda x: module.sum.assign_add(step(x)).value()
            module.add = tf.function(add, input_signature=[tf.TensorSpec((None,))])
            for size in sizes:
                case.call("add", case.array((size,)))
            return module

        @opdiff.tensorflow_suite()
        def twice(case):
            y = tf.abs(case.input("x", (2,)))
            return y, y
    """)
    outcome = cli("export", suite, "--format", "tflite-zip", "-o", tmp_path / "ops.zip")
    assert (outcome.status, driven(tmp_path / "ops.zip")) == (1, ["twice_"]), outcome.out
    assert all(why in outcome.out for why in ("random", "unspecified", "may miss", "resets")), outcome.out
    assert verdicts(cli, tmp_path / "ops.zip") == ["pass"]


def test_a_zip_that_lost_any_part_is_never_green(cli, plain, tmp_path):
    path, draw = Path(shutil.copy(plain, tmp_path)), random.Random(0)
    names = [name for name in zipfile.ZipFile(path).namelist() if "/" not in name or "total" in name]
    assert cli("run", rewritten(path, lambda files: None), "-k", "total").status == 0

    def without_the_last(word):
        return lambda content: content[: max(content.rfind(word), 0)]

    cuts = [without_the_last(word) for word in (b"invoke", b"plain/", b"\n")]
    cuts.append(lambda content: content[: draw.randrange(len(content))])
    for name in names:
        changes = [
            lambda files, name=name: files.pop(name),
            lambda files, name=name: files.update({f"{name}~": files.pop(name)}),
            *(lambda files, name=name, cut=cut: files.update({name: cut(files[name])}) for cut in cuts),
        ]
        for number, change in enumerate(changes):
            outcome = cli("run", rewritten(path, change), "-k", "total")
            assert (outcome.status in (1, 2), "Traceback" in outcome.err) == (True, False), (name, number)
            assert "internal" not in outcome.verdicts().values(), (name, number)


@pytest.mark.parametrize(
    ("parameters", "right", "allowed"),
    [
        ({}, [0, 0.009, 0.01, -50], [1e-4, 1e-4, 1e-4, 0.5]),
        ({"fully_quantize": True}, [0, -0.19, 0.25, 50], [0.1, 0.1, 0.05, 10]),
    ],
)
def test_the_upstream_tolerance_is_one_threshold_or_the_other(parameters, right, allowed):
    expected = fixed({"y": np.float32(right)}, upstream_tolerance(parameters), "upstream")
    np.testing.assert_allclose(expected["y"].allowed, allowed, rtol=1e-6)
