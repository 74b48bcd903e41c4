"""Runs cases on targets in isolated worker processes."""
