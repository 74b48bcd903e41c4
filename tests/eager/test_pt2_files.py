"""A `.pt2` file runs none of its own code."""

import io
import json
import pickle
import random
import zipfile

import pytest
import torch

from opdiff.core.errors import UsageError
from opdiff.formats.torch import pt2

PROGRAM, SAMPLES = "archive/models/model.json", "archive/data/sample_inputs/model.pt"
WEIGHTS = "archive/data/weights/model_weights_config.json"


@pytest.fixture(scope="module")
def files():
    shapes = ({0: torch.export.Dim("n")},)
    program = torch.export.export(torch.nn.Linear(2, 3), (torch.ones(4, 2),), dynamic_shapes=shapes)
    torch.export.save(program, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def _saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def _in_program(old, new):
    def change(files, mark):
        text = files[PROGRAM].decode()
        assert old in text
        return {PROGRAM: text.replace(old, json.dumps(new.format(f"open({str(mark)!r}, 'w')"))[1:-1])}

    return change


def _weights(files, mark):
    config = json.loads(files[WEIGHTS])
    config["config"]["weight"]["use_pickle"] = True
    name = f"archive/data/weights/{config['config']['weight']['path_name']}"
    return {WEIGHTS: json.dumps(config), name: _saved(Touch(mark))}


def _guards(files, mark):
    return {PROGRAM: json.dumps({**json.loads(files[PROGRAM]), "guards_code": [f"open({str(mark)!r}, 'w')"]})}


CHANGES = {
    "pickled weights": (_weights, 2),
    "pickled inputs": (lambda files, mark: {SAMPLES: _saved(Touch(mark))}, 0),
    "a guard": (_guards, 0),
    "a size": (_in_program("Symbol(", "{} and Symbol("), 2),
    "an operator": (_in_program("torch.ops.aten.linear.default", "torch.os.system"), 2),
    "an operator that reads files": (
        _in_program("torch.ops.aten.linear.default", "torch.ops.aten.from_file.default"),
        2,
    ),
    "a name": (_in_program("p_bias", "p_bias={}"), 2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_no_code_runs(name, files, cli, tmp_path):
    change, status = CHANGES[name]
    (tmp_path / "model.pt2").write_bytes(zipped({**files, **change(files, tmp_path / "mark")}))
    outcome = cli("check", tmp_path / "model.pt2", "-t", "torch")
    assert not (tmp_path / "mark").exists()
    assert outcome.status == status and outcome.err.count("is not loaded, since") == bool(status)


@pytest.mark.parametrize("name", ["pickled weights", "pickled inputs", "a size"])
@pytest.mark.filterwarnings("ignore")
def test_pytorch_itself_would_run_it(name, files, tmp_path):
    data = zipped({**files, **CHANGES[name][0](files, tmp_path / "mark")})
    try:
        torch.export.load(io.BytesIO(data))
    except Exception as error:
        assert (tmp_path / "mark").exists(), error
    assert (tmp_path / "mark").exists()


def test_a_damaged_file_is_refused_or_read(files):
    rng, data, refused = random.Random(0), files[PROGRAM], 0
    for _ in range(60):
        at = rng.randrange(len(data))
        try:
            pt2.load(zipped({**files, PROGRAM: data[:at] + bytes([rng.randrange(32, 127)]) + data[at + 1 :]}))
        except UsageError as error:
            refused += 1
            assert "\n" not in str(error)
    assert refused > 30
    with pytest.raises(UsageError, match="damaged"):
        pt2.load(zipped(files)[:3000])


def test_what_is_saved_for_converters_repeats_and_holds_no_pickle():
    module = torch.nn.Linear(2, 3)
    first, second = (pt2.save(torch.export.export(module, (torch.ones(4, 2),))) for _ in range(2))
    assert first == second
    assert zipfile.ZipFile(io.BytesIO(first)).read(SAMPLES) == b""


def test_a_bundle_cannot_hold_a_live_model(cli, write_suite, tmp_path):
    suite = write_suite("""
        @opdiff.torch_suite()
        def double(case):
            return case.input("x", (3,)) * 2
    """)
    assert "a bundle does not hold" in cli("export", suite, "-t", "torch", "-o", tmp_path / "none.zip").err
    assert cli("export", suite, "-t", "openvino", "-o", tmp_path / "bundle.zip").status == 0
    assert cli("run", tmp_path / "bundle.zip").status == 0
    with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
        held = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(held["manifest.json"])
    (case,) = manifest["cases"]
    case["model"]["format"] = "torch"
    held |= {
        "manifest.json": json.dumps(manifest),
        f"{case['folder']}/{case['model']['file']}": pickle.dumps(Touch(tmp_path / "mark")),
    }
    (tmp_path / "forged.zip").write_bytes(zipped(held))
    outcome = cli("run", tmp_path / "forged.zip", "-t", "torch")
    assert outcome.status == 2 and "would run code" in outcome.err and not (tmp_path / "mark").exists()
