"""A reproducer's script does what opdiff did, on every route and with every option."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from small_models import onnx_text

import opdiff
from opdiff.core.case import Call, Program
from opdiff.core.expectation import Answer, AnyOrder, Expectation
from opdiff.core.model_format import as_written
from opdiff.core.result import Verdict
from opdiff.diagnose.reproducer import SCRIPT, run_script, write_files
from opdiff.diagnose.script import script_for
from opdiff.engine import registry, steps
from opdiff.engine.target_text import parse_target
from opdiff.formats.onnx import onnx_model
from opdiff.formats.tensorflow import graphdef, saved_model
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(-1, 1, (64, 32)).astype(np.float32)
# Neither side is in alphabetical order, and each has two tensors that a wrong order would swap.
INPUTS = {name: RANDOM.uniform(-1, 1, (2, 64)).astype(np.float32) for name in "yx"}
SAMPLES = tuple({name: value * scale for name, value in INPUTS.items()} for scale in (1, 3))
RUNNER = Path(__file__).parents[2] / "examples/command/run_onnx.py"


def traced(function, **shapes):
    specs = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    return graphdef.from_function(tf.function(function, autograph=False).get_concrete_function(*specs))


def converted(model, target, samples=SAMPLES):
    for name in registry.route(model.format, target).converters:
        converter = registry.converter(name)
        model = converter.convert(model, converter.settings(target), samples)
    return model


@pytest.fixture(scope="module")
def models(onnx_from):
    graph = traced(lambda y, x: ((x - y) @ WEIGHTS, (x + x + y) @ WEIGHTS), y=(2, 64), x=(2, 64))
    module, weights = tf.Module(), tf.Variable(WEIGHTS)
    module.other = tf.function(lambda y, x: {"q": (x - y) @ weights, "p": (x + y) @ weights})
    module.second = tf.function(lambda y, x: x * y)
    saved, _ = saved_model.from_module(module, [(name, (), INPUTS) for name in ("second", "other")])
    text = """g (float[2, 64] y, float[2, 64] x) => (float[2, 32] q, float[2, 64] p)
        { d = Sub(x, y) q = MatMul(d, w) p = Add(x, d) }"""
    two_entries = converted(saved, parse_target("litert"))
    return {
        "onnx": onnx_model.from_proto(onnx_from(text, w=WEIGHTS)),
        "old onnx": onnx_model.from_proto(onnx_from(text, opset=13, w=WEIGHTS)),
        "graphdef": graph,
        "savedmodel": saved_model.with_only(saved, saved.signatures[1:]),
        "tflite": converted(graph, parse_target("litert")),
        "tflite with int8 io": converted(graph, parse_target("litert:int8:io=int8")),
        **{
            f"tflite {each.name}": type(two_entries)("tflite", two_entries.content, (each,), two_entries.ops)
            for each in two_entries.signatures
        },
        "dynamic": traced(lambda y, x: x - y, y=(None, None), x=(None, None)),
        "needs xla": traced(lambda y, x: tf.raw_ops.Snapshot(input=x - y), y=(2, 64), x=(2, 64)),
    }


def write(folder, model, text, inputs=INPUTS, allowed=1e-5, answers_of=None):
    """A reproducer whose right outputs are those that opdiff gets on the target."""
    target, calls = parse_target(text), (Call(inputs, model.signature().name),)
    own = parse_target(answers_of or text)
    (outputs,), _ = steps.execute(converted(model, own), own, calls)
    expected = {
        name: Expectation(value, None if allowed is None else np.full(value.shape, allowed), "")
        for name, value in outputs.items()
    }
    write_files(Program(model, calls, calibration=SAMPLES), model, expected, folder, target)
    return (folder / SCRIPT).read_text()


@pytest.fixture
def run_here(tmp_path, monkeypatch):
    """Runs the script in this process, which has imported the frameworks already. Returns why it exits."""
    monkeypatch.setattr(sys, "argv", [SCRIPT])
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run():
        try:
            runpy.run_path(str(tmp_path / SCRIPT))
        except SystemExit as leaving:
            return leaving.code

    yield run
    if "tensorflow" in sys.modules:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def alter(folder):
    *right, (name, value) = np.load(folder / "expected.npz").items()
    np.savez(folder / "expected.npz", **dict(right), **{name: value + 1})
    return name


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *(("onnx", each) for each in ("onnxruntime", "onnx-reference", "openvino", "openvino:bf16")),
        ("onnx", f"command:{sys.executable} {RUNNER}"),
        ("old onnx", "iree:vmvx"),
        *(("graphdef", each) for each in ("tensorflow:xla", "onnxruntime:opset=15", "openvino", "iree")),
        *(("graphdef", f"litert:{each}") for each in ("float16", "dynamic-range", "int8", "int16x8")),
        ("graphdef", "litert:int8:io=uint8:reference"),
        ("graphdef", "iree:vmvx:via=tosa"),
        *(("savedmodel", each) for each in ("tensorflow", "litert:flex", "onnxruntime", "iree:vmvx")),
        ("savedmodel", "litert:via=freeze"),
        *(("tflite", each) for each in ("litert:no-delegate", "openvino", "iree:vmvx")),
        *(("tflite with int8 io", each) for each in ("litert", "openvino")),
        *((f"tflite {entry}", "litert") for entry in ("second", "other")),
        ("dynamic", "litert"),
        ("dynamic", "iree"),
        ("needs xla", "iree"),
    ],
)
def test_it_gets_the_outputs_that_opdiff_got_and_no_others(models, run_here, tmp_path, source, target):
    script = write(tmp_path, models[source], target)
    assert "import opdiff" not in script and "from opdiff" not in script
    assert run_here() is None
    name = alter(tmp_path)
    assert run_here().startswith(f"REPRODUCED: {name}: ")


@pytest.mark.parametrize(
    ("target", "without"), [("litert:float16", "litert"), ("litert:int8:io=int8", "litert:int16x8")]
)
def test_an_option_changes_what_it_computes(models, run_here, tmp_path, target, without):
    write(tmp_path, models["graphdef"], target, answers_of=without)
    assert run_here().startswith("REPRODUCED")


@pytest.mark.parametrize(
    ("source", "target", "lines"),
    [
        (
            "graphdef",
            "litert:flex:custom-ops:int8:io=uint8",
            ["SELECT_TF_OPS", "custom_ops = True", "tf.uint8"],
        ),
        ("graphdef", "onnxruntime:opset=14:no-opt", ["opset=14", "ORT_DISABLE_ALL"]),
        ("onnx", "onnxruntime:provider=CUDA:provider-options=device_id=1", ["'cudaexec", "'device_id': '1'"]),
        ("onnx", "openvino:device=GPU:properties=NUM_STREAMS=2", ["'GPU'", "'NUM_STREAMS': '2'"]),
        ("onnx", "iree:cpu=generic", ["--iree-llvmcpu-target-cpu=generic"]),
        ("graphdef", "tensorflow:grappler", ["'TF_ENABLE_ONEDNN_OPTS': '1'", "meta_optimizer': False"]),
    ],
)
def test_it_has_the_options_whose_effect_need_not_show_in_the_outputs(
    models, tmp_path, source, target, lines
):
    reference = "onnxruntime" if source == "onnx" else "tensorflow"
    script = write(tmp_path, models[source], target, answers_of=reference)
    assert [line for line in lines if line not in script] == []


@pytest.mark.parametrize(
    ("target", "kind", "value"),
    [
        ("onnxruntime", "string", np.array(["é".encode(), b"b"], object)),
        ("iree:vmvx", "uint8", np.uint8([200, 1])),
        ("iree", "double", np.float64([1 + 1e-12, 2])),
        *(
            (each, "bfloat16", np.array([1.5, 2], ml_dtypes.bfloat16))
            for each in ("iree", "onnxruntime", "openvino")
        ),
    ],
)
def test_it_carries_other_dtypes(onnx_from, run_here, tmp_path, target, kind, value):
    proto = onnx_from(f"g ({kind}[2] x) => ({kind}[4] y) {{ y = Concat<axis = 0>(x, x) }}")
    write(tmp_path, onnx_model.from_proto(proto), target, {"x": value}, allowed=None)
    assert run_here() is None


def test_names_enter_it_only_as_literals(onnx_from, run_here, tmp_path):
    proto, name = onnx_from("g (float[2] x) => (float[2] y) { y = Neg(x) }"), 'a\'"""\n{b} $c \\'
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name
    write(tmp_path, onnx_model.from_proto(proto), "onnxruntime", {name: np.float32([1, 2])})
    assert run_here() is None


