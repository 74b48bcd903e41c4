"""Suites written in PyTorch."""
