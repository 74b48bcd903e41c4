"""Functions of each element, at special values and with rare arguments."""

from opdiff.catalog.jax.common import suite
from opdiff.catalog.lines import each

MATH = suite(
    "math",
    each(
        "lax.{}({})",
        """abs neg sign ceil floor exp exp2 expm1 log log1p sqrt rsqrt cbrt sin cos tan sinh cosh tanh asin
        acos atan asinh acosh atanh erf erfc logistic is_finite square""",
        "nonfinite",
    ),
    each("lax.{}({})", "expm1 log1p tanh asinh atanh sinh", "tiny"),
    each("lax.{}({})", "tanh logistic asinh erfc", "huge"),
    each("lax.{}({})", "lgamma digamma bessel_i0e", "positive"),
    {
        "erf_inv": ["lax.erf_inv(small)"],
        "round": [
            "lax.round(halves)",
            "jnp.round(halves)",
            "jnp.round(wide, 1)",
            "jnp.round(wide, -1)",
        ],
        "floor": ["jnp.trunc(halves)"],
        "sign": ["lax.sign(few)", "jnp.sign(byte)"],
        "abs": ["jnp.abs(signed)"],
        "integer_pow": ["x ** 3", "x ** -2", "few ** 5", "nonfinite ** 0 + x ** 2"],
        "reduce_precision": ["lax.reduce_precision(wide, 5, 4)"],
        "select_n": ["jnp.nan_to_num(nonfinite)", "jnp.sinc(whole)"],
    },
)

ACTIVATION = suite(
    "activation",
    {
        "max": [
            "nn.relu(nonfinite)",
            "nn.relu6(wide)",
            "nn.hard_swish(wide)",
            "nn.hard_sigmoid(wide)",
            "nn.celu(wide, 3.0)",
        ],
        "expm1": ["nn.elu(huge, 0.5)", "nn.selu(wide)"],
        "tanh": ["nn.gelu(wide)", "nn.gelu(brain)", "nn.mish(huge)"],
        "erfc": ["nn.gelu(wide, approximate=False)"],
        "logistic": ["nn.silu(huge)", "nn.glu(x, 0)"],
        "log1p": [
            "nn.softplus(huge)",
            "nn.log_sigmoid(huge)",
            "jnp.logaddexp(nonfinite, others)",
            "jnp.logaddexp(wide * 10, y)",
        ],
        "select_n": ["nn.leaky_relu(x, 2.5)", "nn.hard_tanh(x)", "nn.sparse_plus(x)"],
        "div": ["nn.soft_sign(huge)"],
        "sqrt": ["nn.squareplus(x, 2)"],
    },
)

ARITHMETIC = suite(
    "arithmetic",
    each("lax.{}({}, others)", "add mul div max min pow atan2", "nonfinite"),
    each("lax.{}({}, octet)", "max min", "byte"),
    {
        "add": ["i + 0.5", "byte + signed", "half + x", "varying + varying[:, :1]", "vast + 1"],
        "sub": ["7 - i"],
        "mul": ["mask * x", "brain * 0.1", "nonfinite * 0", "large * 3"],
        "pow": ["2.5 ** x", "jnp.power(whole, whole[::-1])", "jnp.float_power(positive, few)"],
        "mul and": ["jnp.power(few, amount)"],
        "atan2": ["jnp.arctan2(zeros, zeros[::-1])"],
        "sqrt": ["jnp.hypot(huge, huge[::-1])"],
        "clamp": ["lax.clamp(y, x, z)", "lax.clamp(-0.5, nans, 0.5)"],
        "min": ["jnp.clip(x, 1, -1)", "jnp.clip(i, -2.5, 7.5)"],
        "select_n": ["jnp.fmax(nonfinite, others)", "jnp.copysign(x, zeros)", "jnp.heaviside(zeros, y)"],
        "nextafter": ["lax.nextafter(x, y)"],
    },
)

DIVISION = suite(
    "division",
    {
        "div": [
            "lax.div(dividend, divisor)",
            "dividend // divisor",
            "numerator // denominator",
            "dividend / divisor",
            "large // 7",
            "byte // 7",
            "unsigned // 7",
            "jnp.divmod(dividend, divisor)",
        ],
        "rem": [
            "lax.rem(dividend, divisor)",
            "lax.rem(numerator, denominator)",
            "dividend % divisor",
            "numerator % denominator",
            "jnp.fmod(dividend, divisor)",
            "jnp.mod(dividend, -3)",
            "large % 7",
            "unsigned % 7",
        ],
    },
)

LOGIC = suite(
    "logic",
    each("lax.{}({}, others)", "eq ne lt le gt ge", "nonfinite"),
    each("lax.{}({}, octet)", "lt and:bitwise_and xor:bitwise_xor", "byte"),
    {
        "lt": ["unsigned < unsigned[::-1]", "mask < flags"],
        "or": ["mask|flags"],
        "not": ["~i", "~mask"],
        "shift_left": ["i << amount", "lax.shift_left(i, amount * 8)"],
        "shift_right_arithmetic": [
            "i >> amount",
            "lax.shift_right_arithmetic(i, amount * 8)",
            "lax.shift_right_arithmetic(byte, byte % 5)",
        ],
        "shift_right_logical": ["lax.shift_right_logical(i, amount)", "unsigned >> 3"],
        "population_count": ["lax.population_count(i)"],
        "clz": ["lax.clz(i)"],
        "select_n": [
            "jnp.where(mask, nonfinite, y)",
            "lax.select_n(places % 3, x, y, z)",
            "jnp.select([mask, flags], [x, y], 7.0)",
        ],
        "le": ["jnp.isclose(x, y, rtol=0.9)"],
    },
)

CAST = suite(
    "cast",
    {
        "convert_element_type": [
            'wide.astype("int32")',
            'nonfinite.astype("bool")',
            'small.astype("bool")',
            'i.astype("uint8")',
            'signed.astype("uint32")',
            'unsigned.astype("float32")',
            'byte.astype("int32")',
            'huge.astype("float16")',
            'x.astype("bfloat16").astype("float32")',
            'wide.astype("int32").astype("float32")',
            'i.astype("int8").astype("int32")',
            'vast.astype("int32")',
        ],
        "bitcast_convert_type": [
            'lax.bitcast_convert_type(x, "int32")',
            'lax.bitcast_convert_type(i, "uint8")',
        ],
    },
)
