"""Checks that an operator or a model computes the same on every runtime."""
