"""Functions of each element, at special values and with rare arguments."""

from opdiff.catalog.lines import each
from opdiff.catalog.torch.common import suite

MATH = suite(
    "math",
    each(
        "torch.{}({})",
        """abs neg sign ceil floor trunc round frac exp exp2 expm1 log log2 log10 log1p sqrt rsqrt
        reciprocal sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf erfc sigmoid isnan
        isinf isfinite signbit logical_not""",
        "nonfinite",
    ),
    each("torch.{}({})", "expm1 log1p tanh sinh asinh atanh erf asin", "tiny"),
    each("torch.{}({})", "tanh sigmoid asinh atan erfc floor trunc frac", "huge"),
    each("torch.{}({})", "round trunc ceil", "halves"),
    each("torch.{}({})", "abs neg sign sqrt sigmoid reciprocal exp", "few"),
    each("torch.{}({})", "abs sign bitwise_not", "byte vast"),
    {
        "round": ["torch.round(wide, decimals=1)", "torch.round(wide, decimals=-1)"],
        "logit": ["torch.logit(small, eps=0.1)"],
        "nan_to_num": ["torch.nan_to_num(nonfinite)", "torch.nan_to_num(nonfinite, 1.0, 2.0, -3.0)"],
        "sinc": ["torch.sinc(whole)"],
    },
)

ACTIVATION = suite(
    "activation",
    each(
        "F.{}({})",
        """relu relu6 elu selu celu gelu silu mish softplus hardsigmoid hardswish hardtanh leaky_relu
        log_sigmoid:logsigmoid hardshrink softshrink""",
        "huge nonfinite",
    ),
    {
        "elu": ["F.elu(x, alpha=-0.5)", "torch.ops.aten.elu(x, 0.5, 2.0, 3.0)"],
        "celu": ["F.celu(x, alpha=3.0)"],
        "gelu": ['F.gelu(x, approximate="tanh")', "F.gelu(half)", "F.gelu(brain)"],
        "softplus": ["F.softplus(x, beta=3.0)", "F.softplus(x, threshold=0.5)", "F.softplus(x, beta=-2.0)"],
        "hardtanh": ["F.hardtanh(x, -0.5, 0.25)", "F.hardtanh(i, -3, 40)"],
        "leaky_relu": ["F.leaky_relu(x, 2.5)", "F.leaky_relu(x, -0.5)"],
        "prelu": ["F.prelu(image, w(4))", "F.prelu(x(4,4), w(4))", "F.prelu(signal, w(1))"],
        "threshold": ["F.threshold(whole, 1.0, -7.0)", "F.threshold(nans, 0.0, 5.0)"],
        "hardshrink": ["F.hardshrink(whole, 2.0)"],
        "glu": ["F.glu(x, 0)"],
        "rrelu": ["F.rrelu(x, 0.1, 0.5)"],
        "relu": ["F.relu(i)", "F.relu(empty)", "F.relu(scalar)"],
    },
)

ARITHMETIC = suite(
    "arithmetic",
    each(
        "torch.{}({}, others)",
        "add mul div maximum minimum fmax fmin pow atan2 hypot copysign logaddexp xlogy",
        "nonfinite",
    ),
    each("torch.{}({}, octet)", "maximum minimum", "byte"),
    each("torch.{}({}, vast.flip(0))", "add sub maximum", "vast"),
    {
        "add": [
            "torch.add(x, y, alpha=-2.5)",
            "torch.add(i, j, alpha=3)",
            "mask + flags",
            "i + 0.5",
            "byte + signed",
            "half + x",
            "scalar + half",
            "varying + varying[:, :1]",
            "empty + x(3)",
        ],
        "sub": ["torch.sub(x, 1.5, alpha=2)", "torch.sub(x, y, alpha=1e-6)"],
        "rsub": ["torch.rsub(x, y, alpha=3)", "7 - i"],
        "mul": [
            "mask * flags",
            "i * 2.5",
            "vast * 3",
            "nonfinite * 0",
            "brain * 0.1",
            "double * 0.1",
            "mask * x",
        ],
        "pow": [
            "x ** 3",
            "x ** -2",
            "nonfinite ** 0.5",
            "nonfinite ** 0",
            "2.5 ** x",
            "2 ** amount",
            "few ** amount",
            "long ** 9",
            "few ** 0.5",
            "(few.abs() + 1) ** few",
            "whole ** whole.flip(0)",
        ],
        "atan2": ["torch.atan2(zeros, zeros.flip(0))", "torch.atan2(i, j)"],
        "copysign": ["torch.copysign(x, zeros)"],
        "hypot": ["torch.hypot(huge, huge.flip(0))"],
        "logaddexp": ["torch.logaddexp(wide * 10, y)"],
        "xlogy": ["torch.xlogy(zeros, zeros.flip(0).abs())"],
        "lerp": ["torch.lerp(x, y, z)", "torch.lerp(x, y, 1.5)"],
        "addcmul": ["torch.addcmul(x, y, z, value=-0.5)"],
        "addcdiv": ["torch.addcdiv(x, y, positive, value=3)"],
        "ldexp": ["torch.ldexp(x, few)"],
        "clamp": [
            "x.clamp(1, -1)",
            "x.clamp(y, z)",
            "x.clamp(min=y)",
            "i.clamp(-2.5, 7.5)",
            "byte.clamp(100, 200)",
            "vast.clamp(max=2**53 + 1)",
            "infinite.clamp(min=0)",
        ],
        "heaviside": ["torch.heaviside(zeros, y)"],
    },
)