def test_its_model_has_an_opset_that_the_runtime_loads(onnx_from, run_here, tmp_path):
    proto = onnx_from("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=99)
    write(tmp_path, onnx_model.from_proto(proto), "onnxruntime", {"x": np.float32([1, 2])})
    assert run_here() is None


def test_each_step_runs_under_its_own_python_and_its_crash_counts(models, tmp_path):
    python, log, crash = tmp_path / "python", tmp_path / "log", tmp_path / "crash"
    python.write_text(
        f'#!/bin/sh\necho "$3" >> {log}\ngrep -qsx -e "$3" {crash} && kill -SEGV $$\n'
        f'exec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    write(tmp_path, models["onnx"], f"iree:vmvx:python={python}", answers_of="onnxruntime")
    log.write_text("")
    assert subprocess.run([sys.executable, tmp_path / SCRIPT], check=False).returncode == 0
    assert log.read_text().split() == [
        "convert_with_iree_import_onnx",
        "convert_with_iree_compile",
        "compare",
    ]
    alter(tmp_path)
    assert run_script(tmp_path, Verdict.MISMATCH)[0]
    crash.write_text("convert_with_iree_import_onnx\n")
    assert run_script(tmp_path, Verdict.CRASH) == (True, "REPRODUCED: python died of signal 11")
    assert not run_script(tmp_path, Verdict.MISMATCH)[0]


def test_a_command_s_crash_counts_also_through_a_shell(models, tmp_path):
    write(tmp_path, models["onnx"], "command:sh -c 'exit 139'", answers_of="onnxruntime")
    assert run_script(tmp_path, Verdict.CRASH) == (True, "REPRODUCED: sh died of signal 11")


def test_a_whole_model_s_reproducer_is_calibrated_as_the_model_was_and_says_so(tmp_path):
    module, total = tf.Module(), tf.Variable(0.0)
    module.total = total
    # With state, it is not taken apart.
    module.serve = tf.function(lambda x: x @ WEIGHTS + total.assign_add(1.0), [tf.TensorSpec((2, 64))])
    tf.saved_model.save(module, tmp_path / "model", module.serve)
    samples = np.stack([sample["x"] for sample in SAMPLES])
    (result,) = opdiff.check(
        tmp_path / "model",
        targets="litert:int8:io=int8",
        inputs=INPUTS["x"],
        calibration=samples,
        atol=1e-9,
        rtol=0,
        reproducer=tmp_path / "bugs",
    )
    assert "was run, and reproduces" in result.notes[-1]
    assert "calibration samples come from the ORIGINAL RUN" in result.notes[-1]
    assert np.array_equal([*np.load(Path(result.reproducer, "calibration.npz")).values()], samples)


@pytest.mark.parametrize("source", ["graphdef", "tflite with int8 io"])
def test_a_command_gets_the_integers_of_a_model_with_quantized_inputs(models, run_here, tmp_path, source):
    runner = tmp_path / "runner.py"
    runner.write_text("""if True:
        import json, sys, numpy as np
        from ai_edge_litert.interpreter import Interpreter
        model, inputs, outputs = sys.argv[1:]
        call, interpreter = json.load(open(f"{inputs}/call.json")), Interpreter(model)
        interpreter.allocate_tensors()
        indices = {each["name"]: each["index"] for each in interpreter.get_tensor_details()}
        for at, spec in enumerate(call["inputs"]):
            interpreter.set_tensor(indices[spec["tensor"]], np.load(f"{inputs}/{at}.npy"))
        interpreter.invoke()
        for at, spec in enumerate(call["outputs"]):
            interpreter.get_tensor(indices[spec["tensor"]]).tofile(f"{outputs}/{at}.bin")
    """)
    write(tmp_path, models[source], f"command:{sys.executable} {runner}:format=tflite:int8:io=int8")
    assert run_here() is None


def test_a_plug_in_converter_s_lines_join_the_chain_and_without_them_there_is_no_script(models, tmp_path):
    class Copy(opdiff.Converter):
        sources, produces, convert = ("onnx",), "onnx", None

    class Scripted(Copy):
        def script(self, model, settings):
            return "Path(result).write_bytes(Path(source).read_bytes()); print('copied')"

    class Chain(registry.Route):
        tools = None

    model = models["onnx"]
    write(tmp_path, model, "onnxruntime")
    written = as_written(model, tmp_path / "model.onnx", list("yxqp"))
    route = Chain(("my-copy", "again"), parse_target("onnxruntime"))
    Chain.tools = [Scripted(), Copy(), registry.runtime(route.target)]
    assert script_for(written, route) is None
    Chain.tools[1] = Scripted()
    (tmp_path / SCRIPT).write_text(script_for(written, route))
    done = subprocess.run([sys.executable, tmp_path / SCRIPT], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["copied", "copied", "The outputs are right."]


@pytest.mark.parametrize(("other", "status"), [(3, None), (4, "REPRODUCED: y: 1 of 4 wrong")])
def test_the_script_knows_alternatives_and_free_orders(tmp_path, run_here, other, status):
    inputs = {"x": np.float32([1, 7, 9, 8])}
    model = onnx_text(
        "y = Max(x, three) v, i = TopK(x, k)", inputs, "yv", three=np.float32(3), k=np.int64([3])
    )
    expected = {
        "y": Expectation(np.float32([np.nan, 7, 9, 8]), alternatives=(Answer(np.float32([other, 7, 9, 8])),)),
        "v": Expectation(np.float32([8, 9, 7]), any_order=AnyOrder(0, "v")),
    }
    write_files(Program(model, (Call(inputs),)), model, expected, tmp_path, parse_target("onnxruntime"))
    outcome = run_here()
    assert outcome is None if status is None else outcome.startswith(status)
