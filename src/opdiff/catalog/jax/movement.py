"""Copies and indexing. An index out of range has a defined result in JAX."""

from opdiff.catalog.jax.common import suite

SHAPE = suite(
    "shape",
    {
        "reshape": [
            'cube.reshape(4, 6, order="F")',
            "lax.reshape(cube, (6, 4), (2, 0, 1))",
            "empty.reshape(3, 0, 2)",
            "varying.reshape(-1)",
        ],
        "squeeze": ["x(1,3,1).squeeze()"],
        "transpose": ["jnp.moveaxis(image, 1, -1)", "jnp.rot90(cube, -1, (1, 2))"],
        "broadcast_in_dim": [
            "lax.broadcast_in_dim(x, (4, 2, 6), (0, 2))",
            "jnp.repeat(x, 2, 1)",
            "jnp.repeat(x, 2)",
            "jnp.meshgrid(x(3), y(4))",
        ],
        "tile": ["jnp.tile(x, (2, 1, 2))"],
        "rev": ["x[::-1, ::-1]", "jnp.flip(cube)"],
        "concatenate": [
            "jnp.concatenate([i, x], -1)",
            "jnp.concatenate([x, y], None)",
            "jnp.roll(x, 8, 1)",
            "jnp.roll(x, -5)",
            'jnp.pad(x, ((1, 2), (7, 0)), "reflect")',
            'jnp.pad(x, 2, "symmetric")',
            'jnp.pad(x, (1, 3), "wrap")',
            'jnp.pad(x, 2, "edge")',
        ],
        "split": ["jnp.split(x, [1, 1, 4], 1)", "jnp.array_split(x, 4, 1)"],
        "slice": ["lax.slice(x, (1, 0), (4, 6), (2, 4))", "x[-9:9, 1:]", "x[3:1]"],
        "pad": [
            "lax.pad(x, 0.5, ((1, 2, 0), (0, 1, 0)))",
            "lax.pad(x, 0.5, ((0, 0, 1), (1, 0, 2)))",
            "lax.pad(x, scalar, ((-1, 2, 0), (1, -2, 0)))",
            "jnp.pad(i, 1, constant_values=((1, 2), (3, 4)))",
        ],
        "select_n": ["jnp.tril(nonfinite, 1)", "jnp.triu(cube, -1)", "jnp.diag(x(3), -1)"],
        "iota": [
            'jnp.arange(5, -4, -2) + few(1) + lax.iota("int32", 5)',
            'lax.broadcasted_iota("float32", (4, 6), 0) + x',
            "jnp.linspace(scalar, 2, 7, endpoint=False)",
            "jnp.eye(4, 6, 1) * x",
        ],
    },
)

INDEXING = suite(
    "indexing",
    {
        "gather": [
            "x[backward]",
            'x.at[outside].get(mode="clip")',
            'x.at[:, outside].get(mode="clip")',
            "x[index, backward]",
            "cube[index % 2, :, index]",
            "jnp.take(x, outside, 1)",
            'jnp.take(x, outside, 1, mode="clip")',
            'jnp.take(x, outside, 0, mode="wrap")',
            "jnp.take(i, outside, 0, fill_value=-5)",
            "jnp.take(x, backward)",
            "jnp.take_along_axis(x, places(4,9), 1)",
            "jnp.take_along_axis(x, outside[:, None], 1)",
            'x.at[outside].get(mode="fill", fill_value=9.0)',
            "jnp.diagonal(x, 1) + x[index[0], index[:1]]",
        ],
        "dynamic_slice": [
            "lax.dynamic_slice(x, (index[2], index[0]), (2, 3))",
            "lax.dynamic_slice(x, (outside[0], outside[3]), (2, 3))",
            "lax.dynamic_slice(x, (backward[0], outside[1]), (2, 3))",
            "x[outside[0]]",
        ],
        "dynamic_update_slice": [
            "lax.dynamic_update_slice(x, y(2,3), (index[2], index[1]))",
            "lax.dynamic_update_slice(x, y(2,3), (outside[0], outside[3]))",
            "lax.dynamic_update_slice(x, y(2,3), (backward[0], outside[1]))",
        ],
        "scatter": [
            "x.at[backward].set(y(3,6))",
            "x.at[outside].set(y)",
            "x.at[:, ::2].set(7.0)",
            'x.at[outside[1:3] + 1].set(y(2,6), mode="clip")',
            "x.at[index, backward].set(y(3))",
            "x.at[1:3, 2:5].set(y(2,3))",
        ],
        "scatter_add": [
            "x.at[repeated].add(y(5,6))",
            "x.at[outside].add(y)",
            "x.at[:, repeated].add(1.0)",
            "jax.ops.segment_sum(x, outside, 5)",
            "jnp.bincount(repeated, length=3)",
        ],
        "scatter_mul": ["x.at[repeated].multiply(y(5,6))"],
        "scatter_min": ["x.at[repeated].min(y(5,6))"],
        "scatter_max": ["jax.ops.segment_max(x(5,2), repeated, 4)"],
        "eq": ["nn.one_hot(outside, 5)", "nn.one_hot(backward, 4, axis=0)"],
    },
)

CONTROL_FLOW = suite(
    "control_flow",
    {
        "cond": [
            "lax.cond(scalar > 0, jnp.sin, jnp.cos, x)",
            "lax.switch(outside[0], [jnp.sin, jnp.cos, jnp.abs], x)",
            "lax.switch(outside[1], [jnp.sin, jnp.cos], x)",
        ],
        "while": [
            "lax.fori_loop(0, index[0], lambda n, a: a * 0.5 + n, x)",
            "lax.fori_loop(0, backward[0], lambda n, a: a + 1, x)",
        ],
        "scan": [
            "lax.scan(lambda a, b: (a * 0.5 + b, a), x(6), y)",
            "lax.scan(lambda a, b: (a * 0.5 + b, a), x(6), y, reverse=True)",
            "lax.fori_loop(2, 5, lambda n, a: a + n, x)",
        ],
        "add": ["lax.associative_scan(jnp.add, x, reverse=True)"],
    },
)
