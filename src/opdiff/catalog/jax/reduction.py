"""Reductions, running ones, windows and searches."""

from opdiff.catalog.jax.common import suite
from opdiff.catalog.lines import each

REDUCE = suite(
    "reduce",
    each(
        "jnp.{}({}, 1)",
        """reduce_sum:sum reduce_prod:prod reduce_max:max reduce_min:min reduce_sum:nansum
        reduce_max:nanmax reduce_sum:nanmean""",
        "nonfinite(6,3)",
    ),
    each("jnp.{}({}, 0)", "reduce_sum:sum reduce_max:max reduce_min:min", "byte large unsigned"),
    {
        "reduce_sum": [
            "cube.sum(()) + cube.sum()",
            "empty.sum(1)",
            "signed.sum()",
            "mask.sum(0)",
            "x.sum(1, where=mask)",
            "x.sum(1, initial=5.0)",
            "i.mean(1)",
            "cube.mean((0, 2), keepdims=True)",
            "offset.var(1)",
            "x.std(0, ddof=2)",
            "varying.mean(1)",
            "jnp.linalg.norm(x, 1, 0)",
            "jnp.linalg.norm(x, 3, 1)",
            "jnp.trace(x, 1)",
            "jnp.count_nonzero(zeros, 1)",
            "jnp.average(x, 1, positive(6))",
        ],
        "reduce_prod": ["empty.prod(1)", "few(3,4).prod(1)"],
        "reduce_max": [
            "lowest.max(1)",
            "x.max(1, initial=1.0)",
            "x.max(1, where=mask, initial=-9.0)",
            "jnp.linalg.norm(x, inf, 1)",
            "jnp.linalg.norm(x, 1)",
            "nn.logsumexp(huge, 1)",
            "nn.logsumexp(lowest, 1)",
            "nn.logsumexp(x, 1, b=positive)",
        ],
        "reduce_and": ["small.all(1)", "empty.all(1)", "lax.reduce_and(i, (1,))"],
        "reduce_or": ["zeros.any(0)", "lax.reduce_or(i, (1,))"],
        "reduce_xor": ["lax.reduce_xor(mask, (1,))"],
    },
)

RUNNING = suite(
    "running",
    each("lax.{}({}, 1)", "cumsum cumprod cummax cummin", "x few"),
    each("lax.{}({}, 0, reverse=True)", "cumsum cumprod cummax cumlogsumexp", "x"),
    {
        "cumsum": ["jnp.cumsum(mask)", "jnp.cumsum(cube)", "jnp.cumsum(large, 1)", "jnp.cumsum(infinite, 1)"],
        "cumlogsumexp": ["lax.cumlogsumexp(wide * 10, 1)"],
        "sub": ["jnp.diff(x, 2, 0)"],
    },
)

WINDOW = suite(
    "window",
    {
        "reduce_window_max": [
            'lax.reduce_window(image, -inf, lax.max, (1, 2, 3, 1), (1, 2, 2, 1), "SAME")',
            'lax.reduce_window(image, -inf, lax.max, (1, 2, 2, 1), (1,) * 4, "VALID", None, (1, 2, 2, 1))',
            "lax.reduce_window(x, -inf, lax.max, (2, 2), (1, 2), ((1, 0), (0, 1)))",
            'lax.reduce_window(image, -inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")',
        ],
        "reduce_window_min": ['lax.reduce_window(image, inf, lax.min, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")'],
        "reduce_window_sum": [
            'lax.reduce_window(image, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")',
            'lax.reduce_window(image, 0.0, lax.add, (1, 2, 2, 1), (1, 1, 1, 1), "VALID", (1, 2, 1, 1))',
            'lax.reduce_window(image, 0.0, lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "SAME") / 9',
        ],
    },
)

SEARCH = suite(
    "search",
    each("jnp.{}({}, 1)", "argmax argmin", "ties byte infinite"),
    {
        "argmax": [
            "jnp.argmax(ties)",
            "jnp.argmax(mask, 0)",
            "jnp.argmax(cube, 1, keepdims=True)",
            "jnp.nanargmax(nans(2,9), 1)",
        ],
        "top_k": ["lax.top_k(ties, 3)", "lax.top_k(x, 6)", "lax.top_k(byte, 2)", "lax.top_k(x, 2, axis=0)"],
        "sort": [
            "jnp.sort(x, 0)",
            "jnp.sort(nans)",
            "jnp.sort(x, descending=True)",
            "jnp.sort(x, None)",
            "jnp.argsort(ties)",
            "jnp.argsort(ties, descending=True)",
            "lax.sort_key_val(x, y)",
            "jnp.median(x, 1)",
            "jnp.lexsort((x[0], ties[0]))",
        ],
        "lt_to": ['jnp.searchsorted(jnp.sort(whole(12)), whole, "right", method="compare_all")'],
    },
)
