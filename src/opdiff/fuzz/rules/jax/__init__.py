"""The rules for JAX."""
