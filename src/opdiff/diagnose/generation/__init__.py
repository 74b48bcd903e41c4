"""Inputs for a model that came without any."""
