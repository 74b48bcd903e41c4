"""Runs files written for LiteRT's op-test harness."""
