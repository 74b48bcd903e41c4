"""`check` of PyTorch modules, on real exporters and runtimes."""

import copy
import json
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import opdiff
from opdiff.converters.environments import LITERT_TORCH
from opdiff.engine import registry, target_text

IMAGE = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
WAVE = torch.linspace(-3, 3, 48).sin().reshape(6, 8)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    def forward(self, x):
        y = self.conv(x)
        return self.norm(y).relu() + x


CONV_LINE = f"{Path(__file__).name}:{Block.forward.__code__.co_firstlineno + 1}"


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), Block(), Block(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10)]
    return nn.Sequential(*layers).eval()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def verdicts(results):
    return {result.target: result.verdict for result in results}


@pytest.mark.parametrize(
    ("source", "target", "converters"),
    [
        ("torch", "onnxruntime", "torch-export torch-onnx"),
        ("torch", "openvino", "torch-export openvino-torch"),
        ("torch", "iree", "torch-export iree-turbine iree-compile"),
        ("torch", "litert", "torch-export litert-torch"),
        ("torch", "executorch", "torch-export executorch"),
        ("jax", "onnxruntime", "jax2onnx"),
        ("jax", "openvino", "jax2onnx"),
        ("jax", "openvino:via=openvino-jax", "openvino-jax"),
        ("jax", "iree", "jax-export iree-compile"),
        ("jax", "litert", "jax2tf tflite"),
    ],
)
def test_routes(source, target, converters):
    assert registry.route(source, target_text.parse_target(target)).converters == tuple(converters.split())


def test_a_network_with_a_dynamic_batch_passes_on_every_route():
    targets = "onnxruntime,openvino,iree,executorch,executorch:portable,torch:compile"
    shapes = ({0: torch.export.Dim("batch", max=6)},)
    results = opdiff.check(network(), inputs=(IMAGE,), dynamic_shapes=shapes, targets=targets)
    assert verdicts(results) == dict.fromkeys(targets.split(","), "pass")
    assert [result.ran.get("delegate") for result in results[3:5]] == ["XNNPACK", "none"]
    assert "shape [5, 3, 8, 8]" in results[0].notes[0] and "shape [1, 3, 8, 8]" in results[0].notes[0]


@pytest.mark.skipif(
    not LITERT_TORCH.versions(), reason="needs `opdiff setup litert-torch`, and OPDIFF_LITERT_TORCH"
)
def test_litert():
    assert verdicts(opdiff.check(network(), inputs=(IMAGE,), targets="litert")) == {"litert": "pass"}


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4).bfloat16()
        self.register_buffer("count", torch.zeros(4))

    def forward(self, batch, scratch, *, scale, shift):
        self.count += 1
        scratch.mul_(2)
        y = batch["z"] * self.count + self.layer(batch["a"][0]).float()
        return {"y": y * scale + shift, "top": scratch.topk(2), "nothing": None}


def test_nesting_keywords_mutation_and_bfloat16_leave_the_users_objects_alone():
    module, scratch = Stateful().eval(), torch.tensor([3.0, 1.0, 2.0])
    batch = {"z": WAVE[:3, :4], "a": [WAVE[0, :4].bfloat16()]}
    keywords = {"shift": torch.ones(4), "scale": 2.0}
    (result,) = opdiff.check(module, inputs=(batch, scratch), kwargs=keywords, targets="executorch")
    assert result.verdict == "pass"
    assert any("buffers count" in note for note in result.notes)
    assert not module.count.any() and scratch.tolist() == [3, 1, 2]


def test_a_write_through_a_view_reaches_the_converter_as_one():
    def written(x):
        y = x * 2
        y[1:3].add_(1)
        y.chunk(2, 1)[1].mul_(3)
        return y

    assert opdiff.check(written, inputs=(WAVE,), targets="openvino")[0].verdict == "pass"


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.total = self.total + x.sum(0)
        return x + self.total


def traced(module, example, path, axes=()):
    with warnings.catch_warnings(action="ignore"):
        dynamic = {"x": {axis: f"n{axis}" for axis in axes}}
        torch.onnx.export(
            copy.deepcopy(module), (example,), path, dynamo=False, input_names=["x"], dynamic_axes=dynamic
        )
    return path


def test_a_file_that_forgets_its_state_is_wrong_from_the_second_call(tmp_path):
    file = traced(Counter().eval(), WAVE, tmp_path / "model.onnx")
    (result,) = opdiff.check(Counter().eval(), inputs=(WAVE,), against=file, targets="onnxruntime")
    assert result.verdict == "mismatch" and result.difference.call > 0


