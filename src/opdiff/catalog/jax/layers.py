"""Products, convolutions, normalizations, resampling and attention."""

from opdiff.catalog.jax.common import suite

PRODUCT = suite(
    "product",
    {
        "dot_general": [
            "x(5) @ y(5)",
            "cube @ y(4)",
            "x(2,1,3,4) @ y(5,4,2)",
            "x(3,0) @ y(0,2)",
            "i @ j.T",
            "jnp.dot(cube, y(5,4,2))",
            'jnp.einsum("abc,cda->dab", cube, y(4,5,2))',
            'jnp.einsum("ab,ab->b", x, y)',
            "jnp.tensordot(cube, y(4,3,2), ([1, 2], [1, 0]))",
            'lax.dot(signed, signed.T, preferred_element_type="int32")',
            'lax.dot(half(3,300), half(300,2), preferred_element_type="float32")',
            "x @ w(6,4) + w(4,1)",
            "nn.relu(cube @ w(4,5) + w(5))",
        ],
        "mul": ["jnp.outer(x, y(3))", "jnp.cross(x(3,3), y(3,3), axis=0)", "jnp.kron(x(2,2), y(2,3))"],
    },
)

CONVOLUTION = suite(
    "convolution",
    {
        "conv_general_dilated": [
            'lax.conv(image, w(3,4,2,3), (2, 2), "SAME")',
            'lax.conv(image, w(3,4,2,2), (1, 1), "SAME_LOWER")',
            "lax.conv_general_dilated(image, w(6,2,2,2), (1, 1), ((2, -1), (0, 1)), feature_group_count=2)",
            "lax.conv_general_dilated(image, w(3,4,2,2), (1, 1), ((1, 1), (1, 1)), (2, 2))",
            "lax.conv_general_dilated(image, w(3,4,2,2), (2, 1), ((1, 1), (1, 1)), (2, 3))",
            'lax.conv_general_dilated(image, w(3,4,2,2), (1, 2), "SAME", None, (3, 1))',
            'lax.conv_general_dilated(image, w(4,4,2,2), (1, 1), "VALID", batch_group_count=2)',
            'lax.conv_general_dilated(image,w(3,3,1,16),(1,1),"SAME",None,None,("NHWC","HWIO","NHWC"),8)',
            'lax.conv_transpose(image, w(3,3,8,2), (2, 2), "SAME")',
            'lax.conv_transpose(image, w(3,2,2,8), (2, 3), "VALID", transpose_kernel=True)',
            'lax.conv(signal, w(3,4,3), (2,), "SAME")',
            'lax.conv(volume, w(3,2,2,2,2), (1, 2, 1), "VALID")',
            'jnp.convolve(x(9), y(4), "same")',
            'lax.conv(jnp.pad(image, 1, constant_values=0.5), w(3,6,3,3), (1, 1), "VALID")',
        ],
    },
)

NORMALIZATION = suite(
    "normalization",
    {
        "exp": [
            "nn.softmax(huge)",
            "nn.softmax(cube, 0)",
            "nn.softmax(cube, (0, 2))",
            "nn.softmax(x, where=mask)",
            "nn.log_softmax(wide * 20)",
            "nn.log_softmax(cube, 1)",
            "nn.softmax(varying)",
        ],
        "rsqrt": [
            "nn.standardize(x, epsilon=0.5)",
            "nn.standardize(cube, (0, 1))",
            "nn.standardize(x, 0, y(6), positive(6))",
            "x * lax.rsqrt((x * x).mean(0) + 0.5)",
        ],
    },
)

RESAMPLE = suite(
    "resample",
    {
        "dot_general": [
            'jax.image.resize(image, (2, 9, 10, 8), "linear")',
            'jax.image.resize(image, (2, 2, 3, 8), "linear")',
            'jax.image.resize(image, (2, 2, 3, 8), "linear", antialias=False)',
            'jax.image.resize(image, (2, 9, 10, 8), "cubic")',
        ],
        "gather": [
            'jax.image.resize(image, (2, 6, 5, 8), "nearest")',
            "jnp.interp(x, jnp.arange(5.0) - 2, y(5))",
        ],
    },
)

ATTENTION = suite(
    "attention",
    {
        "dot_general exp": [
            "nn.dot_product_attention(x(1,3,2,4), y(1,5,2,4), z(1,5,2,4), is_causal=True)",
            "nn.dot_product_attention(x(1,3,2,4), y(1,5,2,4), z(1,5,2,4), scale=0.9)",
            "nn.dot_product_attention(x(1,3,4,4), y(1,5,2,4), z(1,5,2,4))",
            "nn.dot_product_attention(x(1,3,2,4), y(1,5,2,4), z(1,5,2,4), wide(1,2,3,5))",
            "nn.dot_product_attention(x(1,5,2,4), y(1,5,2,4), z(1,5,2,4), local_window_size=(1, 0))",
        ],
    },
)
