"""Adapters that turn test files written for other harnesses into cases."""
