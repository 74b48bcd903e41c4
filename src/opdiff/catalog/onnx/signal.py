"""Fourier transforms and windows."""

from typing import Any

from opdiff.catalog.onnx.common import integers, table, weights
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise


@onnx_suite(
    grid(kind=["complex", "real", "onesided", "inverse"], length=[None, 4, 11]),
    grid(kind=["complex", "onesided"], axis=[1, -2], opset=[17, 20]),
    grid(kind=["complex"], axis=[None], opset=[17, 20]),
    grid(kind=["complex"], dtype=["float64"]),
    ops=["DFT"],
)
def dft(
    case: OnnxCase, kind: str, length: int | None = None, axis: int | None = 1, dtype: str = "float32"
) -> Any:
    x = case.input("x", (2, 8, 5, 1 if kind in ("real", "onesided") else 2), dtype)
    attributes = {"inverse": int(kind == "inverse"), "onesided": int(kind == "onesided")}
    if case.opset < 20:
        return case.op.DFT(x, length, axis=axis, **attributes)
    return case.op.DFT(x, length, axis, **attributes)


@onnx_suite(pairwise(step=[4, 3], frame=[8, 5], windowed=[True, False], onesided=[1, 0]), ops=["STFT"])
def stft(case: OnnxCase, step: int, frame: int, windowed: bool, onesided: int) -> Any:
    window = weights(case, frame, values="positive") if windowed else None
    return case.op.STFT(case.input("x", (2, 21, 1)), step, window, frame, onesided=onesided)


@onnx_suite(
    grid(op=["HannWindow", "HammingWindow", "BlackmanWindow"], periodic=[1, 0], constant=[True, False]),
    grid(op=["HammingWindow"], periodic=[1], constant=[True], opset=[29]),
)
def window_function(case: OnnxCase, op: str, periodic: int, constant: bool) -> Any:
    return case.declare(case.node(op, integers(case, "size", 9, constant), periodic=periodic), (9,))


@onnx_suite(
    table("bins length low high", (4, 32, 0.0, 4000.0), (6, 64, 120.0, 3100.0)), ops=["MelWeightMatrix"]
)
def mel_weights(case: OnnxCase, bins: int, length: int, low: float, high: float) -> Any:
    return case.op.MelWeightMatrix(bins, length, 8000, low, high)
