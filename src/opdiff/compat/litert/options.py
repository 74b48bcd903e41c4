"""The settings that a test file reads and writes, and what they mean for a case."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.expectation import DriverTolerance

FLAGS = ("run_with_flex", "skip_high_dimension_inputs", "make_forward_compat_test", "no_tests_limit")

# The thresholds of LiteRT's test driver. It holds them as float32, so that 0.01 itself is not below one.
_FLOAT_TOLERANCE = DriverTolerance(rtol=float(np.float32(1e-2)), atol=float(np.float32(1e-4)))
_QUANTIZED_TOLERANCE = DriverTolerance(rtol=0.2, atol=0.1)
# How far it lets a quantized output be off. A 16-bit one may carry the error of 8-bit weights.
QUANTIZED_STEPS = (("int8", 4), ("int16", 4 * 255))
_DEFAULT_INPUT_RANGE = (-1, 1)


@dataclass
class ExtraConvertOptions:
    """Only `allow_custom_ops` has an effect: inputs and outputs keep their types, to be compared."""

    allow_custom_ops: bool = False
    drop_control_dependency: bool = False
    rnn_states: str | None = None
    split_tflite_lstm_inputs: bool | None = None
    inference_input_type: Any = None
    inference_output_type: Any = None


@dataclass
class Options:
    """What a registered function is given. `receive` is ours: `make_zip_of_tests` hands its grid to it."""

    receive: Callable[["ZipOfTests"], None]
    tflite_convert_function: Callable[..., Any]
    run_with_flex: bool = False
    skip_high_dimension_inputs: bool = False
    make_forward_compat_test: bool = False
    enable_dynamic_update_slice: bool = False
    experimental_low_bit_qat: bool = False
    unfold_batchmatmul: bool = False
    expected_ops_in_converted_model: list[str] = field(default_factory=list)
    # Files may read or set the rest, to no effect.
    experimental_unsafe_single_batch_rank_reduction: bool = False
    hlo_aware_conversion: bool = True
    ignore_converter_errors: bool = False
    known_bugs: dict[str, str] = field(default_factory=dict)
    known_bugs_are_errors: bool = False
    make_edgetpu_tests: bool = False
    make_tf_ptq_tests: bool = False
    mlir_quantizer: bool = False
    multi_gen_state: None = None
    no_conversion_report: bool = False
    no_tests_limit: bool = False
    output_path: str = ""
    save_graphdefs: bool = False
    zip_to_output: str = ""


@dataclass(frozen=True, slots=True)
class ZipOfTests:
    """The arguments of one call of `make_zip_of_tests`."""

    options: Options
    parameters: Sequence[Mapping[str, Any]]
    make_graph: Callable[..., Any]
    make_test_inputs: Callable[..., Any]
    extra: ExtraConvertOptions
    expected_tf_failures: int


class _FlagParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        known = ", ".join(f"--{flag}" for flag in FLAGS)
        raise UsageError(f"{message}; LiteRT op tests take {known}")


def parse_flags(arguments: Sequence[str]) -> dict[str, Any]:
    parser = _FlagParser(add_help=False, allow_abbrev=False)
    for flag in FLAGS:
        parser.add_argument(f"--{flag}", action="store_true")
    return vars(parser.parse_args(arguments))


def target_options(grid: ZipOfTests, parameters: Mapping[str, Any]) -> tuple[str, ...]:
    fully, wide = parameters.get("fully_quantize"), parameters.get("quant_16x8")
    asked = {
        "int8": fully and not wide,
        "int16x8": fully and wide,
        "dynamic-range": parameters.get("dynamic_range_quantize") and not fully,
        "flex": grid.options.run_with_flex and not fully,
        "custom-ops": grid.extra.allow_custom_ops,
        "dynamic-update-slice": grid.options.enable_dynamic_update_slice,
        "low-bit-qat": grid.options.experimental_low_bit_qat,
        "unfold-batchmatmul": grid.options.unfold_batchmatmul,
    }
    return tuple(name for name, wanted in asked.items() if wanted)


def upstream_tolerance(parameters: Mapping[str, Any]) -> DriverTolerance:
    return _QUANTIZED_TOLERANCE if parameters.get("fully_quantize") else _FLOAT_TOLERANCE


def tolerance_of_label(label: str) -> DriverTolerance:
    """The driver picks its thresholds by these words alone."""
    return upstream_tolerance({"fully_quantize": "fully_quantize=True" in label})


def input_range(parameters: Mapping[str, Any]) -> tuple[float, float] | None:
    """The range to calibrate float inputs on. In a case that is not quantized, the key may mean anything."""
    if not parameters.get("fully_quantize"):
        return None
    low, high = parameters.get("input_range", _DEFAULT_INPUT_RANGE)
    return float(low), float(high)
