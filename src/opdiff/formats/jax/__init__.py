"""JAX: live functions."""
