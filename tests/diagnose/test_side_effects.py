"""No model gets to touch the user's files, and no entry point is dropped without a word."""

import hashlib
import json
import zipfile

import numpy as np
import onnx
import pytest
import tensorflow as tf

import opdiff
from opdiff.engine.side_effects import side_effects
from opdiff.formats.tensorflow import graphdef
from opdiff.formats.tflite import tflite_model

VECTOR, TEXT = tf.TensorSpec([3], name="x"), tf.TensorSpec([], tf.string, "path")


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def traced(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def after(effect):
    def function(x):
        with tf.control_dependencies([each for each in [effect()] if each is not None]):
            return x + 1

    return function


@pytest.fixture(scope="module")
def trainable(tmp_path_factory):
    """As in LiteRT's guide to training on a device, but under names that give nothing away."""
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0, 3.0])

    @tf.function
    def write(path):
        tf.raw_ops.Save(filename=path, tensor_names=["w"], data=[module.w.read_value()])
        return path

    def read(path):
        return module.w.assign(tf.raw_ops.Restore(file_pattern=path, tensor_name="w", dt=tf.float32))

    signatures = {
        "export": traced(lambda path: write(path), TEXT),
        "fetch": traced(read, TEXT),
        "infer": traced(lambda x: x * module.w, VECTOR),
        "save": traced(lambda x: x - module.w, VECTOR),
    }
    folder = tmp_path_factory.mktemp("trainable")
    tf.saved_model.save(module, folder, signatures=signatures)
    return folder


def converted(folder, keys, path):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=keys)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    path.write_bytes(converter.convert())
    return path


def test_entry_points_that_touch_files_are_left_out_and_named(trainable, work):
    for result in opdiff.check(trainable, targets="tensorflow,onnxruntime"):
        assert (result.verdict, set(result.ops)) == ("pass", {"Mul", "Sub"})
        assert [note for note in result.notes if "left out" in note] == [
            "left out: the entry point 'export' is not called, since Save writes files",
            "left out: the entry point 'fetch' is not called, since Restore reads files",
        ]
    assert not list(work.iterdir())
    (given,) = opdiff.check(trainable, targets="tensorflow", inputs={"x": np.ones(3, np.float32)})
    assert given.verdict == "pass"


def test_naming_one_is_bad_usage(cli, trainable, work):
    outcome = cli("check", trainable, "--entry", "export", "-t", "tensorflow")
    assert (outcome.status, len(outcome.err.splitlines())) == (2, 1)
    assert "Save writes files" in outcome.err and not list(work.iterdir())


def test_flex_operators_count(trainable, tmp_path):
    path = converted(trainable, ["export", "infer"], tmp_path / "m.tflite")
    assert side_effects(tflite_model.read(path)) == {"export": "Save writes files"}
    (result,) = opdiff.check(path, targets="litert")
    assert result.verdict == "pass" and "'export' is not called" in result.notes[0]


def test_against_must_have_every_entry_point_that_is_checked(trainable, tmp_path):
    path = converted(trainable, ["export", "infer"], tmp_path / "m.tflite")
    (result,) = opdiff.check(trainable, against=path, targets="litert")
    assert result.verdict == "mismatch" and "lacks the entry point 'save'" in result.message
    assert opdiff.check(trainable, against=path, targets="litert", entry="infer")[0].verdict == "pass"


@pytest.mark.parametrize(
    ("effect", "op"),
    [
        (lambda: tf.io.write_file("notes", "gone"), "WriteFile"),
        (
            lambda: tf.cond(tf.random.uniform([]) < 2, lambda: tf.io.write_file("notes", ""), tf.no_op),
            "WriteFile",
        ),
        (lambda: tf.print("more", output_stream="file://notes"), "PrintV2"),
        (lambda: tf.io.read_file("notes"), "ReadFile"),
        (lambda: tf.py_function(lambda: 1, [], tf.int32), "EagerPyFunc"),
        (lambda: tf.data.Dataset.range(2).cache("notes").reduce(np.int64(0), tf.add), "CacheDataset"),
    ],
)
def test_a_path_may_be_a_constant(work, effect, op):
    (work / "notes").write_text("mine")
    with pytest.raises(opdiff.UsageError, match=op):
        opdiff.check(traced(after(effect), VECTOR), targets="tensorflow")
    assert {path.name: path.read_text() for path in work.iterdir()} == {"notes": "mine"}


