"""Writes cases with their answers to files, and reads them back as suites."""