FROZEN = {
    "a branch on a sign": (lambda x: x * 2 if x.min() >= 0 else x.abs(), ()),
    "a branch on a magnitude": (lambda x: x / 8 if x.max() > 20 else x + 1, ()),
    "a value": (lambda x: x / x.max().item(), ()),
    "an index": (lambda x: x[int(x.sum(1).argmax())], ()),
    "a list": (lambda x: x + torch.tensor(x[0].tolist()), ()),
    "a size": (lambda x: x.sum(1) / int(x.shape[1]), (1,)),
    "a loop over rows": (lambda x: sum(x[at] for at in range(len(x))), (0,)),
    "a branch on a size": (lambda x: x + 1 if int(x.shape[1]) < 30 else x - 1, (1,)),
}


@pytest.mark.parametrize("name", FROZEN)
def test_what_tracing_froze_is_found(name, tmp_path):
    function, axes = FROZEN[name]
    module, example = Function(function).eval(), WAVE + 2
    file = traced(module, example, tmp_path / "model.onnx", axes)
    (result,) = opdiff.check(module, inputs=(example,), against=file, targets="onnxruntime")
    (alone,) = opdiff.check(module, inputs=(example,), against=file, targets="onnxruntime", example_only=True)
    assert (result.verdict, alone.verdict) == ("mismatch", "pass")
    assert "the example itself passes" in result.message


def test_a_size_that_the_file_refuses_is_named(tmp_path):
    module = Function(lambda x: x.reshape(int(x.shape[0]) * 8)).eval()
    file = traced(module, WAVE, tmp_path / "model.onnx", (0,))
    (result,) = opdiff.check(module, inputs=(WAVE,), against=file, targets="onnxruntime")
    assert result.verdict == "error" and result.message.startswith(
        "with x of shape [9, 8], though the example passes"
    )


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: x.log() * x.shape[1], WAVE + 2),
        (lambda x: nn.functional.embedding(x, torch.arange(12.0).reshape(6, 2)), torch.tensor([[0, 5, 2]])),
        (lambda x: x.reshape(6, -1, 4).sum(2), WAVE),
        (lambda x: x.softmax(1) if x.isfinite().all() else x, WAVE),
    ],
)
def test_other_values_stay_within_what_the_model_takes(function, example, tmp_path):
    file = traced(Function(function).eval(), example, tmp_path / "model.onnx", (1,))
    (result,) = opdiff.check(
        Function(function).eval(), inputs=(example,), against=file, targets="onnxruntime"
    )
    assert result.verdict == "pass" and "of shape" in result.notes[-1]


def _changed():
    wrong = network()
    wrong[2].conv.weight.data *= 1.02
    return torch.export.export(wrong, (IMAGE,))


def _onnx(path):
    torch.onnx.export(_changed(), f=path / "model.onnx", verbose=False)
    return path / "model.onnx"


def _pte(path):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(_changed(), partitioner=[XnnpackPartitioner()])
    (path / "model.pte").write_bytes(lowered.to_executorch().buffer)
    return path / "model.pte"


@pytest.mark.parametrize(("export", "target"), [(_onnx, "onnxruntime"), (_pte, "executorch")])
def test_a_fault_in_an_exported_file_is_named_by_its_module_and_line(export, target, tmp_path):
    (result,) = opdiff.check(network(), inputs=(IMAGE,), against=export(tmp_path), targets=target)
    (culprit,) = result.culprits
    assert (result.verdict, result.suspect) == ("mismatch", "converter")
    assert (culprit.modules[0], culprit.lines[0]) == ("2.conv", CONV_LINE)


def test_a_part_of_a_model_can_be_compiled():
    (result,) = opdiff.check(
        lambda x: x.sin() + 1, inputs=(torch.ones(3),), targets="torch:compile", per_op=True
    )
    assert [layer.verdict for layer in result.layers] == ["pass", "pass"]


def test_pt2e_is_judged_by_its_own_steps():
    samples = torch.randn(4, *IMAGE.shape, generator=torch.Generator().manual_seed(1))
    module = nn.Sequential(*list(network())[:2]).eval()
    (result,) = opdiff.check(module, inputs=(samples[0],), calibration=samples, targets="executorch:int8")
    assert result.verdict == "pass" and result.rule.startswith("budget (quantized")
    assert "coarse" not in result.rule and 20 < result.quantization[0].sqnr < 50
    assert {layer.verdict for layer in result.layers} == {"pass"}


