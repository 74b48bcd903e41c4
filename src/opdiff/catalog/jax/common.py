"""What the JAX families share."""

from opdiff.catalog.lines import Framework
from opdiff.formats.jax.builder import jax_suite

suite = Framework(
    jax_suite, "lax.", {"jax": "jax", "jnp": "jax.numpy", "lax": "jax.lax", "nn": "jax.nn"}
).suite