DIVISION = suite(
    "division",
    each("torch.{}({}, divisor)", "remainder fmod floor_divide div", "dividend dividend.long()"),
    each("torch.{}({}, denominator)", "remainder fmod floor_divide", "numerator"),
    each("torch.{}({}, -3)", "remainder fmod floor_divide", "dividend numerator"),
    each("torch.{}({}, 7)", "remainder fmod floor_divide", "vast large byte"),
    {
        "div": [
            'torch.div(dividend, divisor, rounding_mode="floor")',
            'torch.div(dividend, divisor, rounding_mode="trunc")',
            'torch.div(numerator, denominator, rounding_mode="trunc")',
            'torch.div(numerator, denominator, rounding_mode="floor")',
            'torch.div(vast, 3, rounding_mode="trunc")',
            'torch.div(large, 3, rounding_mode="floor")',
            "zeros / zeros.flip(0)",
            "i / 4",
        ],
        "remainder": ["torch.remainder(7, divisor)", "torch.remainder(x, inf)"],
        "gcd": ["torch.gcd(i, j)"],
    },
)

LOGIC = suite(
    "logic",
    each("torch.{}({}, others)", "eq ne lt le gt ge logical_and logical_or logical_xor isclose", "nonfinite"),
    each("torch.{}({}, octet)", "lt ge bitwise_and bitwise_xor", "byte"),
    each("torch.{}({}, flags)", "bitwise_or bitwise_xor lt", "mask"),
    {
        "eq": ["vast == 2**53 + 1", "few == 2.5", "large == 2**24", "byte == -1"],
        "lt": ["few < 0.5", "byte < 300"],
        "gt": ["signed > byte"],
        "logical_and": ["torch.logical_and(small, few)"],
        "bitwise_not": ["~mask"],
        "bitwise_left_shift": ["torch.bitwise_left_shift(i, amount)"],
        "bitwise_right_shift": [
            "torch.bitwise_right_shift(i, amount)",
            "torch.bitwise_right_shift(byte, 3)",
            "torch.bitwise_right_shift(vast, 2)",
        ],
        "where": [
            "torch.where(mask, nonfinite, y)",
            "torch.where(mask, i, 0.5)",
            "torch.where(mask(4,1), scalar, x(6))",
            "torch.where(mask, vast, 0)",
        ],
        "masked_fill": [
            "x.masked_fill(mask(6), -inf)",
            "i.masked_fill(mask, 2.7)",
            "nonfinite.masked_fill(mask, 0)",
        ],
        "isclose": [
            "torch.isclose(nonfinite, nonfinite.flip(0), equal_nan=True)",
            "torch.isclose(x, y, rtol=0.9)",
        ],
        "isin": ["torch.isin(few, index)", "torch.isin(few, index, invert=True)"],
    },
)

CAST = suite(
    "cast",
    {
        "to": [
            "wide.int()",
            "halves.long()",
            "small.bool()",
            "nonfinite.bool()",
            "tiny.bool()",
            "i.to(torch.uint8)",
            "i.to(torch.int8)",
            "vast.int()",
            "vast.float()",
            "byte.float()",
            "byte.to(torch.int8)",
            "signed.to(torch.uint8)",
            "mask.float()",
            "huge.half()",
            "x.bfloat16()",
            "double.float()",
            "x.half().float()",
            "wide.int().float()",
            "i.bool().int()",
            "(i * 256).bool()",
            "large.double()",
        ],
        "view": ["x.view(torch.int32)", "i.view(torch.uint8)"],
    },
)
