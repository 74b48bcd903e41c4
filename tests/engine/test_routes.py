"""Choosing converters, and converters from plug-ins."""

import json
import subprocess
import sys
import sysconfig
import venv

import onnx
import pytest

import opdiff

PLUGIN = """
import sys
from dataclasses import replace
import opdiff

class Rewrite(opdiff.Converter):
    sources, produces = ("onnx",), "onnx"
    options = (opdiff.Option("wrong", "turn Sqrt into Tanh"),)

    def convert(self, model, settings, calibration):
        content = model.read().replace(b"Sqrt", b"Tanh") if "wrong" in settings else model.read()
        return replace(model, content=content, notes=("rewritten",))

class Shortcut(opdiff.Converter):
    sources, produces = ("onnx",), "vmfb"

    def convert(self, model, settings, calibration):
        raise RuntimeError("the shortcut was taken")

class Elsewhere(Rewrite):
    packages = ("rewrite-rules",)

    def convert(self, model, settings, calibration):
        import rewrite_rules
        return replace(model, content=model.read().replace(b"Sqrt", rewrite_rules.SQRT), notes=(sys.prefix,))
"""
ENTRY_POINTS = """
[opdiff.converters]
rewrite = my_converters:Rewrite
elsewhere = my_converters:Elsewhere
a-shortcut = my_converters:Shortcut
iree-compile = my_converters:Shortcut
broken = absent_module:Converter
[opdiff.runtimes]
broken = absent_module:Runtime
[opdiff.formats]
broken = absent_module:Format
"""


def install(folder, name, entry_points=""):
    info = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(entry_points)
    return info


@pytest.fixture
def with_plugins(environment, tmp_path):
    install(tmp_path / "plugin", "my-converters", ENTRY_POINTS)
    (tmp_path / "plugin/my_converters.py").write_text(PLUGIN)
    environment |= {"PYTHONPATH": str(tmp_path / "plugin"), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(*words):
        path = tmp_path / "results.json"
        path.unlink(missing_ok=True)
        command = [sys.executable, "-m", "opdiff", *words, *(["--json", path] if words[0] == "run" else [])]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done, json.loads(path.read_text())["results"] if path.exists() else []

    return run


def test_a_plug_in_is_used_only_when_it_is_named(with_plugins, sizes):
    targets = "iree,iree:via=a-shortcut,onnxruntime,onnxruntime:via=Rewrite,openvino:wrong:via=rewrite"
    done, results = with_plugins("run", sizes, "-k", "(4)", "-t", targets)
    assert [each["verdict"] for each in results] == ["pass", "error", "pass", "pass", "mismatch"]
    assert [each["notes"] for each in results[2:4]] == [[], ["rewritten"]]
    assert (results[4]["suspect"], done.stderr) == ("converter", "")


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("iree:via=broken", "converter 'broken' cannot be loaded from absent_module:Converter"),
        ("broken", "target 'broken' cannot be loaded"),
        ("iree:via=rewirte", "unknown converter 'rewirte'; did you mean 'rewrite'?"),
        ("onnxruntime:via=iree-compile", "no route from onnx to onnxruntime:via=iree-compile"),
    ],
)
def test_a_route_that_cannot_be_had_is_one_line(with_plugins, sizes, target, said):
    done, _ = with_plugins("run", sizes, "-t", target)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert said in done.stderr


def test_a_bundle_that_was_made_through_a_converter_replays(with_plugins, sizes, tmp_path):
    assert (
        with_plugins("export", sizes, "-t", "onnxruntime:via=rewrite:wrong", "-o", tmp_path / "b.zip")[
            0
        ].returncode
        == 0
    )
    _, results = with_plugins("run", tmp_path / "b.zip")
    assert {(each["target"], each["verdict"]) for each in results} == {
        ("onnxruntime:via=rewrite:wrong", "mismatch")
    }


def test_a_converter_moves_to_an_environment_that_has_it_and_the_cache_follows(with_plugins, sizes, tmp_path):
    venv.create(tmp_path / "other", with_pip=False)
    (packages,) = (tmp_path / "other").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    info = install(packages, "rewrite-rules")
    (info / "RECORD").write_text(f"rewrite_rules.py,,\n{info.name}/RECORD,,")
    for text, verdict in (("SQRT = b'Sqrt'", "pass"), ("SQRT = b'Tanh' # edited", "mismatch")):
        (packages / "rewrite_rules.py").write_text(text)
        target = f"onnxruntime:via=elsewhere:python={tmp_path / 'other'}"
        _, (result,) = with_plugins("run", sizes, "-k", "(4)", "-t", target)
        assert (result["verdict"], result["notes"]) == (verdict, [str(tmp_path / "other")])


def test_a_built_in_converter_can_be_chosen(cli):
    outcome = cli(
        "run", "tf/mlp", "--quick", "-t", "openvino:via=tf2onnx,iree:via=tflite", "-vv", "--no-cache"
    )
    assert set(outcome.verdicts().values()) == {"pass"}
    assert all(f"{name}: converting" in outcome.err for name in ("tf2onnx", "tflite", "tosa"))


@pytest.mark.parametrize("name", ["unsupported", "block/unsupported/shape", "this is not supported"])
def test_a_node_s_name_is_no_refusal(name):
    text = "g (float[n] x, int64[1] s) => (float[m] y) { y = Reshape(x, s) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    model.graph.node[0].name = name
    values = {"inputs": {"x": [1.0, 2.0], "s": [3]}, "expected": {"y": [1.0, 2.0, 3.0]}}
    (result,) = opdiff.check(model, **values, targets="onnxruntime")
    assert name in result.message
    assert result.verdict == "error"
