"""Complex numbers and Fourier transforms."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import Sizes, apply, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform


@tensorflow_suite(grid(limit=[2, 1e-4]), ops=["Expm1"])
def complex_expm1(case: TensorFlowCase, limit: float) -> Any:
    return tf.math.expm1(case.input("x", (2, 5), "complex64", uniform(-limit, limit)))


@tensorflow_suite(
    grid(op=["Real", "Imag", "ComplexAbs", "Angle", "Conj", "Exp"]),
    grid(op=["ComplexAbs"], limit=[1e25, 1e-25]),
)
def complex_unary(case: TensorFlowCase, op: str, limit: float = 2) -> Any:
    return apply(op, case.input("x", (2, 9), "complex64", uniform(-limit, limit)))


@tensorflow_suite(
    grid(op=["Mul", "AddV2", "RealDiv"], dtype=["complex64"]), grid(op=["Complex"], dtype=["float32"])
)
def complex_binary(case: TensorFlowCase, op: str, dtype: str) -> Any:
    return apply(op, *depth.operands(case, "row", dtype))


@tensorflow_suite(
    grid(op=["RFFT"], length=[(8,), (4,), (16,), (7,)]),
    grid(op=["RFFT2D"], length=[(4, 8), (2, 4), (8, 16), (1, 8), (3, 6)]),
)
def real_fft(case: TensorFlowCase, op: str, length: Sizes) -> Any:
    """The signal is cropped or padded to the length. Some runtimes have no complex outputs."""
    transform = tf.signal.rfft if op == "RFFT" else tf.signal.rfft2d
    spectrum = transform(case.input("x", (2, 4, 8)), length)
    return tf.math.real(spectrum), tf.math.imag(spectrum)


@tensorflow_suite(grid(op=["FFT", "IFFT", "FFT2D"], size=[8, 6]), grid(op=["IRFFT"], size=[5]))
def complex_fft(case: TensorFlowCase, op: str, size: int) -> Any:
    x = tf.complex(case.input("real", (4, size)), case.input("imaginary", (4, size)))
    if op == "IRFFT":
        return apply(op, x, [2 * (size - 1)])
    spectrum = apply(op, x)
    return tf.math.real(spectrum), tf.math.imag(spectrum)
