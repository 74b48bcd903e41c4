"""The working precision, and how many samples it takes to measure an error at that precision."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes

from opdiff.core.tensors import DType, is_inexact

# The budget after an operator that mixes elements is at most so many times the furthest sample's distance.
REACH = 2.0
# And at least so many, since a jump that only one sample took is no normal error.
LEAST_REACH = 1.25
# An operator's own bound is taken as this many standard deviations of its real error.
DEVIATIONS = 5.0
# And a lower bound of the budget as this many, since it takes twice a sum's own bound.
LOWER_DEVIATIONS = 2 * DEVIATIONS
# A uniform draw from ±1 has this standard deviation.
UNIFORM_DEVIATION = 3**-0.5
# WebNN gives float16 1 ulp for exp and sqrt, and 2 for pow and div. It has no bfloat16.
NARROW_ULPS = 2
FLOAT16_UNIT = 2**-11


@dataclass(frozen=True, slots=True)
class Sampling:
    """Samples carry `gain` times the real noise.

    A normal error exceeds T times the furthest of n samples of itself with a probability of about
    (n - 1)!! * (0.8 / T)^n. With T = REACH * gain, that is about 1e-8 or less for both settings below.
    Over their root mean square it follows Student's t with n degrees of freedom, and `quantile` is the size
    that it exceeds with a probability of 1e-8. That bound uses every sample, and is a quarter to a third
    lower.
    """

    count: int
    gain: float
    quantile: float

    def amplitude(self, deviation: float) -> float:
        """The half-width of the uniform noise that stands for an error with this standard deviation."""
        return self.gain * deviation / UNIFORM_DEVIATION


# float32 can afford a wide margin. Narrow and quantized types cannot, so they take more samples.
FEW_SAMPLES = Sampling(8, 10.5, 24.0)
MANY_SAMPLES = Sampling(24, 2.5, 8.6)


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """`unit` is the largest relative error of one rounding; an ulp is at most two units."""

    unit: float
    smallest_normal: float
    smallest: float

    @property
    def narrow(self) -> bool:
        return self.unit > 2**-16

    @property
    def backward(self) -> float:
        """The relative change of an operator's inputs that stands for a legal rewriting of it."""
        return self.unit * (2 if self.narrow else 16)

    def relative(self, ulps: float, half_ulps: float = 0) -> float:
        """Narrow kernels compute in float32 and round once. `half_ulps` is a function's own for float16."""
        if half_ulps and self.unit == FLOAT16_UNIT:
            return 2 * self.unit * half_ulps
        return 2 * self.unit * (min(ulps, NARROW_ULPS) if self.narrow else ulps)

    @property
    def longest_sum(self) -> float:
        """Past this many terms an accumulator of this type starts to lose them whole."""
        return 1 / (8 * self.unit)


@cache
def arithmetic_of(dtype: DType, narrowed: DType | None = None) -> Arithmetic:
    """`narrowed` is the type that the target computes wider floats in."""
    own = ml_dtypes.finfo(dtype)
    used = ml_dtypes.finfo(narrowed) if narrowed is not None and narrowed.itemsize < dtype.itemsize else own
    return Arithmetic(float(used.eps) / 2, float(used.smallest_normal), float(used.smallest_subnormal))


@cache
def rounds(dtype: DType) -> bool:
    return is_inexact(dtype)


def is_narrow(dtype: DType) -> bool:
    return rounds(dtype) and arithmetic_of(dtype).narrow
