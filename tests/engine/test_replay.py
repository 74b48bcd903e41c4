"""Cases with stored answers run many to a step, and a fault must still land on its own case."""

import numpy as np
import onnx
import pytest

SIZES = (1, 1, 4, 1, 5, 1)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Test-data folders, of which the `faulty` target gets the third and the fifth wrong."""
    root = tmp_path_factory.mktemp("stored")
    for number, size in enumerate(SIZES):
        data = root / f"case{number}" / "test_data_set_0"
        data.mkdir(parents=True)
        text = f'<ir_version: 8, opset_import: ["": 17]> g (float[{size}] x) => (float[{size}] y)'
        onnx.save(onnx.parser.parse_model(text + "{ y = Sqrt(x) }"), data.parent / "model.onnx")
        values = np.arange(2, 2 + size, dtype="float32")
        onnx.save_tensor(onnx.numpy_helper.from_array(values), data / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(np.sqrt(values)), data / "output_0.pb")
    return root


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("segfault", "crash"),
        ("exit", "crash"),
        ("raise", "error"),
        ("decline", "unsupported"),
        ("value", "mismatch"),
        ("hang", "timeout"),
    ],
)
def test_a_fault_amid_others_lands_on_its_case(cli, stored, fault, verdict):
    timeout = ["--timeout", "3"] if fault == "hang" else []
    outcome = cli("run", stored, "-t", f"faulty:{fault}", "-j", "1", *timeout)
    assert [each["verdict"] for each in outcome.results] == [
        "pass" if size == 1 else verdict for size in SIZES
    ]


def test_a_log_holds_the_words_of_its_case_alone(cli, stored):
    outcome = cli("run", stored, "-t", "faulty:segfault", "-j", "1")
    assert [each["log"].count("native last words") for each in outcome.results] == [0, 0, 1, 0, 1, 0]
    # The passes before it wrote this too, in the same step.
    assert [each["log"].count("faulty was called") for each in outcome.results] == [0, 0, 1, 0, 1, 0]


def test_a_fault_that_does_not_come_again_is_still_reported(cli, stored):
    outcome = cli("run", stored, "-t", "faulty:once", "-j", "1")
    assert [each["verdict"] for each in outcome.results] == ["pass", "pass", "mismatch", *["pass"] * 3]