def test_a_model_that_does_not_export_is_unsupported_in_one_line():
    module = Function(lambda x: x * 2 if x.sum() > 0 else x).eval()
    (result,) = opdiff.check(module, inputs=(WAVE,), targets="onnxruntime")
    assert (result.verdict, result.stage) == ("unsupported", "convert")
    assert (
        result.message.startswith("torch-export: GuardOnDataDependentSymNode") and len(result.message) < 300
    )


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(8)])
def test_training_mode_is_named_and_left_on(layer):
    module = nn.Sequential(nn.Linear(8, 8), layer)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(
        opdiff.UsageError, match=r"training mode, in which its layer 1 runs aten\.(dropout|batch_norm)"
    ):
        opdiff.check(module, inputs=(WAVE,), targets="torch")
    assert module.training and all(
        torch.equal(before[key], value) for key, value in module.state_dict().items()
    )


def test_training_mode_that_changes_nothing_is_no_obstacle():
    assert opdiff.check(nn.Linear(8, 2), inputs=WAVE, targets="openvino")[0].verdict == "pass"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "needs example inputs"),
        ((WAVE, WAVE), "do not fit"),
        ((WAVE.T,), "fails on its example inputs"),
    ],
)
def test_bad_examples(inputs, message):
    with pytest.raises(opdiff.UsageError, match=message):
        opdiff.check(nn.Linear(8, 2), inputs=inputs, targets="torch")


def test_an_exported_program_brings_its_example_and_its_sizes(cli, tmp_path):
    shapes = ({0: 2 * torch.export.Dim("pairs", max=5)},)
    program = torch.export.export(Function(lambda x: x.view(-1, 16).max(1)), (WAVE,), dynamic_shapes=shapes)
    (result,) = opdiff.check(program, targets="openvino")
    assert (
        result.verdict == "pass" and "shape [10, 8]" in result.notes[0] and "shape [4, 8]" in result.notes[0]
    )
    torch.export.save(torch.export.export(network(), (IMAGE,)), tmp_path / "model.pt2")
    outcome = cli("check", tmp_path / "model.pt2", "-t", "openvino", "--per-op")
    assert outcome.status == 0 and len(outcome.results[0]["layers"]) == 12


FILE = """
    import torch
    from helper import SCALE

    WEIGHTS = torch.rand(4)  # Other numbers at each import.

    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.ops.aten.sqrt(x * WEIGHTS * SCALE)

    def make():
        return Model().eval(), (torch.tensor([1.0, 2, 3, 4]),)

    def broken():
        return 1 / 0
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "helper.py").write_text("SCALE = 2\n")
    (tmp_path / "my model.py").write_text(textwrap.dedent(FILE))
    return tmp_path / "my model.py"


def test_a_python_file_is_checked_exported_and_replayed(cli, file, tmp_path):
    assert cli("check", f"{file}:make", "-t", "openvino").status == 0
    assert cli("export", f"{file}:make", "-t", "executorch", "-o", tmp_path / "bundle.zip").status == 0
    assert list(cli("run", tmp_path / "bundle.zip").verdicts().values()) == ["pass"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bundle.zip", "helper.py", "my model.py"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", ":NAME, for the function"),
        (":mak", "did you mean 'make'"),
        (":broken", "model.py:15: ZeroDivisionError"),
    ],
)
def test_a_bad_python_file_gets_one_line(cli, file, name, message):
    outcome = cli("check", f"{file}{name}", "-t", "torch")
    assert outcome.status == 2 and message in outcome.err and outcome.err.count("\n") == 1


def test_a_reproducer_is_plain_pytorch(tmp_path):
    module, wrong = network(), _changed()
    (result,) = opdiff.check(module, inputs=(IMAGE,), against=wrong, targets="openvino", reproducer=tmp_path)
    folder = Path(result.reproducer)
    assert "reproduce.py was run, and reproduces the fault" in result.notes[-1]
    assert all("opdiff" not in (folder / name).read_text() for name in ("reproduce.py", "model.py"))
    assert "aten.conv2d" in (folder / "model.py").read_text()


def test_pytorch_needs_no_tensorflow(file, environment, tmp_path):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "tensorflow.py").write_text("import os; os._exit(9)\n")
    command = [
        sys.executable,
        "-m",
        "opdiff",
        "check",
        f"{file}:make",
        "-t",
        "onnxruntime",
        "--json",
        tmp_path / "out.json",
    ]
    done = subprocess.run(command, env={**environment, "PYTHONPATH": str(tmp_path / "blocked")}, check=False)
    assert done.returncode == 0 and json.loads((tmp_path / "out.json").read_text())["complete"]


def test_a_hub_model_is_checked_in_one_call():
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        ["Two words.", "A few words more."], padding=True, return_tensors="pt"
    )
    (result,) = opdiff.check(
        transformers.AutoModel.from_pretrained(name), inputs=tokens, targets="onnxruntime"
    )
    assert result.verdict == "pass" and np.isfinite(result.sensitivity) and result.sensitivity < 1e-3
