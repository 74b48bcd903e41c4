"""Checks whole models, finds the operators at fault and writes reproducers."""
