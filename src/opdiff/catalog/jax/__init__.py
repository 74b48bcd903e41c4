"""Suites written in JAX."""