@pytest.mark.parametrize(
    "effect",
    [lambda: tf.print("hello"), lambda: tf.data.Dataset.range(2).cache().reduce(np.int64(0), tf.add)],
)
def test_the_same_operators_without_a_path_are_harmless(effect):
    assert side_effects(graphdef.from_function(traced(after(effect), VECTOR))) == {}


def test_an_initializer_that_writes_keeps_the_model_from_loading(tmp_path, work):
    class Resource(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])

        def _initialize(self):
            tf.io.write_file("notes", "gone")

    module = tf.Module()
    module.resource = Resource()
    tf.saved_model.save(module, tmp_path / "new", signatures=traced(lambda x: x + 1, VECTOR))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [3])
        signature = tf.compat.v1.saved_model.predict_signature_def({"x": x}, {"y": x + 1})
        builder = tf.compat.v1.saved_model.Builder(str(tmp_path / "old"))
        writing = tf.io.write_file("notes", "gone")
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=writing
        )
        builder.save()
    for name in ("new", "old"):
        with pytest.raises(opdiff.UsageError, match="not loaded, since WriteFile"):
            opdiff.check(tmp_path / name, targets="tensorflow")
    assert not list(work.iterdir())


def test_a_model_may_read_its_own_assets_and_checkpoint(tmp_path):
    (tmp_path / "words").write_text("a\nb\n")
    module, index = tf.Module(), tf.lookup.TextFileIndex
    module.asset, module.w = tf.saved_model.Asset(str(tmp_path / "words")), tf.Variable(2)
    words = tf.lookup.TextFileInitializer(
        module.asset, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    module.table = tf.lookup.StaticHashTable(words, -1)

    def serve(path):
        return module.table.lookup(path), tf.strings.length(tf.io.read_file(module.asset)) * module.w

    tf.saved_model.save(module, tmp_path / "new", signatures=traced(serve, TEXT))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        path = tf.compat.v1.placeholder(tf.string, [])
        words = tf.lookup.TextFileInitializer(
            str(tmp_path / "words"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        found = tf.lookup.StaticHashTable(words, -1).lookup(path) + tf.Variable(np.int64(2))
        session.run(tf.compat.v1.global_variables_initializer())
        outputs, tables = {"found": found}, tf.compat.v1.tables_initializer()
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "old"), {"path": path}, outputs, tables)
    for name in ("new", "old"):
        (result,) = opdiff.check(
            tmp_path / name, targets="tensorflow", inputs={"path": np.array(b"b", object)}
        )
        assert result.verdict == "pass"
        assert all(note.startswith("budget:") for note in result.notes)


def test_a_bundle_s_graph_is_searched_whatever_its_manifest_says(cli, write_suite, tmp_path, work):
    suite = write_suite("""
        @opdiff.tensorflow_suite(grid(size=[3]))
        def plain(case, size):
            return case.input("x", [size]) + 1
    """)
    assert cli("export", suite, "-t", "tensorflow", "-o", tmp_path / "a.zip").status == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["manifest.json"])
    (case,) = manifest["cases"]
    name = f"{case['folder']}/{case['model']['file']}"
    graph = tf.compat.v1.GraphDef.FromString(files[name])
    with tf.Graph().as_default() as extra:
        tf.io.write_file("notes", "gone", name="writing")
    graph.node[-1].input.append("^writing")
    graph.node.extend(extra.as_graph_def().node)
    files[name] = graph.SerializeToString()
    case["sha256"][case["model"]["file"]] = hashlib.sha256(files[name]).hexdigest()
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for each, content in {**files, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(each, content)
    (result,) = cli("run", tmp_path / "b.zip").results
    assert result["verdict"] == "unsupported" and "WriteFile writes files" in result["message"]
    assert not list(work.iterdir())


def test_a_model_in_memory_reads_no_external_data(onnx_from, work):
    (work / "notes").write_bytes(bytes(12))
    model = onnx_from("g (float[3] x) => (float[3] y) { y = Add(x, w) }", w=np.ones(3, np.float32))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "notes")
    model.graph.initializer[0].ClearField("raw_data")
    with pytest.raises(opdiff.UsageError, match="working folder"):
        opdiff.check(model, targets="onnxruntime")
