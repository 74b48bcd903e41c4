"""The API for writing suites."""
